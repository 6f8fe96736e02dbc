"""The plain head: an ordinary classifier beside the certified one, on the same encoder.

It proves nothing. It gives the guess and its confidence, shows what the guarantee costs, and knows
inputs that are unlike the training data. All that it can do to a label is withhold it.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from reaas.certification.ridge import Ridge

MOST_UNKNOWN = 0.5
_MOST_CENTRES, _ROWS_A_CENTRE, _MOST_ROWS_A_CLASS = 6, 15, 1000
_FOLDS = 4
_NEAREST, _FURTHEST = 1e-4, 2.0  # of two unit vectors; less is rounding
_MOST_CALIBRATED = 5000  # rows


@dataclass(frozen=True)
class PlainHead:
    weight: np.ndarray  # classes x features; the softmax of the scores is calibrated
    bias: np.ndarray
    centres: np.ndarray  # unit vectors, a few for each class; none if nothing is declined
    cut: np.ndarray  # one number: an input is unknown if its direction is further from every centre

    @classmethod
    def fit(cls, ridge: Ridge, features: np.ndarray, targets: np.ndarray, unknown: float) -> Self:
        """`unknown` is the share of inputs like these that may be taken for unknown."""
        sharpness, offsets = _calibration(ridge.left_out, targets)
        centres, cut = np.zeros((0, features.shape[1])), _FURTHEST
        if unknown:
            directions = _directions(features)
            centres, cut = _centres(directions, targets), _cut(directions, targets, unknown)
        parts = sharpness * ridge.weight, sharpness * ridge.bias + offsets, centres, [cut]
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def fits(self, classes: int, dimension: int) -> bool:
        shapes = self.weight.shape, self.bias.shape, self.centres.shape[1:], self.cut.shape
        is_small = len(self.centres) <= _MOST_CENTRES * classes
        return is_small and shapes == ((classes, dimension), (classes,), (dimension,), (1,))

    def logits(self, features: np.ndarray) -> np.ndarray:
        """A row of NaN, as for an input that failed, gives one."""
        return features.astype(np.float64) @ self.weight.T + self.bias

    def strangers(self, features: np.ndarray) -> np.ndarray:
        if not len(self.centres):
            return np.zeros(len(features), bool)
        return _distances(_directions(features), _directions(self.centres)) > self.cut[0]


def chances(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _calibration(left_out: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """The factor on the scores, and each class's offset, that make left-out rows likeliest."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    classes, step = left_out.shape[1], 1 + len(targets) // _MOST_CALIBRATED
    commonness = np.log(np.bincount(targets, minlength=classes) + 1)
    # One row in all is taken to be wrong, so that a few flawless rows do not give certainty.
    doubt = 1 / (len(targets) + 2)
    truth = np.eye(classes)[targets[::step]] * (1 - doubt) + doubt / classes

    def loss(factors: np.ndarray) -> float:
        logits = factors[0] * left_out[::step] + factors[1] * commonness
        return -float((truth * log_softmax(logits, axis=1)).sum(axis=1).mean())

    sharpness, trust = minimize(loss, [5.0, 0.5], bounds=[(0.01, 200), (0, 1)]).x
    return sharpness, trust * commonness


def _directions(features: np.ndarray) -> np.ndarray:
    rows = features.astype(np.float64)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _distances(directions: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """From each to the nearest centre."""
    return np.sqrt(np.maximum(2 - 2 * (directions @ centres.T).max(axis=1), _NEAREST**2))


def _centres(directions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Means of groups of rows, so that the head does not hold the rows themselves."""
    from scipy.cluster.vq import kmeans2

    found = []
    for target in np.unique(targets):
        rows = directions[targets == target]
        rows = rows[:: 1 + len(rows) // _MOST_ROWS_A_CLASS]
        count = min(max(1, len(rows) // _ROWS_A_CENTRE), _MOST_CENTRES)
        with warnings.catch_warnings(action="ignore"):  # a group may end up empty
            centres, groups = kmeans2(rows, rows[:: len(rows) // count][:count], minit="matrix")
        found.append(centres[np.unique(groups)])
    return _directions(np.concatenate(found))


def _cut(directions: np.ndarray, targets: np.ndarray, share: float) -> float:
    """Judged on held-out rows. Neighbours share a fold, as shots of one thing often are."""
    from scipy.special import stdtrit

    folds = np.zeros(len(targets), int)
    for target in np.unique(targets):
        members = np.flatnonzero(targets == target)
        if len(members) > 1:
            folds[members] = 1 + np.arange(len(members)) * _FOLDS // len(members)
    distances = [np.zeros(0)]
    for fold in np.unique(folds[folds > 0]):
        centres = _centres(directions[folds != fold], targets[folds != fold])
        distances.append(_distances(directions[folds == fold], centres))
    held_out = np.sort(np.concatenate(distances))
    if rank := int(share * (len(held_out) + 1)):
        return float(held_out[-rank]) + _NEAREST
    if len(held_out) < 2:
        return _FURTHEST
    # Too few rows to show so rare a distance, so it is foreseen from their spread.
    logs = np.log(held_out)
    reach = stdtrit(len(logs) - 1, 1 - share) * logs.std(ddof=1) * (1 + 1 / len(logs)) ** 0.5
    return min(max(held_out[-1], np.exp(logs.mean() + reach)) + _NEAREST, _FURTHEST)
