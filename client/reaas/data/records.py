"""Inputs as JSON objects, and JSON Lines files of them."""

import base64
import codecs
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reaas.data.dataset import (
    Batch,
    Dataset,
    Limits,
    Modality,
    RawInput,
    checked_ids,
    checked_labels,
    in_batches,
)
from reaas.data.images import to_pixels
from reaas.errors import DataError, InputError, LimitError

_FIELDS = ("image", "pixels", "text")
_FORM = "JSON Lines has one object a line, and nothing around them"
_MAX_LISTS = 1_500_000  # each takes about 100 bytes once parsed, from as few as three


def parse_input(record: Mapping[str, Any], limits: Limits) -> RawInput:
    """Turn `{"image": base64}`, `{"pixels": [...]}` or `{"text": ...}` into an input."""
    given = [field for field in _FIELDS if record.get(field) is not None]
    if len(given) != 1:
        return InputError("an input has exactly one of 'image', 'pixels' and 'text'")
    value = record[given[0]]
    if given == ["pixels"]:
        return _parse_pixels(value, limits)
    if not isinstance(value, str):
        return InputError(f"{given[0]!r} must be a string")
    if given == ["text"]:
        return checked_text(value, limits)
    try:
        return base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        return InputError("'image' is not base64")


def checked_text(text: str, limits: Limits) -> RawInput:
    try:
        text.encode()
    except UnicodeEncodeError:
        return InputError("the text is not valid Unicode")
    if len(text.split(maxsplit=limits.max_words)) > limits.max_words:
        return InputError(f"the text has more than {limits.max_words:,} words, the limit")
    return text


def _parse_pixels(value: object, limits: Limits) -> RawInput:
    problem = InputError("'pixels' must be numbers, as height x width x channels")
    try:
        pixels = np.array(value)
        if pixels.dtype.kind not in "iuf":
            return problem
        return to_pixels(pixels.astype(np.float64), limits.max_pixels)
    except ValueError:
        return problem
    except InputError as error:
        return error


def read_json_lines(path: Path, limits: Limits, *, labelled: bool) -> Dataset:
    limits.check_bytes(path.stat().st_size)
    spans: list[tuple[int, int, int]] = []
    ids: list[str | None] = []
    labels = []
    modality: Modality | None = None
    for number, offset, line in _lines(path, limits):
        limits.check_count(len(spans) + 1)
        record = _parse_line(line, number)
        spans.append((number, offset, len(line)))
        name = _scalar(record, "id", number)
        ids += [None] if name is None else checked_ids([str(name)])
        labels.append(_scalar(record, "label", number) if labelled else None)
        if modality is None and (given := [f for f in _FIELDS if record.get(f) is not None]):
            modality = "text" if given == ["text"] else "image"
    if spans and modality is None:
        raise DataError("no line has 'text', 'image' or 'pixels'")

    def inputs(positions: Sequence[int]) -> Iterator[RawInput]:
        with path.open("rb") as file:
            for number, offset, size in (spans[i] for i in positions):
                file.seek(offset)
                raw = parse_input(_parse_line(file.read(size), number), limits)
                if isinstance(raw, InputError) or isinstance(raw, str) == (modality == "text"):
                    yield raw
                else:
                    yield InputError(f"images and texts cannot be mixed; the first is {modality}")

    def read(positions: Sequence[int], max_bytes: int) -> Iterator[Batch]:
        return in_batches(inputs(positions), max_bytes)

    places = [f"line {number}" for number, _, _ in spans]
    return Dataset(checked_ids(ids), checked_labels(labels, places), modality or "text", read)


def _lines(path: Path, limits: Limits) -> Iterator[tuple[int, int, bytes]]:
    """Yield the number, offset and bytes of every line that is not blank."""
    offset = blank = 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.max_line_bytes + 1), b"")):
            if len(line) > limits.max_line_bytes:
                raise LimitError(f"line {number + 1} passes {limits.max_line_bytes:,} bytes")
            if line.removeprefix(codecs.BOM_UTF8).strip():
                yield number + 1, offset, line
            elif (blank := blank + 1) > 2 * limits.max_inputs:
                raise LimitError(f"there are more than {blank - 1:,} blank lines")
            offset += len(line)


def _parse_line(line: bytes, number: int) -> dict[str, Any]:
    if line.count(b"[") + line.count(b"{") > _MAX_LISTS:
        raise LimitError(f"line {number} has too many lists; send a large image as a file")
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except RecursionError:
        raise LimitError(f"line {number} is nested too deeply") from None
    except UnicodeDecodeError:
        raise DataError(f"line {number} is not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise DataError(f"line {number} is not JSON ({cause}); {_FORM}") from None
    if not isinstance(record, dict):
        raise DataError(f"line {number} is not a JSON object; {_FORM}")
    return {key.strip().lower(): value for key, value in record.items()}


def _scalar(record: dict[str, Any], field: str, number: int) -> object:
    value = record.get(field)
    if isinstance(value, list | dict):
        raise DataError(f"the {field} on line {number} is not a string or a number")
    return value
