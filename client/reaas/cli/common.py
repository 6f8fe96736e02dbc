"""What the commands share."""

import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from reaas.progress import printable

if TYPE_CHECKING:
    from reaas.sdk.client import Client

EncoderName = Annotated[
    str | None, typer.Option("--encoder", help="A name or a digest; else the service's default.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished run in --out.")]


def connect() -> "Client":
    from reaas.sdk.client import Client

    return Client(progress=True)


def fail_gate(why: str) -> NoReturn:
    """The work is done, and falls short. A script tells that from an error by the status."""
    sys.stdout.flush()
    print(f"failed: {printable(why)}", file=sys.stderr)
    raise typer.Exit(3)
