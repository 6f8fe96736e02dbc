"""`reaas seaas`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, confirm

from reaas.cli.common import EncoderName, connect
from reaas.cli.tables import figure_rows, print_table
from reaas.errors import ReaasError

if TYPE_CHECKING:
    from reaas.seaas.pipeline import Seaas


def seaas(
    train: Annotated[str, Option(metavar="DATA", help="Labelled images for the head.")],
    test: Annotated[str, Option(metavar="DATA", help="The images to certify.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="For the results.")] = None,
    encoder: EncoderName = None,
    sigma: Annotated[float, Option(help="Of the noise, on pixels in [0, 1].")] = 0.25,
    samples: Annotated[int, Option(help="Noisy copies of a test input, a query each.")] = 100_000,
    alpha: Annotated[float, Option(help="The chance that a radius is wrong.")] = 0.001,
    training_noise: Annotated[bool, Option(help="25 queries a training input, or else 1.")] = True,
    limit: Annotated[int | None, Option(metavar="N", help="Take the first N test inputs.")] = None,
    resize: Annotated[int | None, Option(metavar="N", help="Resize images to N x N.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what it would cost.")] = False,
    yes: Annotated[bool, Option("--yes", help="Spend the queries without asking.")] = False,
) -> None:
    """Certify by noise on the pixels, with the Feature-API alone: the paper's costly baseline."""
    if out is None and not dry_run:
        raise ReaasError("give a folder for the results with --out")
    client = connect()
    from reaas.certification.options import Options
    from reaas.seaas.pipeline import Seaas

    options = Options(encoder=encoder, limit=limit, resize=resize, samples=samples, alpha=alpha)
    prepared = Seaas.prepare(client, train, test, options, sigma, training_noise)
    _print_bill(prepared)
    if out is None or dry_run:
        prepared.plan().check_quota()
        return
    if not yes and not sys.stdin.isatty():
        raise ReaasError(f"add --yes to spend {prepared.queries:,} queries")
    if yes or confirm(f"Spend {prepared.queries:,} queries?", abort=True, err=True):
        print_table(figure_rows(prepared.run(out)))


def _print_bill(prepared: "Seaas") -> None:
    training, tests = len(prepared.train), len(prepared.test)
    parts = f"{training:,} training inputs x {prepared.per_training_input:,}"
    parts += f" + {tests:,} test inputs x {prepared.per_test_input:,}"
    print_table(
        [
            ("Encoder", prepared.encoder.name),
            ("Queries", f"{prepared.queries:,} ({parts})"),
            ("Upload", f"about {prepared.upload_bytes:,} bytes"),
            ("Compute", f"about {prepared.plan().compute_seconds:,.1f} s"),
            ("`reaas certify`", f"would take {training + 2 * tests:,} queries"),
        ]
    )
    sys.stdout.flush()
