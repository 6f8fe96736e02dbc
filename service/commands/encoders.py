"""`encoders`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from reaas.cli.tables import print_listing
from reaas.errors import ReaasError
from service.commands import transaction

if TYPE_CHECKING:
    from db.database import Database
    from db.rows import EncoderRow
    from kinds.facts import EncoderFacts
    from models.registration import PreparedEncoder

Number = TypeVar("Number", int, float)
Size = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The side that the network sees.")
]
Pooling = Annotated[
    str | None, typer.Option(help="Of the tokens: cls, mean, max, several as cls+mean, or own.")
]
Accounts = Annotated[
    list[str] | None,
    typer.Option("--account", metavar="A", help="Only this account sees it. Repeatable."),
]

encoders = typer.Typer(help="Register, choose and retire encoders.", no_args_is_help=True)


@encoders.command()
def add(
    name: str,
    source: Annotated[
        str,
        typer.Argument(help="hf:ORG/MODEL[@REVISION], a model's folder, ONNX, or an encoder file."),
    ],
    mean: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Taken off pixels in [0, 1].")
    ] = None,
    std: Annotated[str | None, typer.Option(metavar="A,B,C", help="Then divided by.")] = None,
    output: Annotated[
        str | None, typer.Option(metavar="TENSOR", help="Cut the ONNX network here.")
    ] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="C,H,W", help="Where ONNX leaves it open.")
    ] = None,
    terms: Annotated[str | None, typer.Option(help="Terms of use, shown to clients.")] = None,
    size: Size = None,
    pooling: Pooling = None,
    adapter: Annotated[
        Path | None, typer.Option(metavar="FILE", help="From `reaas-server adapt`.")
    ] = None,
    layers: Annotated[
        str | None,
        typer.Option(metavar="6,9,12", help="Pool the tokens after each of these blocks."),
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="Of draws and views: bfloat16 (the default) or float32.")
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help='Goes before every text, as "query: ".')
    ] = None,
    account: Accounts = None,
) -> None:
    """Register an encoder: find out what it can certify, and what that costs."""
    means, stds = parse_numbers("--mean", mean, float), parse_numbers("--std", std, float)
    sides = parse_numbers("--shape", shape, int)
    settings: dict[str, Any] = {"size": size, "pooling": pooling, "adapter": adapter}
    settings |= {"precision": precision, "layers": parse_numbers("--layers", layers, int)}
    settings["prompt"] = prompt

    def prepare() -> "PreparedEncoder":
        from models.registration import prepare_encoder

        return prepare_encoder(source, means, stds, output, sides, terms, **settings)

    _register(name, prepare, account or [])


@encoders.command()
def pull(name: Annotated[str | None, typer.Argument()] = None, account: Accounts = None) -> None:
    """Download and register a ready-made encoder. Without a name, list them."""
    from models.ready import READY_MADE

    if name is None:
        rows = [[name, made.summary, made.source, made.terms] for name, made in READY_MADE.items()]
        print_listing(["name", "for", "from", "terms"], rows)
    elif name in READY_MADE:
        _register(name, READY_MADE[name].prepare, account or [])
    else:
        raise ReaasError(f"{name!r} is not ready-made; choose from {', '.join(READY_MADE)}")


@encoders.command()
def refresh(name: Annotated[str | None, typer.Argument()] = None) -> None:
    """Work out again what one encoder, or each, offers and costs. Digests stay."""
    from db.catalog.encoders import served_encoders
    from service.settings import open_database

    database = open_database()
    with database.reading() as connection:
        chosen = [row for row in served_encoders(connection) if name in (None, row.name)]
    if name and not chosen:
        raise ReaasError(f"there is no encoder {name!r}")
    if not refresh_each(database, chosen):
        raise typer.Exit(1)


def refresh_each(database: "Database", chosen: "list[EncoderRow]") -> bool:
    """Say whether all were refreshed. One that fails stays as it was, and stops no other."""
    from service import registration

    refreshed = 0
    for encoder in chosen:
        try:
            _describe(
                "Refreshed", encoder.name, encoder.digest, registration.refresh(database, encoder)
            )
            refreshed += 1
        except ReaasError as error:
            print(f"{encoder.name} could not be refreshed: {error}", file=sys.stderr)
    return refreshed == len(chosen)


def _register(name: str, prepare: Callable[[], "PreparedEncoder"], accounts: list[str]) -> None:
    from db.catalog.encoders import check_accounts, check_name
    from service.registration import register
    from service.settings import open_database

    check_name(name)
    database = open_database()
    with database.reading() as connection:  # before a download that may take minutes
        check_accounts(connection, accounts)
    prepared = prepare()
    register(database, name, prepared, accounts)
    _describe("Registered", name, prepared.digest, prepared.facts)


def _describe(verb: str, name: str, digest: str, facts: "EncoderFacts") -> None:
    for warning in facts.warnings:
        print(f"Note on {name}: {warning}", file=sys.stderr)
    print(f"{verb} {name} ({digest}): {facts.dimension} features")
    if facts.methods:
        print(f"Methods: {', '.join(facts.methods)}; by default {facts.default_method}")
    print(f"Certifies: {'; '.join(_abilities(facts))}")


def _abilities(facts: "EncoderFacts") -> list[str]:
    from reaas.errors import USELESS_RADII

    if facts.modality == "text":
        edits = "word edits, by word votes"
        return ["listed synonyms, by bounds", edits] if facts.has_synonyms else [edits]
    is_useless = any(warning.startswith(USELESS_RADII) for warning in facts.warnings)
    noise = "L2 changes, by noise"
    if facts.noise:
        noise += " (adapted for sigma {:g} to {:g})".format(*facts.noise)
    elif not facts.methods:
        noise += " (not adapted, so noise costs much accuracy: see `reaas-server adapt`)"
    return ["L2 changes, by bounds", noise] if facts.methods and not is_useless else [noise]


@encoders.command("list")
def list_encoders() -> None:
    """List the encoders that take new jobs."""
    from db.catalog.encoders import served_encoders

    with transaction() as connection:
        served = served_encoders(connection)
    print_listing(
        [
            *("name", "default", "modality", "input", "features", "methods", "default method"),
            *("digest", "noise", "accounts"),
        ],
        [
            [
                encoder.name,
                encoder.is_default,
                encoder.modality,
                "x".join(map(str, encoder.facts.input_shape or ())),
                encoder.facts.dimension,
                ",".join(encoder.facts.methods),
                encoder.facts.default_method,
                encoder.digest,
                " to ".join(f"{sigma:g}" for sigma in encoder.facts.noise or ()),
                ",".join(encoder.accounts),
            ]
            for encoder in served
        ],
    )
    for encoder in served:
        for warning in encoder.facts.warnings:
            print(f"Note on {encoder.name}: {warning}", file=sys.stderr)


@encoders.command()
def default(name: str) -> None:
    """Use this encoder for jobs of its modality that name none."""
    from db.catalog.encoders import make_default

    with transaction() as connection:
        make_default(connection, name)


@encoders.command()
def retire(name: str) -> None:
    """Take no more jobs for an encoder. Jobs already accepted still finish."""
    from db.catalog.encoders import retire_encoder

    with transaction() as connection:
        retire_encoder(connection, name)


def parse_numbers(
    option: str, text: str | None, kind: Callable[[str], Number]
) -> list[Number] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise ReaasError(f"{option} takes numbers with commas between, not {text!r}") from None
