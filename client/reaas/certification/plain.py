"""The plain head: an ordinary classifier beside the certified one, on the same encoder.

It proves nothing. It gives the guess and its confidence, shows what the guarantee costs, and knows
inputs that are unlike the training data. All that it can do to a label is withhold it.
"""

import warnings
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from reaas.certification.ridge import Ridge

PREFIX = "plain."  # of its tensors in a head's file
MOST_UNKNOWN = 0.5
_MOST_CENTRES, _ROWS_A_CENTRE, _MOST_ROWS_A_CLASS = 6, 15, 1000
_FOLDS = 4
_MOST_CALIBRATED = 5000  # rows


@dataclass(frozen=True)
class PlainHead:
    weight: np.ndarray  # classes x features; the softmax of the scores is calibrated
    bias: np.ndarray
    centres: np.ndarray  # unit vectors, a few for each class; none if nothing is declined
    cut: np.ndarray  # one number: an input is unknown if no centre has this cosine with it

    @classmethod
    def fit(cls, ridge: Ridge, features: np.ndarray, targets: np.ndarray, unknown: float) -> Self:
        """`unknown` is the share of inputs like these that may be taken for unknown."""
        sharpness, offsets = _calibration(ridge.left_out, targets)
        centres, cut = np.zeros((0, features.shape[1])), -1.0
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
        return _likeness(_directions(features), self.centres) < self.cut[0]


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
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    return features / np.maximum(lengths, np.float32(1e-30))


def _likeness(directions: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (directions @ centres.T).max(axis=1)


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
    folds = np.zeros(len(targets), int)
    for target in np.unique(targets):
        members = np.flatnonzero(targets == target)
        if len(members) > 1:
            folds[members] = 1 + np.arange(len(members)) * _FOLDS // len(members)
    likenesses = [
        _likeness(directions[folds == fold], _centres(directions[rest], targets[rest]))
        for fold in np.unique(folds[folds > 0])
        for rest in [folds != fold]
    ]
    held_out = np.sort(np.concatenate([[], *likenesses]))
    if rank := int(share * (len(held_out) + 1)):
        return float(held_out[rank - 1])
    if len(held_out) < 2:
        return -1.0
    # Too few rows to show so rare a value.
    return min(held_out[0], held_out.mean() + NormalDist().inv_cdf(share) * held_out.std(ddof=1))
