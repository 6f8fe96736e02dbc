"""Reading a JSON body. Parsing stops every other thread, so its values are counted first."""

import codecs
import gc
import json
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from flask import Request
from werkzeug.utils import cached_property

from api.routing import parts
from db.errors import Refusal, invalid

READ_BYTES = 1 << 16
DISCARD_PAUSE = 0.001  # so that refused bodies, one after another, keep no core busy
VALUES_A_KEY = 4  # it takes as long to build


class JsonRequest(Request):
    """flask-openapi would take a body that does not parse, or lacks its type, for an empty one."""

    def get_json(self, *args: Any, **kwargs: Any) -> Any:
        return self._object

    @cached_property  # in Python 3.11, that of functools has one lock for all requests
    def _object(self) -> dict[str, Any]:
        config = parts().config
        try:
            body = _parse(self._pieces(), config.max_json_values)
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

    def _pieces(self) -> Iterator[bytes]:
        length = 0  # a read past the end of a body of exactly the limit would be refused
        while length != self.content_length and (piece := self.stream.read(READ_BYTES)):
            length += len(piece)
            yield piece


def _parse(pieces: Iterator[bytes], most_values: int) -> Any:
    first, texts = next(pieces, b""), []
    decoded = codecs.iterdecode(
        chain([first], pieces), json.detect_encoding(first), "surrogatepass"
    )
    for text, count in counting_values(decoded):
        if count > most_values:
            for _ in pieces:  # else a client that is still sending would not hear why
                time.sleep(DISCARD_PAUSE)
            message = f"the body has more than {most_values:,} values, the limit: send an upload"
            raise Refusal("too_large", message)
        texts.append(text)
    gc.disable()  # it would search the new lists for cycles again and again
    try:
        return json.loads("".join(texts))
    finally:
        gc.enable()


def counting_values(texts: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Each piece of JSON, and the values up to its end.

    Outside strings, a value follows a comma or an opening bracket, and a colon follows a key.
    """
    count, in_string, escape = 0, 0, ""
    for text in texts:
        unescaped = (escape + text).replace("\\\\", "").replace('\\"', "")
        escape = "\\" if unescaped.endswith("\\") else ""
        runs = unescaped.split('"')
        bare = "".join(runs[in_string::2])
        count += sum(map(bare.count, ",[{")) + VALUES_A_KEY * bare.count(":")
        in_string = (in_string + len(runs) - 1) % 2
        yield text, count
