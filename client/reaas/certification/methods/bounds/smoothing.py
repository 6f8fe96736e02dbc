"""Randomised smoothing (Cohen, Rosenfeld and Kolter, 2019) of a head, in feature space."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import beta, binom, norm
from torch import Tensor

from reaas.bounds import Graph, Linear
from reaas.bounds.rounding import Rounding
from reaas.certification.keyed import digest_of_values, keyed_generator

ABSTAIN = -1
SELECTION_SAMPLES = 100
_PILOT_SAMPLES = 4096
_NOISE_BLOCKS = {"cpu": 1024, "cuda": 2**17}
# Votes are cast in float32. One counts only if it wins by this share of the largest logit, far
# more than rounding could have given it.
_CLEAR_WIN = 1e-4


def smoothed_radii(wins: np.ndarray, samples: int, sigma: float, alpha: float) -> np.ndarray:
    """Sigma times the normal quantile of the one-sided Clopper-Pearson bound; 0 abstains."""
    lower = np.where(wins > 0, beta.ppf(alpha, np.maximum(wins, 1), samples - wins + 1), 0)
    return sigma * norm.ppf(np.maximum(lower, 0.5)) * (1 - 1e-9)


def certify_by_votes(
    votes: Callable[[int], Tensor], samples: int, sigma: float, alpha: float
) -> tuple[Tensor, Tensor]:
    """Pick each input's class by one set of draws, and count its votes by another."""
    chosen = votes(SELECTION_SAMPLES).argmax(dim=1)
    wins = votes(samples).gather(1, chosen[:, None])[:, 0]
    radii = torch.from_numpy(smoothed_radii(wins.numpy(), samples, sigma, alpha))
    return chosen.where(radii > 0, ABSTAIN), radii


@dataclass(frozen=True)
class Smoothed:
    """The class that a ReLU network most likely gives under Gaussian noise.

    Inputs share their draws, so the noise is drawn and taken through the first layer once for all
    of them. Each input still sees independent draws, so each guarantee holds; failures correlate.
    """

    graph: Graph
    sigma: float
    random: np.random.Generator

    def certify(self, features: Tensor, samples: int, alpha: float) -> tuple[Tensor, Tensor]:
        return certify_by_votes(partial(self._useful_votes, features), samples, self.sigma, alpha)

    def certify_keyed(
        self, features: Tensor, key: bytes, samples: int, alpha: float
    ) -> tuple[Tensor, Tensor]:
        """Each row has noise of its own, which follows from the key and the row alone."""
        found = []
        for row in features:
            random = keyed_generator(key, self.sigma, digest_of_values(row.numpy()))
            found.append(replace(self, random=random).certify(row[None], samples, alpha))
        winners, radii = zip(*found, strict=True)
        return torch.cat(winners), torch.cat(radii)

    def predict(self, features: Tensor, samples: int, alpha: float) -> Tensor:
        """Cohen's PREDICT: the leader, if a two-sided test tells it from the runner-up."""
        counts, classes = self.votes(features, samples).topk(2, dim=1)
        first, second = counts.numpy().T
        is_clear = 2 * binom.sf(first - 1, first + second, 0.5) <= alpha
        return classes[:, 0].where(torch.from_numpy(is_clear), ABSTAIN)

    def votes(self, features: Tensor, samples: int) -> Tensor:
        """How many of `samples` noisy copies of each row each class clearly wins."""
        device = features.device
        first, *rest = (layer for layer, _ in self.graph.nodes if isinstance(layer, Linear))
        first = first.to(device, torch.float64)
        *middle, last = (layer.to(device, torch.float32) for layer in rest)
        assert last.bias is not None
        starts = first.forward(features).float()
        counts = torch.zeros(len(features), len(last.weight), dtype=torch.long, device=device)
        block = _NOISE_BLOCKS[device.type]
        for done in range(0, samples, block):
            shape = (min(block, samples - done), features.shape[1])
            draws = torch.from_numpy(self.random.normal(0, self.sigma, shape))
            noise = first.linear(draws.to(device)).float()
            scratch = torch.empty_like(noise)
            for start, count in zip(starts, counts, strict=True):
                hidden = torch.add(noise, start, out=scratch).relu_()
                for layer in middle:
                    hidden = F.linear(hidden, layer.weight, layer.bias).relu_()
                count += clear_wins(torch.addmm(last.bias[:, None], last.weight, hidden.T))
        return counts.cpu()

    def _useful_votes(self, features: Tensor, samples: int) -> Tensor:
        """Stop counting for a row that is sure to abstain. A vote not counted can only cost radius.

        Sure is five standard deviations short of a majority.
        """
        pilot = min(samples, _PILOT_SAMPLES)
        counts = self.votes(features, pilot)
        hopeful = counts.amax(dim=1) >= (pilot - 5 * math.sqrt(pilot)) / 2
        if hopeful.any():
            counts[hopeful] += self.votes(features[hopeful], samples - pilot)
        return counts


@dataclass(frozen=True)
class ProvenSmoothed(Smoothed):
    """For a stranger's weights, which may be made so that float32 rounds the noise away.

    Votes are cast in float64, and one counts only if it wins by more than the proven error.
    """

    rounding: Rounding

    def votes(self, features: Tensor, samples: int) -> Tensor:
        counts = torch.zeros(len(features), *self.graph.shapes[-1], dtype=torch.long)
        block = _NOISE_BLOCKS["cpu"]
        for done in range(0, samples, block):
            shape = (min(block, samples - done), features.shape[1])
            noise = torch.from_numpy(self.random.normal(0, self.sigma, shape))
            for row, count in zip(features, counts, strict=True):
                winners = clear_winners(self.rounding, row + noise)
                count += torch.bincount(winners[winners != ABSTAIN], minlength=len(count))
        return counts


def clear_winners(rounding: Rounding, features: Tensor) -> Tensor:
    """Each row's class, if it wins by more than float64's proven error."""
    logits, errors = rounding.at(features)
    top, classes = logits.topk(2, dim=1)
    return classes[:, 0].where(top[:, 0] - top[:, 1] > 2 * errors, ABSTAIN)


def clear_wins(logits: Tensor) -> Tensor:
    """For logits of shape (classes, ..., draws), how often each class is alone near the top."""
    near_top = logits >= logits.amax(dim=0) - _CLEAR_WIN * logits.abs().amax(dim=0)
    return (near_top & (near_top.sum(dim=0) == 1)).sum(dim=-1)
