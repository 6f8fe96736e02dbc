"""`reaas compare`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reaas.certification.options import parse_radius
from reaas.cli.common import Overwrite, fail_gate
from reaas.cli.tables import print_table
from reaas.errors import ReaasError, refuse_to_replace
from reaas.progress import printable
from reaas.report.radius_text import floored_places, radius_name

if TYPE_CHECKING:
    from reaas.comparison.groups import RunGroup


def compare(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Each an --out of certify, seaas or predict.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE.html", help="For the page.")] = None,
    radius: Annotated[
        str | None, Option(metavar="R", help="Rank them here; else at the least that they asked.")
    ] = None,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="For the figures.")
    ] = None,
    fail_if_worse: Annotated[
        bool,
        Option(
            "--fail-if-worse",
            help="Exit with 3 if the last run is worse than the first, overall or in one class, "
            "by more than chance.",
        ),
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Put finished runs side by side. Needs no service, and spends nothing."""
    lead = None if radius is None else parse_radius("radius", radius)
    if lead is not None and not 0 < lead < math.inf:
        raise ReaasError(f"--radius must be a positive number, not {radius}")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise ReaasError(f"--out must be a file that ends in .html, not {out}")
    for path, mark in ((out, b"<title>Comparison of "), (json_file, b'"groups": [')):
        # An earlier comparison cost nothing, and can be made again.
        if path and path.is_file() and mark not in path.read_bytes():
            refuse_to_replace(path, overwrite)
    from reaas.comparison.gate import worse_figures
    from reaas.comparison.groups import group_runs
    from reaas.comparison.runs import open_runs
    from reaas.report.page import write_page

    groups = group_runs(runs := open_runs(folders), lead)
    worse = worse_figures(groups, runs[0], runs[-1]) if fail_if_worse else None
    for path in filter(None, (out, json_file)):
        path.parent.mkdir(parents=True, exist_ok=True)
    if json_file:
        figures = {"groups": [group.figures() for group in groups]}
        listed = {"worse": None if worse is None else [asdict(fall) for fall in worse]}
        json_file.write_text(json.dumps(figures | listed, indent=2) + "\n")
    for group in groups:
        _print_group(group)
    if out:
        sections = [group.section() for group in groups]
        write_page(out, "comparison.html", sections=sections, runs=runs, worse=worse)
        print_table([("Report", out.resolve())])
    if worse:
        falls = (f"{fall.figure} from {fall.first:.1%} to {fall.last:.1%}" for fall in worse)
        fail_gate(f"{runs[-1].name} is worse than {runs[0].name}: {'; '.join(falls)}")
    if fail_if_worse:
        print(printable(f"{runs[-1].name} is not worse than {runs[0].name} by more than chance."))


def _print_group(group: "RunGroup") -> None:
    print(group.threat.axis)
    at = f"Certified at {radius_name(group.lead)}"
    rows: list[tuple[object, ...]] = [
        ("Run", "Encoder", "Trained on", "Accuracy", at, "Mean radius", "Queries")
    ]
    for run in group.runs:
        summary, certified = run.summary, group.certified(run)
        accuracy = None if summary.accuracy is None else f"{summary.accuracy:.1%}"
        proven = "not sought" if certified is None else f"{certified.value:.1%}"
        mean = floored_places(float(run.outcome.counted_radii.mean()))
        queries = summary.queries_spent and summary.queries_spent.total
        trained = f"{summary.data.train or ''} {summary.data.train_digest or '':.8}".strip() or None
        rows.append((run.name, summary.encoder, trained, accuracy, proven, mean, queries))
    print_table(rows)
    own = (f"{run.name}: {line}" for run in group.runs for line in run.summary.warnings or ())
    for line in (*group.obstacles, *own):
        print(printable(line))
    if group.best:
        print(printable(f"{group.best.name} certifies the most, by more than chance explains."))
    elif len(group.runs) > 1:
        print("Overall, none of these can be called the best.")
    print()
