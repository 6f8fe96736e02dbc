"""A finished run, read back from its folder. Its figures come from its rows or certificates."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from reaas.certification.digests import data_digest
from reaas.certification.evidence import checked_report, signed_outcome, signed_report
from reaas.certification.outcome import (
    RESULTS_FILE,
    SUMMARY_FILE,
    SUMMARY_VERSION,
    Outcome,
    without_inputs,
)
from reaas.certification.threats import THREATS
from reaas.data.formats.csv_files import from_cell
from reaas.errors import ReaasError
from reaas.report.radius_text import radius_name
from reaas.sdk.checking import check_folder
from reaas.sdk.predictions import CERTIFICATES_FILE, KEYS_FILE
from reaas.sdk.results import Results
from reaas.sdk.signatures import PublicKeys

_ROUNDING = 1e-9


class _Sources(BaseModel):
    train: str | None = None
    test: str | None = None
    train_digest: str | None = None
    test_digest: str | None = None


class _Spent(BaseModel):
    total: int
    test: int | None = None


class RunSummary(BaseModel):
    """What is read of summary.json. The fields with defaults are absent from some files."""

    version: int
    count: int = Field(gt=0)
    accuracy: float | None
    acr: float | None
    certified_accuracy: dict[float, float] | None
    certified_share: dict[float, float] | None = None
    queries_spent: _Spent | None = None
    encoder: str
    certifier: str = "seaas"
    failure_probability: float
    modality: str = "image"
    threat: str | None = None
    radius: float | None = None
    stopped_at: float | None = None
    encoder_terms: str | None = None
    data: _Sources = _Sources()
    training_count: int = 0
    training_failed: int = 0
    head_settings: dict[str, Any] = {}
    classifier_digest: str | None = None
    hosted_as: str | None = None
    warnings: list[str] | None = None

    @property
    def shares(self) -> dict[float, float]:
        return self.certified_accuracy or self.certified_share or {}


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    summary: RunSummary
    outcome: Outcome
    is_signed: bool = False

    @property
    def radii(self) -> list[float]:
        """Where its own report read the curve. summary.json names 36/255 as 0.141."""
        known = [*self.outcome.threat.usual_radii(self.outcome.answers), self.summary.radius or 0]
        exact = {float(radius_name(radius)): radius for radius in known}
        return [exact.get(radius, radius) for radius in self.summary.shares]

    @property
    def classes(self) -> set[str]:
        return set(self.outcome.test.labels or ())

    @cached_property
    def order(self) -> list[int]:
        """Its rows, less copies, in an order that every run on the same test data shares."""
        digests, labels = self.outcome.input_digests, self.outcome.test.labels
        rows = {(digest, labels and labels[row]): row for row, digest in enumerate(digests)}
        return [rows[key] for key in sorted(rows)]

    def sought(self, radius: float) -> bool:
        """By noise, no proof is sought beyond the radius that was asked for."""
        return self.outcome.stopped_at is None or radius <= self.outcome.stopped_at


def have_same_inputs(runs: Sequence[Run]) -> bool | None:
    """With the same labels, in any order. None if an older run, which has no digest, may differ."""
    digests = {run.summary.data.test_digest for run in runs}
    if None not in digests or len(runs) == 1:
        return len(digests) == 1
    return False if len(digests) > 2 or len({run.summary.count for run in runs}) > 1 else None


def open_runs(folders: Sequence[Path]) -> list[Run]:
    """Each is named by as few of its path's last parts as tell them all apart."""
    given = {folder.resolve(): folder for folder in folders}
    depth = 1
    while len({path.parts[-depth:] for path in given}) < len(given):
        depth += 1
    return [_open_run(folder, str(Path(*path.parts[-depth:]))) for path, folder in given.items()]


def _open_run(folder: Path, name: str) -> Run:
    if (folder / CERTIFICATES_FILE).exists() and not _was_certified_over(folder):
        return _open_signed(folder, name)
    summary = _read_summary(folder)
    try:
        outcome = _read_results(folder / RESULTS_FILE, summary)
    except (KeyError, TypeError, ValueError, csv.Error):
        outcome = None
    if outcome is None or not _agrees(outcome, summary):
        raise ReaasError(
            f"{folder / RESULTS_FILE} does not give the figures of {SUMMARY_FILE}: one was edited, "
            "cut short, or saved again by a spreadsheet"
        )
    return Run(name, summary, outcome)


def _was_certified_over(folder: Path) -> bool:
    with (folder / RESULTS_FILE).open("rb") as file:
        return b"prediction" in file.readline()


def _open_signed(folder: Path, name: str) -> Run:
    """The folder's own keys show that it is whole, though not who signed it."""
    found = check_folder(folder, PublicKeys.read(folder / KEYS_FILE))
    rows = [*found.claims.values()]
    for fault in found.faults or checked_report(folder, rows, with_page=False)[1]:
        raise ReaasError(f"{folder} does not pass `reaas check`, for {fault}")
    summary = RunSummary.model_validate(signed_report(rows).summary)
    return Run(name, summary, signed_outcome(rows), is_signed=True)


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
    return Outcome(
        THREATS[str(summary.threat)],
        without_inputs(answers.ids, labels, "text" if summary.modality == "text" else "image"),
        [from_cell(row["prediction"]) or None for row in rows],
        answers,
        summary.failure_probability,
        stopped_at=summary.stopped_at,
        input_digests=[row["input_sha256"] for row in rows] if summary.data.test_digest else (),
    )


def _agrees(outcome: Outcome, summary: RunSummary) -> bool:
    if len(outcome.test) != summary.count:
        return False
    digest = summary.data.test_digest
    if digest and digest != data_digest(outcome.input_digests, outcome.test.labels):
        return False
    means = (summary.accuracy, outcome.counted), (summary.acr, outcome.counted_radii)
    if any(mean is not None and not abs(rows.mean() - mean) < _ROUNDING for mean, rows in means):
        return False
    # A radius's name may have lost all but three figures.
    slack = 0 if outcome.threat.whole else 0.01
    return all(
        outcome.certified(radius * (1 + slack)).mean() - _ROUNDING
        <= share
        <= outcome.certified(radius * (1 - slack)).mean() + _ROUNDING
        for radius, share in summary.shares.items()
    )
