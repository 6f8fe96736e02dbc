"""The deterministic certifiers. Each gives every row's class number and its feature radius."""

import torch
from torch import Tensor

from reaas import bounds
from reaas.bounds import Graph, Linear

_SHRINK = 1 - 1e-9


class MarginCertifier:
    """The least (logit gap) / (distance between the two rows x the hidden layers' constant).

    It is exact for a linear head. The constant is proven from the weights, orthogonal or not.
    """

    def __init__(self, graph: Graph) -> None:
        last = graph.nodes[-1].layer
        assert isinstance(last, Linear)
        constant = Graph(graph.input_shape, graph.nodes[:-1]).lipschitz_constants()[-1]
        # The shortcut through a matrix product cancels, and can put close rows too close.
        exact = "donot_use_mm_for_euclid_dist"
        self._slopes = constant * torch.cdist(last.weight, last.weight, compute_mode=exact)
        self._graph = graph

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self._graph.forward(features)
        top, winners = logits.max(dim=1)
        radii = (top[:, None] - logits) / self._slopes[winners]
        return winners, radii.scatter(1, winners[:, None], torch.inf).amin(dim=1) * _SHRINK


class CrownCertifier:
    """The largest L2 ball over which CROWN keeps the winner ahead of every other class."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self._graph.forward(features)
        winners, classes = logits.argmax(dim=1), torch.eye(logits.shape[1], dtype=torch.float64)
        leads = classes[winners][:, None] - classes
        return winners, bounds.margin_radii(self._graph, features, leads)
