"""`reaas compare`: finished runs, read back from their folders and set side by side."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from reaas.certification.classes import class_rows, numbers_in_order
from reaas.certification.curves import falling_curves
from reaas.certification.outcome import RESULTS_FILE, SUMMARY_FILE, SUMMARY_VERSION, Outcome
from reaas.certification.threats import THREATS, Threat
from reaas.data import Dataset
from reaas.data.formats.csv_files import from_cell
from reaas.errors import ReaasError
from reaas.report.intervals import Share
from reaas.report.page import write_page
from reaas.report.radius_text import radius_name
from reaas.sdk.results import Results

_CHANCE = 0.05


class _Sources(BaseModel):
    test: str | None = None


class _Spent(BaseModel):
    total: int
    test: int | None = None


class RunSummary(BaseModel):
    """What is read of summary.json. The fields with defaults are absent from older files."""

    version: int
    count: int = Field(gt=0)
    accuracy: float | None
    certified_accuracy: dict[float, float] | None
    certified_share: dict[float, float] | None = None
    queries_spent: _Spent
    encoder: str
    certifier: str = "seaas"
    failure_probability: float
    modality: str = "image"
    threat: str | None = None
    radius: float | None = None
    stopped_at: float | None = None
    encoder_terms: str | None = None
    data: _Sources = _Sources()


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    summary: RunSummary
    outcome: Outcome

    @property
    def radii(self) -> list[float]:
        """Where its own report read the curve. summary.json names 36/255 as 0.141."""
        usual = self.outcome.threat.usual_radii(self.outcome.answers)
        exact = {float(radius_name(radius)): radius for radius in usual}
        named = self.summary.certified_accuracy or self.summary.certified_share or {}
        return [exact.get(radius, radius) for radius in named]

    def sought(self, radius: float) -> bool:
        """By noise, no proof is sought beyond the radius that was asked for."""
        return self.outcome.stopped_at is None or radius <= self.outcome.stopped_at


def open_runs(folders: Sequence[Path]) -> list[Run]:
    """Each is named by as few of its path's last parts as tell them all apart."""
    given = {folder.resolve(): folder for folder in folders}
    depth = 1
    while len({path.parts[-depth:] for path in given}) < len(given):
        depth += 1
    return [_open_run(folder, str(Path(*path.parts[-depth:]))) for path, folder in given.items()]


def _open_run(folder: Path, name: str) -> Run:
    summary = _read_summary(folder)
    try:
        outcome = _read_results(folder / RESULTS_FILE, summary)
    except (KeyError, TypeError, ValueError, csv.Error):
        outcome = None
    if outcome is None or not _agrees(outcome, summary):
        raise ReaasError(
            f"{folder / RESULTS_FILE} is not as the run wrote it: it was edited, cut short, "
            "or saved again by a spreadsheet"
        )
    return Run(name, summary, outcome)


def _read_summary(folder: Path) -> RunSummary:
    if not (path := folder / SUMMARY_FILE).is_file():
        raise ReaasError(f"{folder} has no {SUMMARY_FILE}; give the --out of a finished run")
    try:
        summary = RunSummary.model_validate_json(path.read_bytes())
    except ValidationError:
        raise ReaasError(f"{path} is damaged, or not from `reaas certify` or `seaas`") from None
    summary.threat = summary.threat or ("synonyms" if summary.modality == "text" else "l2")
    if summary.version > SUMMARY_VERSION or summary.threat not in THREATS:
        raise ReaasError(f"{path} is from a newer release; upgrade the client")
    return summary


def _read_results(path: Path, summary: RunSummary) -> Outcome:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, restval=""))
    answers = Results.blank([from_cell(row["id"]) for row in rows])
    answers.errors = {i: row["error"] for i, row in enumerate(rows) if row["error"]}
    for row, values in zip(rows, answers.values, strict=True):
        values |= {name: float(row[name]) for name in ("radius", "width", "height") if row[name]}
    labels = None if summary.accuracy is None else [from_cell(row["label"]) for row in rows]
    test = Dataset(
        answers.ids,
        labels,
        "text" if summary.modality == "text" else "image",
        read=lambda *_: iter(()),  # the folder does not hold the inputs
        name=summary.data.test,
    )
    predictions = [from_cell(row["prediction"]) or None for row in rows]
    threat, chance = THREATS[str(summary.threat)], summary.failure_probability
    return Outcome(threat, test, predictions, answers, chance, stopped_at=summary.stopped_at)


def _agrees(outcome: Outcome, summary: RunSummary) -> bool:
    if len(outcome.test) != summary.count:
        return False
    return summary.accuracy is None or abs(outcome.counted.mean() - summary.accuracy) < 1e-9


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
