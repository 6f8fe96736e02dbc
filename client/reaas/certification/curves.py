"""Certified accuracy against radius, for one run or for several of one threat."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reaas.certification.outcome import Outcome
from reaas.report.charts import ReportChart, number_axis, share_axis

_STEPS = 400


def falling_curves(outcomes: Sequence[Outcome], radii: Sequence[float]) -> dict[str, Any]:
    threat, is_labelled = outcomes[0].threat, outcomes[0].test.labels is not None
    largest = max(*(float(np.quantile(run.counted_radii, 0.99)) for run in outcomes), *radii, 0)
    across = number_axis(threat.axis, largest, whole=threat.whole)
    steps = np.linspace(0, across.top, _STEPS + 1)
    steps = np.unique(np.ceil(steps)) if threat.whole else steps
    return {
        "chart": ReportChart(
            across, share_axis("Right and certified" if is_labelled else "Certified")
        ),
        "lines": [
            [(x, float(run.certified(x).mean())) for x in steps.tolist()] for run in outcomes
        ],
    }
