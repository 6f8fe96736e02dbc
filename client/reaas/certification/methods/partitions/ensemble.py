"""All the voters as one head: a linear layer with an output for each voter and class."""

from collections import Counter
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from reaas.bounds import Graph, Linear
from reaas.certification.head import Head
from reaas.certification.methods.partitions.dealing import Deck
from reaas.certification.methods.partitions.election import elect
from reaas.certification.methods.partitions.ridge import VARIATION, fit_voter
from reaas.certification.threads import one_thread
from reaas.errors import DataError, ReaasError
from reaas.progress import Tick

# Chosen on other data, once and for all. Texts are the noisier.
PENALTIES = {"image": 0.2, "text": 4.0}
_ROUNDING = 1e-9  # of a score, as a share of its bias
_SCORES_AT_ONCE = 2**21


class Ensemble(Head):
    """Its graph takes features of length 1. Its tensors are the voters' `centres` and `drift`."""

    def checked(self) -> Self:
        """For one that comes from a file."""
        voters, radius = self.settings.get("partitions"), self.settings.get("radius")
        if not (type(voters) is int and type(radius) is int and len(self.graph.nodes) == 1):
            raise ReaasError("the saved head is damaged: it has no partitions")
        self.check_outputs(voters)
        shapes = {name: tuple(tensor.shape) for name, tensor in self.tensors.items()}
        if shapes != {
            "centres": (voters, *self.graph.input_shape),
            "drift": (voters, len(self.classes)),
        }:
            raise ReaasError("the saved head is damaged: its partitions do not match its weights")
        return self

    def decide(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's leading class and its radius, as `elect` gives them."""
        step = max(1, _SCORES_AT_ONCE // self.graph.sizes[-1])
        blocks = (features[start : start + step] for start in range(0, len(features), step))
        leaders, radii = zip(*(elect(*self.scores(block)) for block in blocks), strict=True)
        return np.concatenate(leaders), np.concatenate(radii)

    def scores(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores and their slack, each as inputs x voters x classes."""
        rows, drift = _unit_rows(features), self.tensors["drift"].double()
        scores = self.graph.forward(rows).reshape(len(rows), *drift.shape)
        distances = torch.cdist(rows, self.tensors["centres"].double()) + 3 * VARIATION
        slack = distances[..., None] * drift + self._own_slack.reshape(drift.shape)
        return scores.numpy(), slack.numpy()

    @cached_property
    def _own_slack(self) -> Tensor:
        """The input moves, the centre moves, and the weights were rounded to float32."""
        layer = self.graph.nodes[0].layer.tensors()
        return 3 * VARIATION * layer["weight"].norm(dim=1) + _ROUNDING * layer["bias"].abs()


@one_thread()
def train_ensemble(
    deck: Deck,
    features: np.ndarray,
    partitions: int,
    radius: int,
    modality: str,
    progress: Tick = lambda done, total: None,
) -> Ensemble:
    """`features` are in the order of the data set. No voter sees anything of another's rows."""
    counts = Counter(deck.labels)
    if len(classes := sorted(counts)) < 2:
        raise DataError("the training inputs that could be read are not of two classes or more")
    numbers = {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers[name] for name in deck.labels])
    weights = torch.zeros(partitions, len(classes), features.shape[1], dtype=torch.float32)
    biases, drift = (torch.zeros(weights.shape[:2], dtype=torch.float64) for _ in range(2))
    centres = torch.zeros(partitions, features.shape[1], dtype=torch.float32)
    for number, hand in enumerate(deck.hands(partitions)):
        if len(hand):
            met, own_labels = labels[hand].unique(return_inverse=True)
            rows = _unit_rows(features[deck.positions[hand]])
            voter = fit_voter(rows, own_labels, PENALTIES[modality])
            weights[number, met], centres[number] = voter.weights.float(), voter.centre
            biases[number, met] = voter.prior - weights[number, met].double() @ voter.centre
            drift[number, met] = voter.drift
        progress(number + 1, partitions)
    layer = Linear(weights.flatten(0, 1).double(), biases.flatten())
    return Ensemble(
        "ridge votes",
        "partitions",
        classes,
        Graph.chain(features.shape[1:], [layer]),
        {"radius": radius, "partitions": partitions, "smallest_class": min(counts.values())},
        tensors={"centres": centres, "drift": drift},
    )


def _unit_rows(features: np.ndarray) -> Tensor:
    rows = torch.tensor(features, dtype=torch.float64)
    return normalize(rows, eps=torch.finfo(rows.dtype).tiny)
