"""`reaas certify`, and `reaas seaas`, which runs the paper's baseline through the same pipeline."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, confirm

from reaas.certification.methods import PACKAGES, certifier_names, declared_options
from reaas.certification.methods import seaas as baseline
from reaas.certification.options import CertifyOptions
from reaas.cli.common import Overwrite, connect, fail_gate
from reaas.cli.flags import with_flags
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import figure_rows, print_table, print_trade
from reaas.errors import ReaasError, RequirementMissed
from reaas.progress import printable

if TYPE_CHECKING:
    from reaas.certification.plan import Plan
    from reaas.certification.request import CertifyRequest

Out = Annotated[Path | None, Option(metavar="DIR", help="For the report and the head.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what it would cost.")]
_METHODS = dict(zip(PACKAGES, declared_options(), strict=True))
_THREATS = dict.fromkeys(threat for options in _METHODS.values() for threat in options.threats)
FLAG_WORDS = {"threats": ", ".join(_THREATS), "certifiers": ", ".join(certifier_names())}


@reads_tables("train", "test", "data")
@with_flags({"": CertifyOptions, **_METHODS}, **FLAG_WORDS)
def certify(
    test: Annotated[str | None, Option(metavar="DATA", help="The inputs to certify.")] = None,
    train: Annotated[
        str | None, Option(metavar="DATA", help="Labelled inputs for the head.")
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    publish: Annotated[
        str | None, Option(metavar="NAME", help="Then host the head, for `reaas predict`.")
    ] = None,
    dry_run: DryRun = False,
    **flags: Any,
) -> None:
    """Train a head on served features and certify a radius for every test input."""
    if out is None and not dry_run:
        raise ReaasError("give a folder for the results with --out")
    client = connect()
    from reaas.certification import pipeline

    if out is None or dry_run:
        with client.progress.running():
            request = pipeline.open_request(client, train, test, CertifyOptions.of(**flags))
        plan = pipeline.make_plan(request, client.account())
        request.announce(client.progress)
        _print_plan(request, plan)
        plan.check_quota()
        return
    try:
        summary = pipeline.certify(
            train, test, out, client=client, publish=publish, overwrite=overwrite, **flags
        )
    except RequirementMissed as missed:
        print_summary(missed.summary, out)
        fail_gate(f"{missed}" + ("; nothing is published" if publish else ""))
    print_summary(summary, out)


@reads_tables("train", "test")
@with_flags({"": baseline.Options})
def seaas(
    train: Annotated[str, Option(metavar="DATA", help="Labelled images for the head.")],
    test: Annotated[str, Option(metavar="DATA", help="The images to certify.")],
    out: Out = None,
    overwrite: Overwrite = False,
    encoder: Annotated[str | None, Option(help="A name or a digest; else the default.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Take the first N test inputs.")] = None,
    resize: Annotated[int | None, Option(metavar="N", help="Resize images to N x N.")] = None,
    dry_run: DryRun = False,
    yes: Annotated[bool, Option("--yes", help="Spend the queries without asking.")] = False,
    **flags: Any,
) -> None:
    """Certify by noise on the pixels, with the Feature-API alone: the paper's costly baseline."""
    if out is None and not dry_run:
        raise ReaasError("give a folder for the results with --out")
    client = connect()
    from reaas.certification import pipeline
    from reaas.certification.methods.seaas.method import METHOD

    options = CertifyOptions.of(encoder=encoder, limit=limit, resize=resize, **flags)
    request = pipeline.open_request(client, train, test, options, [METHOD])
    plan = pipeline.make_plan(request, client.account())
    _print_plan(request, plan)
    if out is None or dry_run:
        request.announce(client.progress)
        plan.check_quota()
        return
    pipeline.refuse_finished_run(out, overwrite, "seaas")
    if not yes and not sys.stdin.isatty():
        raise ReaasError(f"add --yes to spend {plan.queries:,} queries")
    said = map(printable, (*request.remarks, *request.notes))
    if yes or confirm("\n".join([*said, f"Spend {plan.queries:,} queries?"]), abort=True, err=True):
        print_summary(pipeline.run(client, request, out, "seaas"), out)


def print_summary(summary: dict[str, Any], out: Path) -> None:
    if trade := summary.get("trade"):
        print_trade(trade)
    rows = figure_rows(summary)
    rows.append(("Encoder", summary["encoder"]))
    if draws := summary.get("draws"):
        rows.append(("Draws per test image", f"{draws['per_test_input']:.1f} (mean)"))
    rows.append(("Queries", f"{summary['queries_spent']['total']:,}"))
    print_table([*rows, ("Report", str((out / "report.html").resolve()))])


def _print_plan(request: "CertifyRequest", plan: "Plan") -> None:
    parts = f"{plan.estimate.training:,} training + {plan.estimate.test:,} test"
    if plan.trial_queries:
        parts += f" + {plan.trial_queries:,} to choose the encoder"
    queries = f"at most {plan.queries:,} ({parts})"
    if plan.expected_queries < plan.queries:
        queries = f"about {plan.expected_queries:,}, {queries}"
    encoders = dict.fromkeys(method.encoder.name for method in request.candidates)
    upload = request.candidates[0].upload_bytes(request.train, request.test)
    rows = [
        ("Encoder", ", ".join(encoders)),
        ("Queries", queries),
        *request.estimates[0].rows,
        ("Upload", f"about {upload:,} bytes"),
        ("Compute", f"about {plan.compute_seconds:,.1f} s"),
        *(
            (f"  if {name} wins", f"about {seconds:,.1f} s")
            for name, seconds in plan.seconds_by_winner.items()
            if not 0.5 * seconds <= plan.compute_seconds <= 2 * seconds
        ),
    ]
    for name, quota in plan.quotas:
        left = "no limit" if quota.remaining is None else f"{quota.remaining:,.0f} left this month"
        rows.append((f"Quota of {name}", left))
    print_table(rows)
    sys.stdout.flush()
