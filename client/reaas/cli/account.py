"""`reaas encoders`, `synonyms` and `usage`: what the service offers, and what it has cost."""

import csv
import json
import sys
from typing import Annotated, Literal

from typer import Argument, Option

from reaas.cli.common import AsJson, EncoderName, connect
from reaas.cli.tables import print_listing
from reaas.progress import printable


def encoders(as_json: AsJson = False) -> None:
    """List the served encoders. A star marks a default."""
    served = connect().encoders()
    if as_json:
        print(json.dumps([encoder.model_dump(mode="json") for encoder in served], indent=2))
        return
    rows = [
        (
            f"{encoder.name} *" if encoder.default else encoder.name,
            "x".join(map(str, encoder.input_shape or [])) or encoder.modality,
            encoder.dimension,
            ", ".join(encoder.kinds) or None,
            _starred(encoder.methods, encoder.default_method),
            _starred(encoder.verifiers, encoder.default_verifier),
            "{:g} to {:g}".format(*encoder.noise) if encoder.noise else None,
            encoder.terms,
        )
        for encoder in served
    ]
    print_listing(
        ["name", "input", "features", "kinds", "methods", "verifiers", "noise", "terms"], rows
    )
    for encoder in served:
        for warning in encoder.warnings:
            print(printable(f"Warning for {encoder.name}: {warning}"))


def _starred(names: list[str], default: str | None) -> str | None:
    return ", ".join(f"{name}*" if name == default else name for name in names) or None


def synonyms(
    words: Annotated[list[str], Argument(metavar="WORD...")], encoder: EncoderName = None
) -> None:
    """Show the replacements that a text's certificate covers. Free of charge."""
    for word in connect().synonyms(" ".join(words), encoder=encoder).data:
        print(printable(f"{word.word}: {', '.join(word.synonyms) or '(none)'}"))


def usage(
    start: Annotated[str | None, Option("--from", metavar="DAY", help="As 2026-01-31.")] = None,
    end: Annotated[str | None, Option("--to", metavar="DAY", help="Included; UTC.")] = None,
    by: Annotated[str, Option(help="Any of key, encoder, kind, method, day, month.")] = "kind,day",
    form: Annotated[Literal["table", "csv", "json"], Option("--format")] = "table",
) -> None:
    """Show the queries and compute seconds spent, and what is left of the quotas."""
    from reaas.data import as_cell

    client = connect()
    rows = [row.model_dump(exclude_unset=True) for row in client.usage(start, end, by)]
    if form == "json":
        print(json.dumps({"data": rows}, indent=2))
        return
    names = list(rows[0]) if rows else ["queries", "compute_seconds"]
    if form == "csv":
        cells = ([as_cell(v) if isinstance(v, str) else v for v in row.values()] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([names, *cells])
        return
    print_listing(names, (list(row.values()) for row in rows))
    account = client.account()
    print()
    for name, quota in account.quotas:
        left = (
            "no quota"
            if quota.limit is None
            else f"{quota.remaining:,.0f} of {quota.limit:,.0f} left"
        )
        print(f"{name.title()} in {account.month}: {quota.used:,.0f} used, {left}")
