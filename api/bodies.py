"""Reading a JSON body. Parsing stops every other thread, so its size is counted first."""

import gc
import json
from functools import cached_property
from typing import Any

from flask import Request

from api.routing import parts
from db.errors import Refusal, invalid

CHARACTERS_A_STEP = 1 << 16
VALUES_A_KEY = 4  # it takes as long to build


class JsonRequest(Request):
    """flask-openapi would take a body that does not parse, or lacks its type, for an empty one."""

    def get_json(self, *args: Any, **kwargs: Any) -> Any:
        return self._object

    @cached_property
    def _object(self) -> dict[str, Any]:
        config = parts().config
        try:
            body = _parse(self.get_data(cache=False), config.max_json_values)
        except ValueError as error:
            raise Refusal("malformed_request", f"the body is not JSON: {error}") from None
        except RecursionError:
            raise Refusal("malformed_request", "the body is nested too deeply") from None
        if not isinstance(body, dict):
            raise invalid("body", "it must be a JSON object")
        # Before validation, which would take seconds and gigabytes over millions of entries.
        most = config.max_inputs
        for field, value in body.items():
            if isinstance(value, list) and len(value) > most:
                message = f"{field[:100]} has {len(value):,} entries; the limit is {most:,}"
                raise Refusal("too_large", message)
        return body


def _parse(content: bytes, most_values: int) -> Any:
    text = content.decode(json.detect_encoding(content), "surrogatepass")
    if len(text) > most_values and has_more_values(text, most_values):
        message = f"the body has more than {most_values:,} values, the limit: send an upload"
        raise Refusal("too_large", message)
    gc.disable()  # it would search the new lists for cycles again and again
    try:
        return json.loads(text)
    finally:
        gc.enable()


def has_more_values(text: str, most: int) -> bool:
    """Outside strings, a value follows a comma or an opening bracket; a colon follows a key."""
    count, in_string, escape = 0, 0, ""
    for start in range(0, len(text), CHARACTERS_A_STEP):
        piece = escape + text[start : start + CHARACTERS_A_STEP]
        piece = piece.replace("\\\\", "").replace('\\"', "")
        escape = "\\" if piece.endswith("\\") else ""
        runs = piece.split('"')
        bare = "".join(runs[in_string::2])
        count += sum(map(bare.count, ",[{")) + VALUES_A_KEY * bare.count(":")
        in_string = (in_string + len(runs) - 1) % 2
        if count > most:
            return True
    return False
