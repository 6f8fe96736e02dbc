"""What the commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from reaas.client import Client

EncoderName = Annotated[
    str | None, typer.Option("--encoder", help="A name or a digest; else the service's default.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connect() -> "Client":
    from reaas.client import Client

    return Client(progress=True)
