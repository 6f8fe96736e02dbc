"""`reaas verify`: radii, and verdicts where an epsilon is given, for one encoder or several."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from reaas import schemas
from reaas.data import Dataset
from reaas.schemas.verifications import DEFAULT_NEGATIVES, TIMED_VERIFIERS
from reaas.sdk.session import Session
from reaas.sdk.verifications import Verification, submit_verification

COLUMNS = ["encoder", "id", "label", "radius", "radii", "attack_radii", "verdicts", "negative_ids"]
COLUMNS += ["prediction", "classifier_radius", "classifier_verdict", "note", "error"]
COLUMNS += ["width", "height"]
# With more pairs than this, the counterexamples' pixels would take gigabytes.
MOST_SHOWN_PAIRS = 2000


@dataclass(frozen=True)
class AuditOptions:
    epsilon: float | None = None
    verifier: str | None = None
    negatives: int | str | None = None
    seconds: float | None = None
    seed: int = 0
    attack: bool = True
    resize: int | None = None  # the side that the images were given; radii are in those pixels


@dataclass(frozen=True)
class Audit:
    """One encoder's results. `classes` are those of its linear classifier, if it has one."""

    encoder: schemas.Encoder
    dataset: Dataset
    radii: Verification
    verdicts: Verification | None
    classes: list[str] | None
    resize: int | None

    def pair_radii(self, name: str = "radii") -> np.ndarray:
        """Of every pair. An attack that found nothing counts as infinite."""
        found = [radius for values in self.radii.values for radius in values.get(name, ())]
        return np.array([np.inf if radius is None else radius for radius in found])

    @cached_property
    def figures(self) -> dict[str, Any]:
        answered = next(values for values in self.radii.values if values)
        attacked = self.pair_radii("attack_radii").clip(max=1)
        figures = {
            "encoder": self.encoder.name,
            "encoder_digest": self.encoder.digest,
            "count": len(self.dataset),
            "failed": len(self.errors),
            "resize": self.resize,
            "pairs": self.radii.summary["pairs"],
            "verifier": answered["verifier"],
            "failure_probability": answered["failure_probability"],
            "acr_cl": self.radii.summary["acr_cl"],
            "mean_attack_radius": float(attacked.mean()) if len(attacked) else None,
            "acr_le": self.radii.summary.get("acr_le"),
            "accuracy": None,
            "queries": self.radii.queries + (self.verdicts.queries if self.verdicts else 0),
        }
        if self.classes:
            right = [row["prediction"] == row["label"] for row in self.rows() if "radius" in row]
            figures["accuracy"] = float(np.mean(right))
        if self.verdicts:
            verifier = next(values for values in self.verdicts.values if values)["verifier"]
            figures |= self.verdicts.summary | {"verdict_verifier": verifier}
        return figures

    @property
    def errors(self) -> dict[int, str]:
        return (self.verdicts.errors if self.verdicts else {}) | self.radii.errors

    def rows(self) -> Iterator[dict[str, Any]]:
        errors = self.errors
        for position, values in enumerate(self.radii.values):
            row = {"encoder": self.encoder.name, "id": self.dataset.ids[position], **values}
            row |= self.verdicts.values[position] if self.verdicts else {}
            row["label"] = self.dataset.labels[position] if self.dataset.labels else None
            if self.classes and "prediction" in row:
                row["prediction"] = self.classes[row["prediction"]]
            yield row | {"error": errors.get(position)}

    def counterexamples(self) -> Iterator[dict[str, Any]]:
        for position, values in enumerate(self.verdicts.values if self.verdicts else ()):
            name = self.dataset.ids[position]
            for negative, found in zip(
                values.get("negative_ids", ()), values.get("counterexamples", ()), strict=True
            ):
                if found:
                    yield {"encoder": self.encoder.name, "id": name, "negative": negative, **found}


def audit_encoder(
    session: Session,
    dataset: Dataset,
    encoder: schemas.Encoder,
    train: Dataset | None,
    options: AuditOptions,
) -> Audit:
    head = None if train is None else _linear_head(session, train, encoder, options.seed)
    fields = vars(options) | {"classifier": head, "resize": None}

    def run(label: str, **changes: Any) -> Verification:
        job = submit_verification(session, dataset, encoder, fields | changes)
        return Verification.of(job, f"{label} on {encoder.name}")

    verdicts, verifier = None, options.verifier
    if options.epsilon is not None:
        negatives = 1 if isinstance(options.negatives, str) else options.negatives
        shown = len(dataset) * (negatives or DEFAULT_NEGATIVES) <= MOST_SHOWN_PAIRS
        if not shown:
            session.progress.say(f"Over {MOST_SHOWN_PAIRS:,} pairs: counterexamples are not saved")
        verdicts = run("Verdicts", counterexamples=shown, attack=None)
        # The time budget went on the epsilon that was asked for.
        verifier = "crown" if verifier in TIMED_VERIFIERS else verifier
    radii = run("Radii", epsilon=None, verifier=verifier)
    return Audit(encoder, dataset, radii, verdicts, head and head.classes, options.resize)


def _linear_head(session: Session, train: Dataset, encoder: schemas.Encoder, seed: int) -> Any:
    from reaas.certification.methods.bounds.training import train_head

    results = session.run(f"Features on {encoder.name}", "features", train, encoder)
    features, labels = results.require_features(), train.labels or []
    for line in results.failures():
        session.progress.say(f"Left out of training: {line}")
    kept = [position for position in range(len(train)) if position not in results.errors]
    tick = session.progress.stage("Training the classifier")
    kept_labels = [labels[position] for position in kept]
    return train_head(features[kept], kept_labels, head="linear", seed=seed, progress=tick)
