"""JSON Lines of inputs, read a line at a time, and one JSON array of them, read whole."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import webencodings

from reaas.data.columns import TableChoices, find_columns, matching_columns
from reaas.data.dataset import (
    MAX_ID_LENGTH,
    Dataset,
    Modality,
    RawInput,
    ReaderLimits,
    checked_ids,
    streamed,
)
from reaas.data.formats.text_files import text_lines
from reaas.data.inputs import FIELDS, names_an_image, parse_input
from reaas.data.labels import checked_labels
from reaas.data.tables import Row, Table, from_table
from reaas.errors import DataError, InputError, LimitError

Record = dict[str, Any]
_FORM = "JSON Lines has one object a line, and nothing around them"
_MAX_LISTS = 1_500_000  # each takes about 100 bytes once parsed, from as few as three
_MAX_KEYS = 1000
_HEAD_BYTES = 4096
_IMAGE_KEYS = ("image", "pixels")


@dataclass(frozen=True)
class _Records:
    """Where each object stands, in words, and how to fetch those at ascending positions."""

    places: list[str]
    fetch: Callable[[Iterable[int]], Iterator[Record]]

    def __iter__(self) -> Iterator[tuple[str, Record]]:
        return zip(self.places, self.fetch(range(len(self.places))), strict=True)


def read_json_lines(path: Path, limits: ReaderLimits) -> Dataset:
    """An upload: it holds its inputs, under the API's own keys. Bad labels only go unread."""
    records = _json_lines(path, limits, None)
    ids: list[str | None] = []
    modality: Modality | None = None
    cells = []
    for place, record in records:
        label = record.get("label")
        cells.append(None if label is None else str(label)[:MAX_ID_LENGTH])
        name = _scalar(record, "id", place)
        ids += [None] if name in (None, "") else checked_ids([str(name)])
        if modality is None and (given := [key for key in FIELDS if record.get(key) is not None]):
            modality = "text" if given == ["text"] else "image"
    if ids and modality is None:
        raise DataError("no line has 'text', 'image' or 'pixels'")

    def parse(record: Record) -> RawInput:
        raw = parse_input(record, limits)
        if isinstance(raw, InputError) or isinstance(raw, str) == (modality == "text"):
            return raw
        return InputError(f"images and texts cannot be mixed; the first is {modality}")

    read = streamed(lambda positions: map(parse, records.fetch(positions)))
    dataset = Dataset(checked_ids(ids), None, modality or "text", read)
    try:
        return replace(dataset, labels=checked_labels(cells, records.places))
    except DataError as error:
        return replace(dataset, label_error=DataError(str(error)))


def read_json(path: Path, limits: ReaderLimits, choices: TableChoices) -> Dataset:
    """One's own file: a table, unless it holds the images themselves."""
    records = _own_records(path, limits, choices)
    first = next((record for _, record in records), {})
    key = next((key for key in _IMAGE_KEYS if first.get(key) is not None), None)
    holds_images = key is not None and not names_an_image(str(first[key])[-10:].strip())
    if not holds_images or choices.text_column or choices.path_column not in (None, key):
        return from_table(path, _table(records, choices), limits)

    def uncaptioned(record: Record) -> RawInput:
        return parse_input(record | {"text": None}, limits)

    read = streamed(lambda positions: map(uncaptioned, records.fetch(positions)))
    return _table(records, replace(choices, path_column=key), unread="path").dataset("image", read)


def json_table(path: Path, limits: ReaderLimits, choices: TableChoices) -> Table:
    """Without the texts, which beside images are captions of any shape."""
    return _table(_own_records(path, limits, choices), choices, unread="text")


def opening(path: Path) -> str:
    """The first character of a file that is not blank."""
    with path.open("rb") as file:
        return webencodings.decode(file.read(_HEAD_BYTES), "utf-8")[0].lstrip()[:1]


def _table(records: _Records, choices: TableChoices, unread: str | None = None) -> Table:
    header: dict[str, None] = {}
    for place, record in records:
        header |= dict.fromkeys(record)
        if len(header) > _MAX_KEYS:
            raise LimitError(f"by {place} there are more than {_MAX_KEYS:,} keys")
    columns = find_columns(list(header), choices)
    usual = {role: columns.name(role) for role in columns.at}

    @lru_cache(maxsize=16)
    def keys_by_role(keys: tuple[str, ...]) -> dict[str, str]:
        """Where two files were joined, an object may have other usual names for all its keys."""
        if usual.get("text") in keys or usual.get("path") in keys:
            return usual
        own = {role: keys[found[0]] for role, found in matching_columns(keys, choices).items()}
        return {role: own.get(role, key) for role, key in usual.items()}

    def row(place: str, record: Record) -> Row:
        keys = {role: key for role, key in keys_by_role(tuple(record)).items() if role != unread}
        if columns.guessed and isinstance(record.get(usual[columns.guessed]), list | dict):
            keys.pop(columns.guessed, None)
        cells = {role: _scalar(record, key, place, role) for role, key in keys.items()}
        return {role: str(cell) for role, cell in cells.items() if cell is not None}

    return Table(columns, [row(place, record) for place, record in records], records.places)


def _own_records(path: Path, limits: ReaderLimits, choices: TableChoices) -> _Records:
    return (_json_array if opening(path) == "[" else _json_lines)(path, limits, choices.encoding)


def _json_array(path: Path, limits: ReaderLimits, encoding: str | None) -> _Records:
    limits.check_bytes(size := path.stat().st_size)
    if size > limits.max_file_bytes:
        raise LimitError(f"a JSON array may have {limits.max_file_bytes:,} bytes; use JSON Lines")
    items = _parse("".join(text_lines(path, encoding, limits.max_file_bytes)), "the file")
    limits.check_count(len(items))
    places = [f"item {number}" for number in range(1, len(items) + 1)]
    return _Records(places, lambda positions: (_as_record(items[i], places[i]) for i in positions))


def _json_lines(path: Path, limits: ReaderLimits, encoding: str | None) -> _Records:
    limits.check_bytes(path.stat().st_size)
    places: list[str] = []
    for place, line in _lines(path, limits, encoding):
        if not places:  # a file of another kind is told so, and not that it has too many lines
            _parse(line, place)
        limits.check_count(len(places) + 1)
        places.append(place)

    def fetch(positions: Iterable[int]) -> Iterator[Record]:
        lines = enumerate(_lines(path, limits, encoding))
        for position in positions:
            place, line = next(found for at, found in lines if at == position)
            yield _as_record(_parse(line, place), place)

    return _Records(places, fetch)


def _lines(path: Path, limits: ReaderLimits, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Yield the place and the text of every line that is not blank."""
    blank = 0
    for number, line in enumerate(text_lines(path, encoding, limits.max_line_bytes), start=1):
        if line.strip():
            yield f"line {number}", line
        elif (blank := blank + 1) > 2 * limits.max_inputs:
            raise LimitError(f"there are more than {blank - 1:,} blank lines")


def _parse(content: str, place: str) -> Any:
    if content.count("[") + content.count("{") > _MAX_LISTS:
        raise LimitError(f"{place} has too many lists; send a large image as a file")
    try:
        return json.loads(content)
    except RecursionError:
        raise LimitError(f"{place} is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise DataError(_fault(error, place)) from None
    except ValueError as error:
        raise DataError(f"{place} is not JSON ({error})") from None


def _fault(error: json.JSONDecodeError, place: str) -> str:
    """Name what stands where the JSON stops making sense."""
    is_line = place.startswith("line")
    place = place if is_line else f"line {error.lineno}"
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if after.startswith(("```", "~~~")):
        return f"{place} is a Markdown code fence; delete the fences"
    if after.startswith(("//", "/*", "#")):
        return f"{place} has a comment, which JSON does not allow; delete it"
    if after.rstrip() == "," or (before[-1:] + after[:1]) in (",}", ",]") or "comma" in error.msg:
        return f"{place} has a comma with nothing after it; delete it"
    return f"{place} is not JSON ({error.msg})" + (f"; {_FORM}" if is_line else "")


def _as_record(value: object, place: str) -> Record:
    if not isinstance(value, dict):
        raise DataError(f"{place} is not a JSON object; {_FORM}")
    return {key.strip().lower(): field for key, field in value.items()}


def _scalar(record: Record, field: str, place: str, role: str = "id") -> object:
    """Labels may be a list, and `Table.labels` sees whether that is of one."""
    value = record.get(field)
    if isinstance(value, dict) or (isinstance(value, list) and role != "label"):
        raise DataError(f"the {field} on {place} is not a string or a number")
    return value
