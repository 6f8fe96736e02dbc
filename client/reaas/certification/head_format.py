"""A head's file is safetensors, with a JSON header. This needs neither torch nor pydantic."""

import json

FORMAT_VERSION, HEADER_KEY = 1, "reaas_head"
PLAIN_PREFIX = "plain."  # of the plain head's tensors; those of the graph begin with a digit


def header_text(content: bytes) -> str:
    length = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + length])["__metadata__"][HEADER_KEY]
