"""What the commands share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from reaas.progress import printable

if TYPE_CHECKING:
    from reaas.client import Client

EncoderName = Annotated[
    str | None, typer.Option("--encoder", help="A name or a digest; else the service's default.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connect() -> "Client":
    from reaas.client import Client

    return Client(progress=True)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Align columns without ever cutting a cell, so that an id can be copied or piped."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
