"""CSV and TSV files, of texts or of image paths, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from reaas.data.dataset import Dataset, Limits, checked_ids, checked_labels, one_by_one
from reaas.data.folders import from_files
from reaas.data.records import checked_text
from reaas.errors import DataError, LimitError

# Each column's names, the preferred one first.
_COLUMNS = {
    "text": ("text", "sentence", "review"),
    "path": ("path", "image", "file", "filename", "filepath", "imagepath"),
    "label": ("label", "labels", "class", "category", "sentiment", "target"),
    "id": ("id",),
}
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_NO_INPUT = ("", "-", "total", "totals", "grand total", "sum", "count", "average")


def as_cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula. A negative number stays as it is."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", text) else text


def read_table(path: Path, limits: Limits) -> Dataset:
    limits.check_bytes(path.stat().st_size)
    csv.field_size_limit(max(csv.field_size_limit(), limits.max_line_bytes))
    header_line, separator, header = _find_header(path, limits)
    columns = _columns(header)
    rows: list[dict[str, str]] = []
    places = []
    for number, row in _rows(path, header_line, separator, limits):
        if any(cell.strip() for cell in row[len(header) :]):
            raise DataError(
                f"line {number} has {len(row)} fields and the header has {len(header)}; "
                f"put quotes around a field that contains {separator!r}"
            )
        if len(header) > 1 and row == header:
            continue  # two files joined, header and all
        limits.check_count(len(rows) + 1)
        rows.append({name: row[at] if at < len(row) else "" for name, at in columns.items()})
        places.append(f"line {number}")
    _refuse_remarks(rows, places)
    labels = checked_labels([row.get("label") for row in rows], places)
    ids = [row.get("id", "").strip() or None for row in rows]
    if "text" in columns:
        read = one_by_one(lambda position: checked_text(rows[position]["text"], limits))
        return Dataset(checked_ids(ids), labels, "text", read)
    names = [row["path"].strip().replace("\\", "/") for row in rows]
    ids = [given or name or None for given, name in zip(ids, names, strict=True)]
    return from_files([path.parent / name for name in names], ids, labels, limits)


def _refuse_remarks(rows: list[dict[str, str]], places: list[str]) -> None:
    """A first or last row with no input, and a label of its own, holds units or totals."""
    for position in (0, -1) if len(rows) > 2 else ():
        row = rows[position]
        is_blank = row.get("text", row.get("path", "")).strip().rstrip(":").lower() in _NO_INPUT
        if is_blank and sum(other.get("label") == row.get("label") for other in rows) == 1:
            raise DataError(f"{places[position]} holds totals or units, not an input; delete it")


def _lines(path: Path, limits: Limits) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            while line := file.readline(limits.max_line_bytes + 1):
                if len(line) > limits.max_line_bytes:
                    raise LimitError(f"a line passes {limits.max_line_bytes:,} characters")
                yield line
        except UnicodeDecodeError:
            raise DataError("the file is not UTF-8; save it as CSV UTF-8") from None


def _find_header(path: Path, limits: Limits) -> tuple[int, str, list[str]]:
    """Find the first line that names the most columns, so that a title above it is passed over."""
    best: tuple[int, str, list[str]] | None = None
    most = 0
    for number, line in enumerate(islice(_lines(path, limits), _TITLE_LINES), start=1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line.rstrip("\r\n")], delimiter=separator), [])
            columns = _columns(cells, quiet=True)
            if ("text" in columns or "path" in columns) and len(columns) > most:
                best, most = (number, separator, cells), len(columns)
    if best is None:
        raise DataError("no header line names a 'text' column or, for images, a 'path' column")
    return best


def _columns(header: list[str], *, quiet: bool = False) -> dict[str, int]:
    names = [re.sub(r'[\s_"#-]', "", cell[:50]).lower() for cell in header]
    columns = {}
    for column, spellings in _COLUMNS.items():
        if name := next((spelling for spelling in spellings if spelling in names), None):
            if names.count(name) > 1 and not quiet:
                raise DataError(f"the header has two columns named {name!r}")
            columns[column] = names.index(name)
    return columns


def _rows(
    path: Path, header_line: int, separator: str, limits: Limits
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with the line on which it starts."""
    lines = islice(_lines(path, limits), header_line, None)
    quoted = separator != "\t" or _quotes_whole_fields(path, header_line, limits)
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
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


def _quotes_whole_fields(path: Path, header_line: int, limits: Limits) -> bool:
    """Spreadsheets quote the fields of a TSV; text corpora leave quotes as part of the text."""
    lines = islice(_lines(path, limits), header_line, None)
    try:
        for _ in csv.reader(lines, delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True
