"""The deterministic certifiers. Each gives every row's class number and its feature radius."""

import torch
from torch import Tensor

from reaas import bounds
from reaas.bounds import Linear
from reaas.bounds.norms import lengths
from reaas.certification.head import Head

_SHRINK = 1 - 1e-9
# An L2 error in the logits changes the gap between two of them by at most this many times itself.
_TWO_LOGITS = 2**0.5


class MarginCertifier:
    """The least (logit gap) / (distance between the two rows x the hidden layers' constant).

    It is exact for a linear head. The constant is proven from the weights, orthogonal or not.
    """

    def __init__(self, head: Head) -> None:
        last = head.graph.nodes[-1].layer
        assert isinstance(last, Linear)
        self._rounding = head.rounding
        # The shortcut through a matrix product cancels, and can put close rows too close.
        distances = torch.stack([lengths(last.weight - row) for row in last.weight])
        self._slopes = head.constants[-2] * distances + _TWO_LOGITS * self._rounding.growth

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, errors = self._rounding.at(features)
        top, winners = logits.max(dim=1)
        gaps = top[:, None] - logits - _TWO_LOGITS * errors[:, None]
        radii = gaps.clamp(min=0) / self._slopes[winners]
        return winners, radii.scatter(1, winners[:, None], torch.inf).amin(dim=1) * _SHRINK


class CrownCertifier:
    """The largest L2 ball over which CROWN keeps the winner ahead of every other class."""

    def __init__(self, head: Head) -> None:
        self._graph, self._rounding = head.graph, head.rounding

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self._graph.forward(features)
        winners, classes = logits.argmax(dim=1), torch.eye(logits.shape[1], dtype=torch.float64)
        leads = classes[winners][:, None] - classes
        return winners, bounds.margin_radii(self._graph, features, leads, self._rounding)
