"""Which runs can be set against one another, which of them is ahead, and their page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reaas.certification.classes import class_rows, numbers_in_order
from reaas.certification.curves import falling_curves
from reaas.certification.threats import Threat
from reaas.comparison.runs import Run
from reaas.errors import ReaasError
from reaas.report.intervals import Share
from reaas.report.page import write_page

_CHANCE = 0.05


@dataclass(frozen=True)
class RunGroup:
    """Runs whose radii mean the same, and that all have labels or all have none."""

    runs: list[Run]
    lead: float  # the radius at which they are ranked

    @property
    def threat(self) -> Threat:
        return self.runs[0].outcome.threat

    @property
    def is_labelled(self) -> bool:
        return self.runs[0].outcome.test.labels is not None

    @property
    def radii(self) -> list[float]:
        return sorted({self.lead, *(radius for run in self.runs for radius in run.radii)})

    def certified(self, run: Run, radius: float | None = None) -> Share | None:
        radius = self.lead if radius is None else radius
        return Share.of(run.outcome.certified(radius)) if run.sought(radius) else None

    @cached_property
    def ranked(self) -> list[Run]:
        """Best first, without those that sought no proof so far out."""
        sought = [run for run in self.runs if run.sought(self.lead)]
        return sorted(sought, key=lambda run: -run.outcome.certified(self.lead).mean())

    @property
    def has_same_inputs(self) -> bool:
        """As far as their ids and labels tell."""
        first, *others = (run.outcome.test for run in self.runs)
        return all((test.ids, test.labels) == (first.ids, first.labels) for test in others)

    @property
    def has_same_sizes(self) -> bool:
        """An L2 radius grows with the size of the image."""
        return len({_median_pixels(run) for run in self.runs}) == 1

    def lead_is_clear(self) -> bool:
        """McNemar's exact test of the best against the next, on the inputs where they differ."""
        from scipy.stats import binomtest

        best, second = (run.outcome.certified(self.lead) for run in self.ranked[:2])
        wins, losses = int((best & ~second).sum()), int((second & ~best).sum())
        # The best was picked by its result, so every pair of runs could have been the one tested.
        pairs = len(self.ranked) * (len(self.ranked) - 1) / 2
        return wins > losses and binomtest(wins, wins + losses).pvalue < _CHANCE / pairs


def group_runs(runs: Sequence[Run], radius: float | None) -> list[RunGroup]:
    groups = defaultdict(list)
    for run in runs:
        try:
            run.outcome.threat.check_radius(radius)
        except ReaasError as error:
            raise ReaasError(f"for {run.name}, {error}") from None
        groups[run.outcome.threat.name, run.outcome.test.labels is None].append(run)
    return [RunGroup(alike, radius or _common_radius(alike)) for alike in groups.values()]


def _common_radius(runs: Sequence[Run]) -> float:
    """The least that any run was asked for, as all have sought that far; else the first read."""
    asked = [*filter(None, (run.summary.radius or run.summary.stopped_at for run in runs))]
    return min(asked or filter(None, runs[0].radii), default=0)


def _median_pixels(run: Run) -> float:
    pixels = run.outcome.answers.column("width") * run.outcome.answers.column("height")
    return float(np.median(pixels[pixels > 0])) if (pixels > 0).any() else 0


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
            "classes": {row.name: row for row in class_rows(run.outcome, [group.lead])},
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
