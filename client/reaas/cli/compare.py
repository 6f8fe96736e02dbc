"""`reaas compare`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reaas.certification.options import parse_radius
from reaas.cli.common import Overwrite
from reaas.cli.tables import print_table
from reaas.errors import ReaasError, refuse_to_replace
from reaas.report.radius_text import floored_places, radius_name

if TYPE_CHECKING:
    from reaas.comparison import RunGroup

_TITLE = b"<title>Comparison of "


def compare(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Each the --out of `certify` or `seaas`.")
    ],
    out: Annotated[Path, Option(metavar="FILE.html", help="For the page.")],
    radius: Annotated[
        str | None, Option(metavar="R", help="Rank them here; else at the least that they asked.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Put finished runs side by side. Needs no service, and spends nothing."""
    lead = None if radius is None else parse_radius("radius", radius)
    if lead is not None and not 0 < lead < math.inf:
        raise ReaasError(f"--radius must be a positive number, not {radius}")
    if out.suffix.lower() not in (".html", ".htm"):
        raise ReaasError(f"--out must be a file that ends in .html, not {out}")
    # An earlier comparison cost nothing, and can be made again.
    if out.is_file() and _TITLE not in out.read_bytes():
        refuse_to_replace(out, overwrite)
    from reaas.comparison import group_runs, open_runs, write_comparison

    groups = group_runs(open_runs(folders), lead)
    write_comparison(out, groups)
    for group in groups:
        _print_group(group)
    print_table([("Report", out.resolve())])


def _print_group(group: "RunGroup") -> None:
    print(group.threat.axis)
    at = f"Certified at {radius_name(group.lead)}"
    rows: list[tuple[object, ...]] = [("Run", "Encoder", "Accuracy", at, "Mean radius", "Queries")]
    for run in group.runs:
        summary, certified = run.summary, group.certified(run)
        accuracy = None if summary.accuracy is None else f"{summary.accuracy:.1%}"
        proven = "not sought" if certified is None else f"{certified.value:.1%}"
        mean = floored_places(float(run.outcome.counted_radii.mean()))
        rows.append(
            (run.name, summary.encoder, accuracy, proven, mean, summary.queries_spent.total)
        )
    print_table(rows)
    print()
