"""What the commands share: a transaction on the configured database, and tables."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlalchemy import Connection


@contextmanager
def transaction() -> Iterator["Connection"]:
    from service.settings import open_database

    database = open_database()
    try:
        with database.writing() as connection:
            yield connection
    finally:
        database.close()


def print_table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns that are never cut short, so that an id can be copied or piped."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*names, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_text(cell)) for cell in row))
        for column, cell in zip(table.columns, row, strict=True):
            if type(cell) in (int, float):
                column.justify = "right"
    Console(width=10_000).print(table)


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else ""
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M}"
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:,.2f}"
    return "" if cell is None else str(cell)
