"""A linear head for noisy features, and how steadily it would vote on images that it never saw."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reaas.bounds import Graph, Linear
from reaas.certification.fitting import Task
from reaas.certification.ridge import class_weights
from reaas.certification.threads import one_thread
from reaas.progress import Counter

FOLDS = 4
# Weights of the penalty on a logit's variance over an image's draws. More gives steadier votes.
STEADINESS = (0.05, 0.3, 1.5)
_RIDGE = 0.5  # of the noise's mean variance, added in every direction
_STEPS = 60


@dataclass(frozen=True)
class Draws:
    """Features of noisy training images, and for each row the image and the level that it is of."""

    features: np.ndarray
    images: np.ndarray
    levels: np.ndarray

    @classmethod
    def joined(cls, parts: "list[Draws]") -> "Draws":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def groups(self) -> Tensor:
        """Rows share a number if they differ by their noise alone."""
        pairs = np.stack([self.images, self.levels])
        return torch.from_numpy(np.unique(pairs, axis=1, return_inverse=True)[1].reshape(-1))


class NoisyTask:
    """`targets` has the class number of every image."""

    @one_thread()
    def __init__(
        self, draws: Draws, targets: np.ndarray, steps: Counter = lambda done: None
    ) -> None:
        self._steps, self._done = steps, itertools.count()
        self._draws, self._groups = draws, draws.groups()
        self._task = task = Task.of(draws.features, targets[draws.images])
        self._classes = int(targets.max()) + 1
        residuals, freedom = _residuals(task.x, self._groups)
        # In this frame the penalty is plain weight decay, and the loss is well conditioned.
        noise = residuals.T @ residuals / freedom
        level = float(noise.diagonal().mean()) + 1e-3 / len(noise)
        variances, axes = torch.linalg.eigh(noise)
        self._frame = axes / (variances.clamp(min=0) + _RIDGE * level).sqrt()
        self._x = task.x @ self._frame
        # Every class counts the same, and every image in it, however many draws it has.
        by_class = class_weights(targets[np.unique(draws.images)], self._classes)
        weights = by_class[targets[draws.images]] / np.bincount(draws.images)[draws.images]
        self._weights = torch.from_numpy(weights).float()

    @one_thread()
    def head(self, steadiness: float) -> Graph:
        weight, bias = self._fit(torch.ones(len(self._x), dtype=torch.bool), steadiness)
        return self._task.graph(Linear((self._frame @ weight).T, bias))

    @one_thread()
    def margins(self, steadiness: float) -> dict[float, dict[int, float]]:
        """By level and image: the true class's lead over its nearest rival, in deviations of noise.

        Each comes from a head that did not see the image. A lead of z wins about Phi(z) of votes.
        """
        draws, y, logits = self._draws, self._task.y, torch.empty(len(self._x), self._classes)
        numbers = np.unique(draws.images, return_inverse=True)[1]
        for fold in range(FOLDS):
            held = torch.from_numpy(numbers % FOLDS == fold)
            weight, bias = self._fit(~held, steadiness)
            logits[held] = self._x[held] @ weight + bias
        means = logits - _residuals(logits, self._groups)[0]
        rivals = means.scatter(1, y[:, None], -torch.inf).argmax(dim=1, keepdim=True)
        leads = (logits.gather(1, y[:, None]) - logits.gather(1, rivals))[:, 0]
        found = {}
        for level in np.unique(draws.levels).tolist():
            rows = torch.from_numpy(draws.levels == level)
            scatter, freedom = _residuals(leads[rows, None], self._groups[rows])
            deviation = float(scatter.square().sum() / freedom) ** 0.5 + 1e-9
            lengths = (leads[rows] - scatter[:, 0]) / deviation
            found[level] = dict(zip(draws.images[rows].tolist(), lengths.tolist(), strict=True))
        return found

    def _fit(self, rows: Tensor, steadiness: float) -> tuple[Tensor, Tensor]:
        x, y, weights = self._x[rows], self._task.y[rows], self._weights[rows]
        weight = torch.zeros(x.shape[1], self._classes, requires_grad=True)
        bias = torch.zeros(self._classes, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [weight, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            self._steps(next(self._done))
            optimizer.zero_grad()
            each = F.cross_entropy(torch.addmm(bias, x, weight), y, reduction="none")
            total = each @ weights / weights.sum() + steadiness * weight.square().sum() / 2
            total.backward()
            return total.detach()

        optimizer.step(loss)
        return weight.detach(), bias.detach()


def _residuals(rows: Tensor, groups: Tensor) -> tuple[Tensor, int]:
    """Each row less its group's mean, and the degrees of freedom that are left."""
    counts = torch.bincount(groups)
    sums = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, groups, rows)
    freedom = len(rows) - int(counts.count_nonzero())
    return rows - sums[groups] / counts[groups, None], max(freedom, 1)
