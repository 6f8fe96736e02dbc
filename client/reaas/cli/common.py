"""What the commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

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
