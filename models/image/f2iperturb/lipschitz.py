"""Radii from Lipschitz constants.

`lipschitz` divides the feature radius by the constant that was proven at registration. `local` runs
the small-gain test on the slopes that ReLUs can take near each image.
"""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from models.image.f2iperturb.queries import LARGEST, Certified, Queries, after_rounding
from models.image.f2iperturb.slopes import Slopes, local_slopes
from models.image.f2iperturb.small_gain import FAILURE_PROBABILITY, Multipliers, SmallGain, shaped
from models.image.f2iperturb.tuning import RANK, Tuner
from reaas.bounds.backward import block_values

_ROUNDS, _EXACT_ROUNDS = 10, 3
_STEPS, _FINAL_STEPS, _GLOBAL_STEPS = 6, 18, 60
# A trial radius within this log-ratio of what it earned is near enough to extrapolate from.
_NEAR = 0.1
# And this near with exact slopes, another round would gain too little.
_NEAR_ENOUGH = 0.06
_LONGEST_STEP = 3.0
# What the last, longer tuning tends to add.
_LAST_GAIN = 0.005

_ByImage = TypeVar("_ByImage", Tensor, Slopes)


def lipschitz_radii(queries: Queries) -> Certified:
    encoder, front = queries.encoder, queries.front
    budgets = after_rounding(queries.feature_radii, *encoder.largest_length_and_error(front))
    # Only where that blanket allowance costs a noticeable share do we need the features.
    costly = budgets < 0.999 * queries.feature_radii
    if costly.any():
        budgets[costly] = queries.select(costly).budgets
    with np.errstate(all="ignore"):
        radii = budgets / (encoder.proof.constant * front.norm + queries.growth)
    return Certified(radii, encoder.proof.failure_probability)


def local_radii(queries: Queries) -> Certified:
    """Never less than `lipschitz`, which costs nothing."""

    def improved(block: Queries, radii: np.ndarray) -> np.ndarray:
        if (possible := block.search_budgets > 0).any():
            starts = np.fmax(radii, block.guesses)[possible]
            radii[possible] = np.fmax(radii[possible], _radii(block.select(possible), starts))
        return radii

    floor = lipschitz_radii(queries)
    radii = queries.by_blocks(_block_size(queries.encoder), improved, floor.radii)
    return Certified(radii, floor.failure_probability + FAILURE_PROBABILITY)


def global_constant(encoder: ImageEncoder) -> float:
    """The same test with every slope in [0, 1]: a Lipschitz constant of the whole graph."""

    def test(dtype: torch.dtype) -> SmallGain:
        graph = encoder.lowered(dtype).graph
        half = torch.full((1,), 0.5, dtype=dtype, device=encoder.device)
        halves = {value: half.expand(1, *graph.shapes[value]) for value in relus}
        slopes = {value: Slopes(middle, middle) for value, middle in halves.items()}
        return SmallGain(graph, slopes, half)

    relus = encoder.lowered(torch.float64).origins
    multipliers = Tuner(encoder).tune(test(torch.float32), _GLOBAL_STEPS)
    (gain,) = test(torch.float64).proven_gains(multipliers).features.tolist()
    return 1 / gain if gain > 0 else math.inf


def _radii(queries: Queries, starts: np.ndarray) -> np.ndarray:
    """Look for the radius that earns itself, then prove it once."""
    tuner, budgets = Tuner(queries.encoder, len(queries)), queries.search_budgets
    searches, proven = list(map(_Search, starts, budgets)), np.zeros(len(queries))

    def steer(which: np.ndarray, slopes: dict[int, Slopes]) -> None:
        g = tuner.tune(_test(queries.select(which), slopes, torch.float32), _STEPS, which).g
        for i, gain in zip(which, g.flatten().tolist(), strict=True):
            searches[i].record(gain)

    def trials(which: np.ndarray) -> np.ndarray:
        return np.exp([searches[i].trial for i in which])

    for _ in range(_ROUNDS):
        if len(which := np.flatnonzero([not search.done for search in searches])):
            promised = tuner.promise(which)
            steer(which, _slopes(queries.select(which), trials(which), torch.float32, promised))
    which = np.arange(len(queries))
    for search in searches:
        search.forget()
        search.trial += _LAST_GAIN / search.slope
    for rounds_left in reversed(range(_EXACT_ROUNDS)):
        chosen, radii, promised = queries.select(which), trials(which), tuner.promise(which)
        slopes = _slopes(chosen, radii, torch.float64, promised)
        tuned = tuner.tune(_test(chosen, slopes, torch.float32), _FINAL_STEPS, which, promised)
        earned = tuned.g.flatten().cpu().numpy() * budgets[which]
        lost = np.abs(np.log(earned / radii)) + 1 - _kept_shares(tuned, promised)
        ready = (lost < _NEAR_ENOUGH) | (not rounds_left)
        if ready.any():
            kept = Multipliers(_rows(tuned.t, ready), tuned.g[ready])
            found = chosen.select(ready), radii[ready], _rows(slopes, ready), _rows(promised, ready)
            proven[which[ready]] = proven_radii(*found, kept)
        if not len(which := which[~ready]):
            break
        steer(which, _rows(slopes, ~ready))
    return proven


def proven_radii(
    queries: Queries,
    radii: np.ndarray,
    slopes: dict[int, Slopes],
    promised: dict[int, Tensor],
    tuned: Multipliers,
) -> np.ndarray:
    """From the float64 slopes for these radii and this promise, whatever the tuner did."""
    gains = _test(queries, slopes, torch.float64).proven_gains(tuned)
    with np.errstate(divide="ignore", over="ignore"):
        earned = queries.search_budgets / (1 / gains.features + queries.growth)
    # The slopes hold only within their radius, and only as far as the promise is kept.
    return np.minimum(radii * gains.layers * _kept_shares(tuned, promised), earned)


def _kept_shares(tuned: Multipliers, promised: dict[int, Tensor]) -> np.ndarray:
    """The least share of its promised value that any t has, or 1."""
    shares = [torch.ones_like(tuned.g).double()]
    shares += [t.double() / promised[at] for at, t in tuned.t.items()]
    return torch.cat(shares, dim=2).amin(dim=(1, 2)).cpu().numpy()


class _Search:
    """One image's secant search, in logarithms."""

    def __init__(self, start: float, budget: float) -> None:
        self.trial = math.log(np.clip(1.15 * np.nan_to_num(start), 1e-12, LARGEST))
        self.budget, self.slope, self.done = budget, 1.3, False
        self.forget()

    def forget(self) -> None:
        """Estimated slopes may have misled it."""
        self.low, self.high = -math.inf, math.log(LARGEST)
        self.slope = min(self.slope, 2)
        self.last: tuple[float, float] | None = None

    def record(self, gain: float) -> None:
        here, spare = self.trial, math.log(gain) + math.log(self.budget) - self.trial
        # The first trial has no promise to lean on, so it earns too little to end a search.
        if self.last:
            if here != self.last[0]:
                self.slope = float(np.clip((self.last[1] - spare) / (here - self.last[0]), 1, 20))
            self.low, self.high = (here, self.high) if spare > 0 else (self.low, here)
            self.done = abs(spare) < _NEAR or self.high - self.low < _NEAR / 10
        self.last = here, spare
        step = float(np.clip(spare / self.slope, -_LONGEST_STEP, _LONGEST_STEP))
        self.trial = min(here + step, math.log(LARGEST))
        if not self.low <= self.trial <= self.high:
            self.trial = (self.low + self.high) / 2


def _rows(by_relu: dict[int, _ByImage], chosen: np.ndarray) -> dict[int, _ByImage]:
    return {at: by_image[chosen] for at, by_image in by_relu.items()}


def _block_size(encoder: ImageEncoder) -> int:
    """How many images leave room for the tuner's vectors."""
    values = RANK * sum(encoder.lowered(torch.float64).graph.sizes) // 2
    return max(1, min(64, block_values(encoder.device) // values))


def _slopes(
    queries: Queries, radii: np.ndarray, dtype: torch.dtype, t: dict[int, Tensor]
) -> dict[int, Slopes]:
    shapes = queries.encoder.lowered(dtype).graph.shapes
    promised = {at: shaped(least.to(dtype), shapes[at]) for at, least in t.items()}
    return local_slopes(queries, radii, dtype, promised)


def _test(queries: Queries, slopes: dict[int, Slopes], dtype: torch.dtype) -> SmallGain:
    graph, like = queries.encoder.lowered(dtype).graph, queries.centres.to(dtype)
    return SmallGain(graph, slopes, like, queries.front.stretch, queries.checkpoint)
