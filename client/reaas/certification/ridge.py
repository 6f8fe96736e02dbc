"""A ridge regression from features to classes, and its scores for each row left out."""

from dataclasses import dataclass

import numpy as np

# Penalties, as multiples of the mean eigenvalue of the weighted features' scatter.
_PENALTIES = (0.003, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MOST_WEIGHT = 10  # so that a mistyped label does not outweigh a whole class
_BLOCK = 4096


@dataclass(frozen=True)
class Ridge:
    weight: np.ndarray  # classes x features
    bias: np.ndarray
    left_out: np.ndarray  # rows x classes: each row's scores from a fit without it


def class_weights(targets: np.ndarray, classes: int) -> np.ndarray:
    """For each class, what one of its rows weighs if all classes are to count alike."""
    counts = np.bincount(targets, minlength=classes)
    even = len(targets) / np.count_nonzero(counts)
    return np.minimum(even / np.maximum(counts, 1), _MOST_WEIGHT)


def fit_ridge(features: np.ndarray, targets: np.ndarray, classes: int) -> Ridge:
    """Classes count alike. The penalty is the one under which left-out rows err least.

    With H the matrix that maps targets to fitted scores, row i's left-out residual is its fitted
    one over 1 - H[i, i].
    """
    weights = class_weights(targets, classes)[targets]
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    mean = (shares.astype(features.dtype) @ features).astype(np.float64)
    wanted = np.eye(classes, dtype=np.float32)[targets]
    base = shares @ wanted
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(features), _BLOCK)]

    def rows(block: slice) -> np.ndarray:
        return (features[block] - mean) * roots[block]

    if len(features) < features.shape[1]:  # the smaller of the two Gram matrices has the same axes
        centred = rows(slice(None))
        variances, mixes = np.linalg.eigh(centred @ centred.T)
        kept = variances > 1e-10 * variances[-1]
        variances, axes = variances[kept], centred.T @ (mixes[:, kept] / np.sqrt(variances[kept]))
    else:
        variances, axes = np.linalg.eigh(sum(rows(block).T @ rows(block) for block in blocks))
    turned = np.concatenate([(rows(block) @ axes).astype(np.float32) for block in blocks])
    pull = turned.T @ ((wanted - base) * roots).astype(np.float32)
    scale = variances.sum() / min(features.shape) + 1e-30

    def fitted(penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
        shrinking = (1 / (variances.clip(min=0) + penalty * scale)).astype(np.float32)
        slopes = shrinking[:, None] * pull
        leverages = np.einsum("ra,ra,a->r", turned, turned, shrinking) + shares
        residuals = wanted - base - turned @ slopes / roots
        residuals /= np.maximum(1 - leverages, 1e-6)[:, None]
        return float(shares @ np.square(residuals).sum(axis=1)), slopes, wanted - residuals

    _, slopes, left_out = min(map(fitted, _PENALTIES), key=lambda trial: trial[0])
    weight = (axes @ slopes).T
    return Ridge(weight, base - weight @ mean, left_out)
