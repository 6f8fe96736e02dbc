"""One voter: a ridge regression on its own rows, and how far rounding in them can move it.

A row's features differ a little with its batch, and a poisoned row changes the batches of others.
So a voter whose rows nobody touched is not quite the same voter in another run.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from reaas.certification.head import FEATURE_VARIATION

# For features of length 1. The excess is for scaling them to that, and for float64's own rounding.
VARIATION = 1.001 * FEATURE_VARIATION
_LEAST_PENALTY = 1e-3


@dataclass(frozen=True)
class Voter:
    """Its score for a class is `weights @ (features - centre) + prior`."""

    weights: Tensor  # classes x features
    centre: Tensor
    prior: float
    drift: Tensor  # for each class, the most that its weights differ in another run, in L2


def fit_voter(rows: Tensor, labels: Tensor, penalty: float) -> Voter:
    """`rows` have length 1, and `labels` number their classes without a gap. All weigh alike."""
    targets = torch.nn.functional.one_hot(labels).double()
    count, classes = targets.shape
    importance = (count / classes / targets.sum(dim=0))[labels, None]
    centre = (importance * rows).mean(dim=0)
    # With these, the fit is an unweighted one through the origin.
    roots = importance.sqrt()
    spread, wanted = roots * (rows - centre), roots * (targets - 1 / classes)
    variances = spread.square().mean(dim=0)
    # Half of a feature's penalty follows its own variance, which has the effect of scaling it.
    of_own, of_all = penalty * len(variances) / 2, penalty / 2
    penalties = of_own * variances + of_all * variances.sum() + _LEAST_PENALTY
    weights = _solve(spread, wanted, penalties)

    # In another run, with rows X + E, penalties P + D and normal matrix A, the weights differ by
    # A^-1 (E'r - Dw - (X + E)'Ew), for this run's weights w and residuals r. The deviations of the
    # features, taken as one vector, move by no more than a row does.
    lengths, deviations = weights.norm(dim=0), variances.sqrt()
    by_residuals = (roots * (wanted - spread @ weights)).abs().sum(dim=0)
    by_penalties = of_own * ((2 * deviations[:, None] + VARIATION) * weights).abs().amax(dim=0)
    by_penalties += of_all * (2 * deviations.norm() + VARIATION) * lengths
    least = _LEAST_PENALTY + of_own * (deviations.min() - VARIATION).clamp(min=0) ** 2
    least += of_all * (deviations.norm() - VARIATION).clamp(min=0) ** 2
    by_rows = math.sqrt(count) * lengths / (2 * least.sqrt())
    drift = VARIATION * ((by_residuals + by_penalties) / least + by_rows)
    return Voter(weights.T, centre, 1 / classes, drift)


def _solve(rows: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
    """By whichever system is smaller, so that the time grows only in step with many rows."""
    if len(rows) > rows.shape[1]:
        return torch.linalg.solve(rows.T @ rows + penalties.diag(), rows.T @ targets)
    scaled = rows.T / penalties[:, None]
    return scaled @ torch.linalg.solve(rows @ scaled + torch.eye(len(rows)), targets)
