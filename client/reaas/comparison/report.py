"""The page of `reaas compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reaas.certification.classes import class_rows, numbers_in_order
from reaas.certification.curves import falling_curves
from reaas.comparison.groups import RunGroup
from reaas.report.intervals import Share
from reaas.report.page import write_page


def write_comparison(path: Path, groups: Sequence[RunGroup]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_page(path, "comparison.html", sections=[_section(group) for group in groups])


def _section(group: RunGroup) -> dict[str, Any]:
    rows = [
        {
            "run": run,
            "number": number,
            "right": Share.of(run.outcome.counted),
            "acr": float(run.outcome.counted_radii.mean()),
            "classes": {it.name: it for it in class_rows(run.outcome, [group.lead])},
        }
        for number, run in enumerate(group.runs)
    ]
    names = {name for run in group.runs for name in run.outcome.test.labels or ()}
    curves = falling_curves([run.outcome for run in group.runs], group.radii)
    curves["lines"] = [
        [point for point in line if run.sought(point[0])]
        for run, line in zip(group.runs, curves["lines"], strict=True)
    ]
    return {
        "group": group,
        "rows": rows,
        "classes": sorted(names, key=numbers_in_order),
        "curves": curves,
    }
