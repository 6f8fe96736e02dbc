"""Short texts in many classes pay for certificates with accuracy. This measures how much."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reaas.certification.methods.edits.corpus import Corpus, is_short
from reaas.certification.outcome import Outcome

USUAL_TRADEOFF = 0.05
TRADEOFFS = (0.005, 0.0125, 0.025, USUAL_TRADEOFF)
MOST_LOSS = 0.03  # of accuracy, unless the user asks for more
_HELD_OUT_EVERY = 5
_LEAST_HELD_OUT = 20


def held_out_for_trade(corpus: Corpus, labels: Sequence[str], radius: int, seed: int) -> list[int]:
    """A fifth of each class; none where the trade is slight, or too few texts could show it."""
    if len(set(labels)) < 3 or not is_short(corpus, radius):
        return []
    seen, held_out = Counter[str](), []
    for position in np.random.default_rng(seed).permutation(np.flatnonzero(corpus.lengths)):
        seen[labels[position]] += 1
        if seen[labels[position]] % _HELD_OUT_EVERY == 0:
            held_out.append(int(position))
    return sorted(held_out) if len(held_out) >= _LEAST_HELD_OUT else []


def affordable_tradeoff(right: Mapping[float, np.ndarray]) -> float:
    """The largest whose loss against the most accurate, plus a standard error, is affordable.

    `right` says, for each tradeoff, which held-out texts were answered rightly.
    """
    best = max(right, key=lambda tradeoff: (right[tradeoff].sum(), tradeoff))

    def loss(tradeoff: float) -> float:
        lost = right[best].astype(int) - right[tradeoff]
        return (lost.sum() + np.count_nonzero(lost) ** 0.5) / len(lost)

    return max(tradeoff for tradeoff in right if loss(tradeoff) <= MOST_LOSS)


def trade_figures(
    outcomes: Mapping[float, Outcome], radius: int, taken: float, asked_by: str | None
) -> dict[str, Any]:
    """The `trade` of summary.json. `asked_by` is the flag that settled it, if one did."""
    rows = [
        {
            "tradeoff": tradeoff,
            "accuracy": float(outcome.counted.mean()),
            "certified_accuracy": {
                str(edits): float(outcome.certified(edits).mean()) for edits in sorted({1, radius})
            },
        }
        for tradeoff, outcome in outcomes.items()
    ]
    held_out = len(outcomes[taken].test)
    return {"held_out": held_out, "taken": taken, "asked_by": asked_by, "rows": rows}
