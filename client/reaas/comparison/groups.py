"""Which runs can be set against one another, and what the comparison shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from reaas.certification.classes import class_figures, class_rows, numbers_in_order
from reaas.certification.curves import falling_curves
from reaas.certification.threats import Threat
from reaas.comparison.runs import Run, have_same_inputs
from reaas.errors import ReaasError
from reaas.report.intervals import Share

CHANCE = 0.05


@dataclass(frozen=True)
class RunGroup:
    """Runs against one threat, that share classes or all have no labels."""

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

    @cached_property
    def obstacles(self) -> list[str]:
        """Why the figures do not show which run is the best."""
        return [*self._obstacles(f"{self.runs[0].outcome.test.modality}s")]

    def _obstacles(self, inputs: str) -> Iterator[str]:
        if (are_same := have_same_inputs(self.runs)) is None:
            yield f"An older run has no digest of its test {inputs}, so they may differ."
        elif not are_same:
            yield f"These runs were not tested on the same {inputs} with the same labels."
        if self.threat.name == "l2" and len({*filter(None, map(_median_pixels, self.runs))}) > 1:
            yield "The images differ in size. One radius is a weaker promise on a larger image."
        tokenisers = {run.summary.head_settings.get("tokeniser") for run in self.runs}
        if len(tokenisers - {None}) > 1:
            yield "These runs have different tokenisers: they do not count the same as one word."

    @cached_property
    def best(self) -> Run | None:
        """The one that leads by more than chance explains: McNemar's exact test on the next."""
        from scipy.stats import binomtest

        if self.obstacles or len(self.ranked) < 2:
            return None
        best, second = (run.outcome.certified(self.lead)[run.order] for run in self.ranked[:2])
        wins, losses = int((best & ~second).sum()), int((second & ~best).sum())
        # The best was picked by its result, so every pair of runs could have been the one tested.
        pairs = len(self.ranked) * (len(self.ranked) - 1) / 2
        is_clear = wins > losses and binomtest(wins, wins + losses).pvalue < CHANCE / pairs
        return self.ranked[0] if is_clear else None

    def figures(self) -> dict[str, Any]:
        """For `--json`."""
        return {
            "threat": self.threat.name,
            "radius": self.lead,
            "same_inputs": have_same_inputs(self.runs),
            "warnings": self.obstacles,
            "best": self.best and self.best.name,
            "runs": [self._figures_of(run) for run in self.runs],
        }

    def _figures_of(self, run: Run) -> dict[str, Any]:
        stated = {"encoder", "certifier", "classifier_digest", "hosted_as", "data", "warnings"}
        share = self.certified(run)
        return {
            "name": run.name,
            "signed": run.is_signed,
            "certified": share and share.value,
            **run.outcome.figures([radius for radius in self.radii if run.sought(radius)]),
            **(class_figures(run.outcome, self.lead) if share else {}),
            **run.summary.model_dump(include=stated),
        }

    def section(self) -> dict[str, Any]:
        """For the page."""
        rows = [
            {
                "run": run,
                "number": number,
                "right": Share.of(run.outcome.counted),
                "acr": float(run.outcome.counted_radii.mean()),
                "classes": {row.name: row for row in class_rows(run.outcome, [self.lead])},
            }
            for number, run in enumerate(self.runs)
        ]
        names = sorted({name for run in self.runs for name in run.classes}, key=numbers_in_order)
        curves = falling_curves([run.outcome for run in self.runs], self.radii)
        curves["lines"] = [
            [point for point in line if run.sought(point[0])]
            for run, line in zip(self.runs, curves["lines"], strict=True)
        ]
        return {"group": self, "rows": rows, "classes": names, "curves": curves}


def group_runs(runs: Sequence[Run], radius: float | None) -> list[RunGroup]:
    groups: list[list[Run]] = []
    for run in runs:
        try:
            run.outcome.threat.check_radius(radius)
        except ReaasError as error:
            raise ReaasError(f"for {run.name}, {error}") from None
        if alike := next((group for group in groups if _are_related(group[0], run)), None):
            alike.append(run)
        else:
            groups.append([run])
    return [RunGroup(alike, radius or _common_radius(alike)) for alike in groups]


def _are_related(one: Run, other: Run) -> bool:
    kinds = {(run.outcome.threat.name, run.outcome.test.modality) for run in (one, other)}
    return len(kinds) == 1 and (one.classes == other.classes or bool(one.classes & other.classes))


def _common_radius(runs: Sequence[Run]) -> float:
    """The least that any run was asked for, as all have sought that far; else the first read."""
    asked = [*filter(None, (run.summary.radius or run.summary.stopped_at for run in runs))]
    return min(asked or filter(None, runs[0].radii), default=0)


def _median_pixels(run: Run) -> float:
    pixels = run.outcome.answers.column("width") * run.outcome.answers.column("height")
    return float(np.median(pixels[pixels > 0])) if (pixels > 0).any() else 0
