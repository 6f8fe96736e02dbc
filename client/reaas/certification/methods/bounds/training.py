"""`train_head`: the table of heads, and the choice between accuracy and radius."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from reaas.bounds import Graph
from reaas.certification.fitting import Fit, Task
from reaas.certification.methods.bounds import check_pair, margins, mlp
from reaas.certification.methods.bounds.head import FeatureHead, checked_features
from reaas.certification.threads import one_thread
from reaas.data.dataset import label_text
from reaas.errors import DataError, ReaasError
from reaas.progress import Tick
from reaas.sdk.results import origin_of

# Temperatures, or sigmas, as shares of the features' spread.
TRADEOFFS = (0.0125, 0.025, 0.05, 0.1)
# A given radius may lie further out.
WIDER_TRADEOFFS = (*TRADEOFFS, 0.2, 0.4)
# A tradeoff's worth is accuracy x mean radius ** this: 10% more radius for 1.9% less accuracy.
RADIUS_EXPONENT = 0.2
HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 5000
LEAST_HELD_OUT = 10
TRIAL_STEPS = 150
TRIAL_SAMPLES = 200  # of smoothing
# For each feature radius, the chance that it gives the input the radius that the user needs.
Reach = Callable[[np.ndarray], np.ndarray]


class Pair(NamedTuple):
    fit: Callable[[Fit, float | None], Graph]
    steps: Callable[[Task], int]
    # What `tradeoff` sets, if anything.
    setting: str | None


PAIRS = {
    ("lipschitz", "margin"): Pair(margins.fit_lipschitz, margins.steps, "temperature"),
    ("linear", "margin"): Pair(margins.fit_linear, margins.steps, "temperature"),
    ("mlp", "crown"): Pair(mlp.fit_mlp, mlp.steps, None),
    ("mlp", "smoothing"): Pair(mlp.fit_mlp, mlp.steps, "sigma"),
}


@one_thread()
def train_head(
    features: ArrayLike,
    labels: Sequence[object] | np.ndarray,
    *,
    head: str = "lipschitz",
    certifier: str | None = None,
    tradeoff: float | None = None,
    seed: int = 0,
    progress: Tick | None = None,
    reach: Reach | None = None,
) -> FeatureHead:
    """Train a classifier whose answers can be certified. Labels become strings.

    A larger `tradeoff` gives up accuracy for radius. Left alone, it is chosen by short trials on
    held-out training data, and the head is then trained on all of it. With `reach`, the trials
    are judged by their certified accuracy at one radius.
    """
    certifier = check_pair(head, certifier)
    pair = PAIRS[head, certifier]
    if tradeoff is not None and pair.setting is None:
        raise ReaasError(f"the {head} head with {certifier} has no tradeoff to set")
    if tradeoff is not None and not 0 < tradeoff < math.inf:
        raise ReaasError(f"the tradeoff must be above 0, not {tradeoff}")
    rows = checked_features(features)
    classes, targets = _numbered(labels, len(rows))
    task = Task.of(rows, targets)
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(rows), generator=generator)
    held = order[: min(int(HELD_OUT_SHARE * len(rows)), MOST_HELD_OUT)]
    choosing = tradeoff is None and pair.setting is not None
    offered = WIDER_TRADEOFFS if reach else TRADEOFFS
    candidates = offered if choosing and len(held) >= LEAST_HELD_OUT else ()
    steps = pair.steps(task)
    trial_steps = min(steps, TRIAL_STEPS)
    done = count(1)

    def tick() -> None:
        if progress:
            progress(next(done), steps + trial_steps * len(candidates))

    def fitted(part: Task, share: float | None, steps: int) -> FeatureHead:
        with torch.enable_grad():
            graph = pair.fit(Fit(part, steps, torch.Generator().manual_seed(seed), tick), share)
        settings: dict[str, float] = {"steps": steps}
        if pair.setting and share:
            settings |= {"tradeoff": share, pair.setting: share * task.spread}
        digest = origin_of(features)
        return FeatureHead(head, certifier, classes, graph, settings, encoder_digest=digest)

    validation: dict[str, float] = {}
    if candidates:
        kept, truth = task.select(order[len(held) :]), np.array(classes)[targets[held]]
        heads = (fitted(kept, share, trial_steps) for share in candidates)
        trials = [_validated(tried, rows[held], truth, seed, reach) for tried in heads]
        worths = [trial.get("certified_accuracy", 0.0) for trial in trials]
        if max(worths) == 0:  # no radius was asked for, or it is out of reach
            worths = [_worth(trial) for trial in trials[: len(TRADEOFFS)]]
        tradeoff, validation = best_tradeoff(worths), trials[int(np.argmax(worths))]
    elif choosing:
        tradeoff = TRADEOFFS[len(TRADEOFFS) // 2]
    return replace(fitted(task, tradeoff, steps), validation=validation)


def best_tradeoff(worths: Sequence[float]) -> float:
    """The top of the parabola through the best tradeoff and its neighbours, each a doubling."""
    best = int(np.argmax(worths))
    if best in (0, len(worths) - 1):
        return WIDER_TRADEOFFS[best]
    before, top, after = worths[best - 1 : best + 2]
    return WIDER_TRADEOFFS[best] * 2 ** ((after - before) / (2 * (2 * top - before - after)))


def _numbered(labels: Sequence[object] | np.ndarray, rows: int) -> tuple[list[str], np.ndarray]:
    values = labels.reshape(-1).tolist() if hasattr(labels, "reshape") else labels
    if len(values) != rows:
        raise DataError(f"there are {len(values):,} labels for {rows:,} rows of features")
    classes, targets = np.unique([label_text(value) for value in values], return_inverse=True)
    if len(classes) < 2:
        raise DataError("a head needs training inputs of at least two classes")
    return classes.tolist(), targets


def _validated(
    head: FeatureHead, rows: np.ndarray, truth: np.ndarray, seed: int, reach: Reach | None
) -> dict[str, float]:
    found = head.certify(rows, samples=TRIAL_SAMPLES, seed=seed)
    right = np.array(found.predictions) == truth
    return {
        "count": len(rows),
        "accuracy": float(right.mean()),
        "mean_feature_radius": float((found.feature_radii * right).mean()),
    } | (
        {"certified_accuracy": float((reach(found.feature_radii) * right).mean())} if reach else {}
    )


def _worth(validation: dict[str, float]) -> float:
    return validation["accuracy"] * validation["mean_feature_radius"] ** RADIUS_EXPONENT
