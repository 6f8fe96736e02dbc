"""A finished run, read back from the folder that `certify` or `seaas` wrote."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from reaas.certification.outcome import RESULTS_FILE, SUMMARY_FILE, SUMMARY_VERSION, Outcome
from reaas.certification.threats import THREATS
from reaas.data import Dataset
from reaas.data.formats.csv_files import from_cell
from reaas.errors import ReaasError
from reaas.report.radius_text import radius_name
from reaas.sdk.results import Results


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
