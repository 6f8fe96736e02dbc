"""CSV and TSV files, of texts or of image paths, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from reaas.data.columns import (
    UNWANTED,
    NoInputColumn,
    TableChoices,
    find_columns,
    header_likeness,
)
from reaas.data.dataset import ReaderLimits, label_text, quoted
from reaas.data.formats.text_files import text_lines
from reaas.data.tables import Row, Table
from reaas.errors import DataError, LimitError

# A line's number, a separator, and the cells into which that cuts the line.
Split = tuple[int, str, list[str]]
_SEPARATORS = ",;\t|"
TITLE_LINES = 50
_NO_INPUT = ("", "-", "total", "totals", "grand total", "sum", "count", "average")
_FENCE = re.compile(r"(```|~~~)\w*\s*")


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula. A negative number stays as it is."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", text) else text


def from_cell(cell: str) -> str:
    """The text that `as_cell` was given."""
    return cell[1:] if as_cell(cell[1:]) == cell else cell


def csv_table(path: Path, limits: ReaderLimits, choices: TableChoices) -> Table:
    limits.check_bytes(size := path.stat().st_size)
    if size > limits.max_table_bytes:
        raise LimitError(f"a CSV may have {limits.max_table_bytes:,} bytes; use JSON Lines")
    csv.field_size_limit(max(csv.field_size_limit(), limits.max_line_bytes))

    def lines(start: int, stop: int | None = None) -> Iterator[str]:
        return islice(text_lines(path, choices.encoding, limits.max_line_bytes), start, stop)

    splits = [
        (number, separator, next(csv.reader([line.rstrip("\r\n")], delimiter=separator)))
        for number, line in enumerate(lines(0, TITLE_LINES), start=1)
        for separator in _SEPARATORS
        if line.strip()
    ]
    header_line, separator, header = find_header(splits, choices)
    has_quotes = separator != "\t" or _quotes_whole_fields(lines(header_line), len(header))
    label_at = find_columns(header, choices).at.get("label")
    swallowed = {}

    def checked_rows() -> Iterator[tuple[str, list[str]]]:
        for number, row in _rows(lines(header_line), header_line, separator, has_quotes):
            if any(cell.strip() for cell in row[len(header) :]):
                raise DataError(
                    f"line {number} has {len(row)} fields and the header has {len(header)}; "
                    f"put quotes around a field that contains {separator!r}"
                )
            if _FENCE.fullmatch(row[0]) and len(row) == 1:
                raise DataError(f"line {number} is a Markdown code fence; delete the fences")
            if label_at is not None and (inner := _rows_within(row, separator, len(header))):
                swallowed[number] = {cells[label_at].strip() for cells in inner}
            yield f"line {number}", row

    table = table_of_cells(header, checked_rows(), limits, choices)
    labels = {row.get("label", "").strip() for row in table.rows}
    if start := next((number for number, found in swallowed.items() if found <= labels), None):
        raise DataError(
            f"a quote opens on line {start} and takes in the rows below it; "
            "put that field in quotes, and write its own quotes twice"
        )
    return table


def table_of_cells(
    header: list[str],
    lines: Iterable[tuple[str, list[str]]],
    limits: ReaderLimits,
    choices: TableChoices,
) -> Table:
    """From the place and the cells of each row under a header."""
    columns = find_columns(header, choices)
    unread = columns.unread()
    is_one_hot = len(unread) > 1 and "label" not in columns.at and choices.label_column is None
    rows: list[Row] = []
    places, marked = [], []
    for place, cells in lines:
        if len(header) > 1 and cells == header:
            continue  # two files joined, header and all
        limits.check_count(len(rows) + 1)
        cells += [""] * (len(header) - len(cells))
        rows.append({role: cells[at] for role, at in columns.at.items()})
        places.append(place)
        if is_one_hot:
            marks = {header[at].strip(): label_text(cells[at]) for at in unread}
            marked.append([name for name, mark in marks.items() if mark == "1"])
            is_one_hot = bool(marked[-1]) and set(marks.values()) <= {"0", "1"}
    # A column that is 1 throughout marks no class.
    is_one_hot = is_one_hot and bool(rows) and not set(marked[0]).intersection(*marked)
    if is_one_hot:
        rows = [row | {"label": repr(names)} for row, names in zip(rows, marked, strict=True)]
    _refuse_remarks(rows, places)
    return Table(columns, rows, places, [header[at].strip() for at in unread if is_one_hot])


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


def find_header(splits: list[Split], choices: TableChoices) -> Split:
    """Find the first line that names the most columns, so that a title above it is passed over.

    Columns that are chosen by their numbers are those of a table without a header.
    """
    if not splits:
        raise NoInputColumn("the file is empty")
    of_first_line = [split for split in splits if split[0] == splits[0][0]]
    _, separator, first = max(of_first_line, key=lambda split: len(split[2]))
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
