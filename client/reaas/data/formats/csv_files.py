"""CSV and TSV files, of texts or of image paths, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from reaas.data.columns import (
    UNWANTED,
    NoInputColumn,
    TableChoices,
    find_columns,
    header_likeness,
)
from reaas.data.dataset import Limits, quoted
from reaas.data.formats.text_files import text_lines
from reaas.data.tables import Row, Table
from reaas.errors import DataError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_NO_INPUT = ("", "-", "total", "totals", "grand total", "sum", "count", "average")
_FENCE = re.compile(r"(```|~~~)\w*\s*")


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula. A negative number stays as it is."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", text) else text


def from_cell(cell: str) -> str:
    """The text that `as_cell` was given."""
    return cell[1:] if as_cell(cell[1:]) == cell else cell


def csv_table(path: Path, limits: Limits, choices: TableChoices) -> Table:
    limits.check_bytes(path.stat().st_size)
    csv.field_size_limit(max(csv.field_size_limit(), limits.max_line_bytes))

    def lines(start: int, stop: int | None = None) -> Iterator[str]:
        return islice(text_lines(path, choices.encoding, limits.max_line_bytes), start, stop)

    header_line, separator, header = _find_header(list(lines(0, _TITLE_LINES)), choices)
    found = find_columns(header, choices)
    columns = found.at
    rows: list[Row] = []
    places = []
    swallowed = {}
    has_quotes = separator != "\t" or _quotes_whole_fields(lines(header_line), len(header))
    for number, row in _rows(lines(header_line), header_line, separator, has_quotes):
        if any(cell.strip() for cell in row[len(header) :]):
            raise DataError(
                f"line {number} has {len(row)} fields and the header has {len(header)}; "
                f"put quotes around a field that contains {separator!r}"
            )
        if len(header) > 1 and row == header:
            continue  # two files joined, header and all
        if _FENCE.fullmatch(row[0]) and len(row) == 1:
            raise DataError(f"line {number} is a Markdown code fence; delete the fences")
        if "label" in columns and (inner := _rows_within(row, separator, len(header))):
            swallowed[number] = {cells[columns["label"]].strip() for cells in inner}
        limits.check_count(len(rows) + 1)
        rows.append({name: row[at] if at < len(row) else "" for name, at in columns.items()})
        places.append(f"line {number}")
    _refuse_remarks(rows, places)
    labels = {row.get("label", "").strip() for row in rows}
    if start := next((number for number, found in swallowed.items() if found <= labels), None):
        raise DataError(
            f"a quote opens on line {start} and takes in the rows below it; "
            "put that field in quotes, and write its own quotes twice"
        )
    return Table(found, rows, places)


def _refuse_remarks(rows: list[Row], places: list[str]) -> None:
    """A first or last row with no input, and a label of its own, holds units or totals."""
    for position in (0, -1) if len(rows) > 2 else ():
        row = rows[position]
        is_blank = (
            row.get("text", row.get("path", row.get("id", ""))).strip().rstrip(":").lower()
            in _NO_INPUT
        )
        if is_blank and sum(other.get("label") == row.get("label") for other in rows) == 1:
            raise DataError(f"{places[position]} holds totals or units, not an input; delete it")


def _find_header(lines: list[str], choices: TableChoices) -> tuple[int, str, list[str]]:
    """Find the first line that names the most columns, so that a title above it is passed over.

    Columns that are chosen by their numbers are those of a table without a header.
    """
    splits = [
        (number, separator, next(csv.reader([line.rstrip("\r\n")], delimiter=separator)))
        for number, line in enumerate(lines, start=1)
        for separator in _SEPARATORS
        if line.strip()
    ]
    if not splits:
        raise NoInputColumn("the file is empty")
    _, separator, first = max(splits[: len(_SEPARATORS)], key=lambda split: len(split[2]))
    numbers = [str(number) for number in range(1, len(first) + 1)]
    chosen = set(choices.by_role().values()) - {UNWANTED}
    if chosen and chosen <= set(numbers):
        return 0, separator, numbers
    best = max(splits, key=lambda split: header_likeness(split[2], choices))
    if not any(header_likeness(best[2], choices)):
        raise NoInputColumn(
            f"no header line names a column of texts or images; it starts with {quoted(first)}. "
            "Name one with --text-column or --path-column, and the labels with --label-column. "
            "If it has no header, give their numbers, from 1"
        )
    return best


def _rows(
    lines: Iterator[str], header_line: int, separator: str, has_quotes: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with the line on which it starts."""
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    start = header_line + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield start, row
            start = header_line + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"the row on line {start} has a stray or unclosed quote: {error}") from None


def _quotes_whole_fields(lines: Iterator[str], width: int) -> bool:
    """Spreadsheets quote the fields of a TSV; text corpora leave quotes as part of the text."""
    try:
        rows = csv.reader(lines, delimiter="\t", strict=True)
        return not any(_rows_within(row, "\t", width) for row in rows)
    except csv.Error:
        return False


def _rows_within(row: list[str], separator: str, width: int) -> list[list[str]]:
    """The lines of a row of several, if each is a whole row: two stray quotes may join them."""
    whole = separator.join(row)
    if width == 1 or ("\n" not in whole and "\r" not in whole):
        return []
    inner = [line.split(separator) for line in re.split(r"[\r\n]+", whole)]
    return inner if all(len(cells) == width for cells in inner) else []
