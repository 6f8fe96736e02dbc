"""Every test input's prediction and radius, and the figures that follow from them."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reaas.certification.threats import Threat
from reaas.data import Dataset
from reaas.data.dataset import Modality, one_by_one
from reaas.errors import InputError
from reaas.report.intervals import Share
from reaas.report.radius_text import radius_name
from reaas.sdk.results import Results, write_csv

SUMMARY_FILE = "summary.json"
RESULTS_FILE = "results.csv"
SUMMARY_VERSION = 1
# Why an input has no label: it is unlike the training data, or nothing could be proven.
UNKNOWN, UNSURE = "unknown", "unsure"


@dataclass(frozen=True)
class Outcome:
    threat: Threat
    test: Dataset
    predictions: list[str | None]  # None where the input failed or the head abstained
    answers: Results  # each input's `radius` and other cells of results.csv, or its error
    failure_probability: float
    feature_radii: np.ndarray | None = None
    columns: Sequence[str] = ()  # the method's own, in results.csv
    hosted_columns: Sequence[str] = ()  # those that a hosted result also has, unsigned
    details: dict[str, Any] = field(default_factory=dict)  # for the method's sentences
    summary: dict[str, Any] = field(default_factory=dict)  # its fields of summary.json
    stopped_at: float | None = None  # the radius beyond which no proof was sought
    notes: list[str] = field(default_factory=list)  # warnings, printed and reported
    # By position, what a hosted prediction bills: queries, or things that a job buys only once.
    charge: Callable[[int], int | list[str]] = lambda position: 1
    plain_guesses: list[str | None] | None = None  # the plain head's own answers
    chances: np.ndarray | None = None  # inputs x classes, calibrated; NaN without a guess
    input_digests: Sequence[str] = ()  # each input's `input_sha256`, where they were taken

    @cached_property
    def radii(self) -> np.ndarray:
        return np.nan_to_num(self.answers.column("radius"))

    @cached_property
    def counted(self) -> np.ndarray:
        """Which inputs were answered rightly or, without labels, answered at all."""
        truth = self.test.labels or self.predictions
        pairs = zip(self.predictions, truth, strict=True)
        right = np.array([guess is not None and guess == label for guess, label in pairs])
        right[list(self.answers.errors)] = False
        return right

    @cached_property
    def abstained(self) -> np.ndarray:
        silent = np.array([guess is None for guess in self.predictions])
        silent[list(self.answers.errors)] = False
        return silent

    @cached_property
    def mistaken(self) -> np.ndarray:
        """Which inputs were given an answer, and a wrong one."""
        wrong = ~self.counted & ~self.abstained
        wrong[list(self.answers.errors)] = False
        return wrong

    @property
    def counted_radii(self) -> np.ndarray:
        return self.radii * self.counted

    def certified(self, radius: float) -> np.ndarray:
        return self.counted & self.threat.covers(self.radii, radius)

    def marks(
        self, radii: Sequence[float] | None = None, radius: float | None = None
    ) -> Sequence[float]:
        """Where to read the curve. The `radius` asked for comes first, and keeps its name."""
        within = self.stopped_at and [self.stopped_at, self.stopped_at / 2]
        marks = radii or within or self.threat.usual_radii(self.answers)
        if radius is None:
            return marks
        return [radius, *(mark for mark in marks if radius_name(mark) != radius_name(radius))]

    def attacked_shares(self) -> np.ndarray:
        """The certified radius over the attacked one, where an attack succeeded."""
        attacked = self.answers.column("attack_radius")
        return self.radii[attacked > 0] / attacked[attacked > 0]

    def figures(self, radii: Sequence[float]) -> dict[str, Any]:
        shares = {radius_name(radius): float(self.certified(radius).mean()) for radius in radii}
        mean_radius = float(self.counted_radii.mean())
        labelled = self.test.labels is not None
        figures = {
            "count": len(self.test),
            "accuracy": float(self.counted.mean()) if labelled else None,
            "accuracy_interval": Share.of(self.counted).interval if labelled else None,
            "acr": mean_radius if labelled else None,
            "certified_accuracy": shares if labelled else None,
            "failed": len(self.answers.errors),
            "abstained": int(self.abstained.sum()),
            "unknown": sum(values.get("declined") == UNKNOWN for values in self.answers.values),
            "plain_accuracy": self._share_right(self.plain_guesses),
            "calibration_error": self._calibration_error(),
        }
        if not labelled:
            figures |= {"mean_radius": mean_radius, "certified_share": shares}
        figures |= self.threat.figures(self.answers, self.counted_radii if labelled else None)
        if len(attacked := self.attacked_shares()):
            figures["median_share_of_attack_radius"] = float(np.median(attacked))
        return figures | {
            "threat": self.threat.name,
            "stopped_at": self.stopped_at and float(self.stopped_at),
            "failure_probability": self.failure_probability,
            "version": SUMMARY_VERSION,
        }

    def _share_right(self, guesses: list[str | None] | None) -> float | None:
        if guesses is None or self.test.labels is None:
            return None
        return float(np.mean(np.array(guesses) == np.array(self.test.labels, object)))

    def _calibration_error(self) -> float | None:
        """The mean gap between confidence and being right, over ten ranges of confidence."""
        rows = [row for row in self.rows() if row.get("confidence") and row["label"] is not None]
        if not rows:
            return None
        confidences = np.array([row["confidence"] for row in rows])
        gaps = confidences - [row["guess"] == row["label"] for row in rows]
        ranges = np.minimum(10 * confidences, 9).astype(int)
        return float(np.abs(np.bincount(ranges, gaps)).sum() / len(rows))

    def save(self, out: Path) -> None:
        columns = ["id", "label", "prediction"]
        if self.feature_radii is not None:
            columns.append("feature_radius")
        columns += ["radius", "radius_linf", "width", "height", "error"]
        columns += [*self.threat.columns, *self.columns, "guess", "confidence", "declined"]
        write_csv(out / RESULTS_FILE, [*columns, "input_sha256"], self.rows())

    def rows(self) -> Iterator[dict[str, Any]]:
        for i, values in enumerate(self.answers.values):
            error = self.answers.errors.get(i)
            row = {"id": self.test.ids[i], "error": error, **values}
            row["label"] = None if self.test.labels is None else self.test.labels[i]
            row["input_sha256"] = self.input_digests[i] if self.input_digests else None
            if error is None:
                row = self.threat.blank_cells() | row | {"prediction": self.predictions[i]}
                row["radius"] = (int if self.threat.whole else float)(self.radii[i])
                row.setdefault("guess", self.predictions[i])
                row.setdefault("declined", UNSURE if self.predictions[i] is None else None)
                if self.feature_radii is not None:
                    row["feature_radius"] = float(self.feature_radii[i])
            yield row


def save_summary(out: Path, summary: dict[str, Any]) -> None:
    (out / SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")


def without_inputs(ids: list[str], labels: list[str] | None, modality: Modality) -> Dataset:
    """The test set of an outcome that is read back from a folder."""
    return Dataset(ids, labels, modality, one_by_one(lambda _: InputError("it is not at hand")))
