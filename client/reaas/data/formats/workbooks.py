"""Excel's workbooks, read a row at a time. No formula is run: a cell gives its saved value."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from reaas.data.columns import NoInputColumn, TableChoices
from reaas.data.dataset import Dataset, ReaderLimits, quoted
from reaas.data.formats.csv_files import TITLE_LINES, find_header, table_of_cells
from reaas.data.formats.layouts import split_among
from reaas.data.formats.zips import opened_zip
from reaas.data.tables import Table, from_table
from reaas.errors import DataError

_EXCEL_ROWS = 2**20


def read_workbook(
    path: Path, limits: ReaderLimits, choices: TableChoices, split: str | None
) -> Dataset:
    import openpyxl

    with (
        opened_zip(path, limits),
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book if sheet.sheet_state == "visible"}
            name = _chosen_sheet(sheets, choices, split)
            table = _table(sheets[name], limits, choices)
        except DataError:
            raise
        except Exception as error:  # its parsers raise many types on a damaged file
            raise DataError(f"the workbook is damaged: {error}") from None
    others = [other for other in sheets if other != name]
    note = f"Sheet read: {name!r}." + (f" Passed over: {quoted(others)}." if others else "")
    return from_table(path, table, limits).noting(note)


def _chosen_sheet(sheets: dict[str, Any], choices: TableChoices, split: str | None) -> str:
    if name := choices.part or (split and split_among(sheets, split)):
        if name not in sheets:
            raise DataError(f"it has no sheet {name!r}, only {quoted(sheets)}")
        return name
    tables = [name for name, sheet in sheets.items() if _has_header(sheet, choices)]
    if len(tables) > 1:
        raise DataError(f"each of {quoted(tables)} could be the data; add :{tables[0]} to the path")
    return next(iter(tables or sheets))


def _has_header(sheet: Any, choices: TableChoices) -> bool:
    try:
        _header(sheet, choices)
    except NoInputColumn:
        return False
    return True


def _header(sheet: Any, choices: TableChoices) -> tuple[int, list[str]]:
    splits = [(number, "", cells) for number, cells in islice(_rows(sheet), TITLE_LINES)]
    number, _, header = find_header(splits, choices)
    return number, header


def _table(sheet: Any, limits: ReaderLimits, choices: TableChoices) -> Table:
    header_row, header = _header(sheet, choices)
    rows = ((f"row {number}", cells) for number, cells in _rows(sheet) if number > header_row)
    return table_of_cells(header, rows, limits, choices)


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with its number."""
    sheet.reset_dimensions()  # which some programs save wrongly
    for number, values in enumerate(islice(sheet.values, _EXCEL_ROWS), start=1):
        cells = ["" if value is None else str(value) for value in values]
        if any(map(str.strip, cells)):
            yield number, cells
