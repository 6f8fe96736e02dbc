"""`crown`: the paper's Algorithm 1, with a search that interpolates."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from models.image.f2iperturb.moves import is_sampled, measure_or_estimate, neuron_moves
from models.image.f2iperturb.queries import Certified, Queries
from reaas.bounds.crown import Crown, L2Ball
from reaas.bounds.norms import lengths
from reaas.bounds.search import PRECISION, largest_accepted

# A rough trial bounds about this many features, and scales the result.
_SAMPLE = 24
# A float32 trial takes a neuron to keep its sign if it is this many of its rough moves from 0.
_SAFE_MOVES = 1.5
# A rough load above the first is surely above 1. One in float32 may fall again as the radius grows
# and lower slopes flip, but not from the second.
_HOPELESS, _PAST_RETURN = 2.0, 1.5
# Up to this load at a rival's radius, `crown`'s own search might still end beyond it.
_TIE = 1.02
# The paper's range of radii, and how far we widen it.
_TOP, _LARGEST_TOP = 10.0, 1e6
# Leaves room for the share that is taken off every answer.
_NUDGED_UP = 1 + 1e-8


def crown_radii(queries: Queries) -> Certified:
    size = queries.encoder.search_block_size
    return Certified(queries.by_blocks(size, lambda block: _Trials(block).search()))


@np.errstate(all="ignore")
def at_least_crown(queries: Queries, radii: np.ndarray) -> np.ndarray:
    """These proven radii, or more where `crown` or the paper's own search gives more."""
    size, radii = queries.encoder.search_block_size, np.nan_to_num(radii, posinf=0)
    return queries.by_blocks(size, lambda block, own: _Trials(block).at_least(own), radii)


def bisect(accepts: Callable[[float], bool]) -> float:
    """The paper's own search."""
    low, high = 0.0, _TOP
    while True:
        top = high
        while high - low > PRECISION:
            middle = (low + high) / 2
            low, high = (middle, high) if accepts(middle) else (low, middle)
        if high < top or top >= _LARGEST_TOP:
            return low
        high = top * 10


def crown_distances(queries: Queries, radii: np.ndarray) -> np.ndarray:
    """CROWN's bound, in float64, on how far the features move within these radii."""
    return _distances(_relax(queries, radii, torch.float64)) + queries.growth * radii


class _RoughCrown(Crown):
    """Takes a neuron to move as far one way as the other, and as far as others of its channel."""

    def ends(self, value: int, known_move: Tensor | float) -> tuple[Tensor, Tensor]:
        centre, measure = self.values[value], partial(self.rise, value)
        inward = torch.where(centre > 0, -1, 1).to(centre.dtype)
        move = measure_or_estimate(self.graph, value, inward, self.region.centres, measure)
        return centre - move, centre + move


class _Trials:
    """The bound over its budget, for one block of images: roughly, in float32, or exactly."""

    def __init__(self, queries: Queries) -> None:
        self.queries, self.budgets = queries, queries.search_budgets
        # Where the loads so far are past return, since they grow at least in proportion.
        self.ceilings = np.full(len(queries), np.inf)
        lowered, like = queries.encoder.lowered(torch.float32), queries.centres.float()
        # By ReLU whose input is sampled: its moves in the last rough trial, per unit of radius.
        self.seen = {
            relu: like.new_full((len(queries), *lowered.graph.shapes[relu]), torch.inf)
            for relu in lowered.origins
            if is_sampled(lowered.graph, lowered.graph.nodes[relu - 1].inputs[0], like)
        }

    def search(self, wanted: np.ndarray | bool = True) -> np.ndarray:
        guesses = np.where(wanted, self.queries.guesses, 0)
        return largest_accepted(self.load, guesses, self.rough if self.seen else None)

    def at_least(self, proven: np.ndarray) -> np.ndarray:
        """One or two trials at the proven radius mostly show that `crown` cannot win."""
        hopeful, loads = self.budgets > 0, np.full(len(proven), np.inf)
        if self.seen:
            rough = self.rough(np.arange(len(proven)), proven)
            hopeful &= ~((rough > _HOPELESS) & (rough < np.inf))
        if len(which := np.flatnonzero(hopeful)):
            loads[which] = self.load(which, proven[which], exact=False)
        # A load that has overflowed in float32 shows nothing.
        proven = np.maximum(proven, self.search(hopeful & ~((loads > _TIE) & (loads < np.inf))))
        return np.maximum(proven, self.bisected(proven, hopeful))

    def bisected(self, proven: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Where the paper's search ends beyond the proven radius, that end; else 0.

        We follow it as if all its trials out there failed, run those together, and follow it again
        if one passed.
        """
        passed: dict[tuple[int, float], bool] = {}
        asked: list[tuple[int, float]] = []

        def accepts(image: int, radius: float) -> bool:
            if proven[image] < radius < self.ceilings[image] and (image, radius) not in passed:
                asked.append((image, radius))
            return radius <= proven[image] or passed.get((image, radius), False)

        ends = np.zeros(len(proven))
        while True:
            for image in np.flatnonzero(wanted).tolist():
                ends[image] = bisect(partial(accepts, image)) * _NUDGED_UP
            if not asked:
                break
            which, radii = map(np.array, zip(*asked, strict=True))
            passed.update(zip(asked, self.load(which, radii, exact=False) < 1, strict=True))
            asked.clear()
        confirmed = np.zeros(len(proven), bool)
        if len(which := np.flatnonzero(ends > proven)):
            confirmed[which] = self.load(which, ends[which], exact=True) < 1
        return ends * confirmed

    def rough(self, which: np.ndarray, radii: np.ndarray) -> np.ndarray:
        crown = _relax(self.queries.select(which), radii, torch.float32, _RoughCrown)
        for relu, seen in self.seen.items():
            lower, upper = crown.ranges[crown.graph.nodes[relu - 1].inputs[0]]
            seen[which] = (upper - lower) / upper.new_tensor(2 * radii).view(-1, 1, 1, 1)
        sample = torch.zeros_like(crown.values[-1][:1])
        sample[:, :: max(1, sample.numel() // _SAMPLE)] = 1
        return _distances(crown, sample) / float(sample.mean().sqrt()) / self.budgets[which]

    def load(self, which: np.ndarray, radii: np.ndarray, exact: bool) -> np.ndarray:
        chosen = self.queries.select(which)
        if exact:
            loads = crown_distances(chosen, radii) / self.budgets[which]
        else:
            reach = chosen.centres.new_tensor(_SAFE_MOVES * radii).float().view(-1, 1, 1, 1)
            assumed = {relu: seen[which] * reach for relu, seen in self.seen.items()}
            loads = _distances(_relax(chosen, radii, torch.float32, assumed=assumed))
            loads = loads / self.budgets[which]
        rising = (loads > 1 / _PAST_RETURN) & (loads < np.inf)
        limits = radii[rising] * np.maximum(_PAST_RETURN / loads[rising], 1)
        np.minimum.at(self.ceilings, which[rising], limits)
        return loads


def _distances(crown: Crown, features: Tensor | None = None) -> np.ndarray:
    return lengths(crown.changes(crown.graph.output, features).abs().amax(dim=0)).cpu().numpy()


def _relax(
    queries: Queries,
    radii: np.ndarray,
    dtype: torch.dtype,
    kind: type[Crown] = Crown,
    assumed: dict[int, Tensor] | None = None,
) -> Crown:
    centres = queries.centres.to(dtype)
    ball = L2Ball(centres, centres.new_tensor(radii), queries.front.roots)
    known = neuron_moves(queries.encoder, ball.radii * queries.front.norm)
    known |= {relu: torch.fmin(known[relu], moves) for relu, moves in (assumed or {}).items()}
    return kind(queries.encoder.lowered(dtype).graph, ball, queries.checkpoint, known)
