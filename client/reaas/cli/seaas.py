"""`reaas seaas`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option, confirm

from reaas.cli.certify import print_summary
from reaas.cli.common import EncoderName, connect
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import print_table
from reaas.errors import ReaasError
from reaas.progress import printable

if TYPE_CHECKING:
    from reaas.certification.methods.seaas.method import Seaas
    from reaas.certification.plan import Plan
    from reaas.certification.request import CertifyRequest


@reads_tables("train", "test")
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
    from reaas.certification.methods.options import CertifyOptions
    from reaas.certification.methods.seaas.method import Seaas
    from reaas.certification.pipeline import run
    from reaas.certification.plan import make_plan
    from reaas.certification.request import open_request

    options = CertifyOptions(
        encoder=encoder,
        limit=limit,
        resize=resize,
        samples=samples,
        alpha=alpha,
        sigma=sigma,
        training_noise=training_noise,
    )
    request = open_request(client, train, test, options, [Seaas])
    plan = make_plan(request, client.account())
    _print_bill(request, plan)
    if out is None or dry_run:
        for note in request.notes:
            client.progress.say(note)
        plan.check_quota()
        return
    if not yes and not sys.stdin.isatty():
        raise ReaasError(f"add --yes to spend {plan.queries:,} queries")
    question = "\n".join([*map(printable, request.notes), f"Spend {plan.queries:,} queries?"])
    if yes or confirm(question, abort=True, err=True):
        print_summary(run(client, request, out), out)


def _print_bill(request: "CertifyRequest", plan: "Plan") -> None:
    seaas = cast("Seaas", request.candidates[0])
    training = plan.bill.training // seaas.per_training_input
    tests = plan.bill.test // seaas.per_test_input
    parts = f"{training:,} training inputs x {seaas.per_training_input:,}"
    parts += f" + {tests:,} test inputs x {seaas.per_test_input:,}"
    print_table(
        [
            ("Encoder", seaas.encoder.name),
            ("Queries", f"{plan.queries:,} ({parts})"),
            ("Upload", f"about {seaas.upload_bytes(request.train, request.test):,} bytes"),
            ("Compute", f"about {plan.compute_seconds:,.1f} s"),
            ("`reaas certify`", f"would take {training + 2 * tests:,} queries"),
        ]
    )
    sys.stdout.flush()
