"""What the commands share."""

from fractions import Fraction
from typing import TYPE_CHECKING, Annotated

import typer

from reaas.errors import ReaasError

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


def parse_radius(flag: str, text: str) -> float:
    try:
        return float(Fraction(text.strip()))
    except (ValueError, ArithmeticError):
        raise ReaasError(f"{flag} takes numbers such as 36/255 or 0.5, not {text!r}") from None
