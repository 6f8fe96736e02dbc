"""`reaas certify`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from reaas.cli.common import connect, parse_radius
from reaas.cli.table_flags import reads_tables
from reaas.cli.tables import figure_rows, print_table
from reaas.errors import ReaasError


@reads_tables("train", "test", "data")
def certify(
    test: Annotated[str | None, Option(metavar="DATA", help="The inputs to certify.")] = None,
    train: Annotated[
        str | None, Option(metavar="DATA", help="Labelled inputs for the head.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="In place of both: one set, to be split.")
    ] = None,
    split: Annotated[
        float | None, Option(metavar="SHARE", help="Of each class of --data, to test on; else 0.2.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For the report and the head.")] = None,
    head_from: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Use the head of an earlier --out.")
    ] = None,
    encoder: Annotated[
        str | None, Option(help="A name, a digest, or auto: the best on a training sample.")
    ] = None,
    head: Annotated[str | None, Option(help="lipschitz (images), linear (texts) or mlp.")] = None,
    certifier: Annotated[
        str | None, Option(help="margin, edits; for mlp, crown or smoothing.")
    ] = None,
    method: Annotated[str | None, Option(help="Of F2IPerturb; see `reaas encoders`.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Take the first N test inputs.")] = None,
    radius: Annotated[
        str | None, Option(metavar="R", help="The radius that you need; the rest is chosen for it.")
    ] = None,
    radii: Annotated[
        str | None, Option(help="Where to read the curve, such as 36/255,0.25,0.5.")
    ] = None,
    resize: Annotated[
        int | None, Option(metavar="N", help="Resize images to N x N; radii are in those pixels.")
    ] = None,
    tradeoff: Annotated[
        float | None,
        Option(help="From 0.02 (accuracy) to 0.2 (radius); else chosen for you."),
    ] = None,
    seed: Annotated[int | None, Option(help="For training the head, and for --split.")] = None,
    samples: Annotated[int, Option(help="Of noise, for smoothing.")] = 100_000,
    sigma: Annotated[
        float | None, Option(help="For noise: its level; else chosen for you.")
    ] = None,
    max_draws: Annotated[
        int | None, Option(metavar="N", help="For noise: per test image; 300, or 100 without R.")
    ] = None,
    alpha: Annotated[
        float, Option(help="For noise and smoothing: the chance that a radius is wrong.")
    ] = 0.001,
    attack: Annotated[bool, Option("--attack", help="Compare each radius with an attack.")] = False,
    whole_texts: Annotated[
        int, Option(metavar="N", help="For edits: texts sent whole, to compare an ordinary head.")
    ] = 0,
    words_from: Annotated[
        Path | None, Option(metavar="DIR", help="For edits: reuse the words of an earlier --out.")
    ] = None,
    publish: Annotated[
        str | None, Option(metavar="NAME", help="Then host the head, for `reaas predict`.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what it would cost.")] = False,
) -> None:
    """Train a head on served features and certify a radius for every test input."""
    options: dict[str, Any] = {
        "data": data,
        "split": split,
        "head_from": head_from,
        "encoder": encoder,
        "head": head,
        "certifier": certifier,
        "method": method,
        "limit": limit,
        "radius": None if radius is None else parse_radius("--radius", radius),
        "radii": None
        if radii is None
        else [parse_radius("--radii", it) for it in radii.split(",")],
        "resize": resize,
        "tradeoff": tradeoff,
        "seed": seed,
        "samples": samples,
        "sigma": sigma,
        "max_draws": max_draws,
        "alpha": alpha,
        "attack": attack,
        "whole_texts": whole_texts,
        "words_from": words_from,
    }
    if dry_run:
        _print_plan(train, test, options)
        return
    if out is None:
        raise ReaasError("give a folder for the results with --out")
    client = connect()
    from reaas.certification import pipeline

    print_summary(
        pipeline.certify(train, test, out, client=client, publish=publish, **options), out
    )


def print_summary(summary: dict[str, Any], out: Path) -> None:
    rows = figure_rows(summary)
    rows.append(("Encoder", summary["encoder"]))
    if draws := summary.get("draws"):
        rows.append(("Draws per test image", f"{draws['per_test_input']:.1f} (mean)"))
    rows.append(("Queries", f"{summary['queries_spent']['total']:,}"))
    print_table([*rows, ("Report", str((out / "report.html").resolve()))])


def _print_plan(train: str | None, test: str | None, options: dict[str, Any]) -> None:
    from reaas.certification.methods.options import CertifyOptions
    from reaas.certification.plan import make_plan
    from reaas.certification.request import open_request

    client = connect()
    request = open_request(client, train, test, CertifyOptions(**options))
    plan = make_plan(request, client.account())
    for note in request.notes:
        client.progress.say(note)
    parts = f"{plan.bill.training:,} training + {plan.bill.test:,} test"
    parts += f" + {plan.trial_queries:,} to choose the encoder" * (plan.trial_queries > 0)
    expected = f"about {plan.expected_queries:,}, " * (plan.expected_queries < plan.queries)
    upload = request.candidates[0].upload_bytes(request.train, request.test)
    rows = [
        ("Encoder", ", ".join(dict.fromkeys(it.encoder.name for it in request.candidates))),
        ("Queries", f"{expected}at most {plan.queries:,} ({parts})"),
        *request.candidates[0].plan_rows(request.train, request.test),
        ("Upload", f"about {upload:,} bytes"),
        ("Compute", f"about {plan.compute_seconds:,.1f} s"),
    ]
    for name, quota in plan.quotas:
        left = "no limit" if quota.remaining is None else f"{quota.remaining:,.0f} left this month"
        rows.append((f"Quota of {name}", left))
    print_table(rows)
    plan.check_quota()
