"""The part of summary.json that follows from the rows, for `certify` and `predict` alike."""

from collections.abc import Sequence
from typing import Any

from reaas.certification.classes import class_figures
from reaas.certification.outcome import Outcome
from reaas.certification.requirements import Requirement


def summarise(
    outcome: Outcome,
    radius: float | None,
    radii: Sequence[float] | None = None,
    requirements: Sequence[Requirement] = (),
) -> dict[str, Any]:
    """`radius` and `radii` are those that were asked for, if any."""
    marks = outcome.marks(radii, radius)
    lead = radius or outcome.stopped_at or min(filter(None, marks), default=0)
    figures = outcome.figures(marks) | class_figures(outcome, lead)
    labelled = outcome.test.labels is not None
    figures |= {
        "radius": radius and float(radius),
        "certified": float(outcome.certified(lead).mean()) if labelled else None,
        "certified_at": float(lead),
        "modality": outcome.test.modality,
    }
    return figures | {"requirements": [own.judge(figures) for own in requirements]}
