"""`crown`: the paper's Algorithm 1, with a search that interpolates."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from models.image.f2iperturb.moves import is_sampled, measure_or_estimate, neuron_moves
from models.image.f2iperturb.queries import Certified, Queries
from reaas.bounds.backward import Rows, backward, measure_neurons
from reaas.bounds.crown import Crown, L2Ball
from reaas.bounds.norms import lengths
from reaas.bounds.search import largest_accepted

# Trials that only steer the search bound this many features, and scale the result.
_SAMPLE = 32
# They take a neuron to keep its sign if it is this many of its roughly estimated moves from 0.
_SAFE_MOVES = 2.0
# A rough load above this is surely above 1.
_HOPELESS = 2.0
_FINE = 0.02


def crown_radii(queries: Queries) -> Certified:
    blocks = queries.blocks(queries.encoder.search_block_size)
    return Certified(np.concatenate([_Trials(block).search() for block in blocks]))


def at_least_crown(queries: Queries, radii: np.ndarray) -> np.ndarray:
    """These proven radii, or `crown`'s where that is larger. One rough trial often rules it out."""
    radii, size = np.nan_to_num(radii, posinf=0), queries.encoder.search_block_size
    for start, block in zip(range(0, len(queries), size), queries.blocks(size), strict=True):
        own, trials = radii[start : start + size], _Trials(block)
        with np.errstate(all="ignore"):
            loads = trials.rough(np.arange(len(block)), own)
        found = trials.search(skipped=(loads > _HOPELESS) & (loads < np.inf))
        # Where it wins, go right up to the edge, so that no other search of it can do better.
        finer = largest_accepted(trials.load, found * (found > 0.98 * own), slack=_FINE)
        own[:] = np.max([own, found, finer], axis=0)
    return radii


def crown_distances(queries: Queries, radii: np.ndarray) -> np.ndarray:
    """CROWN's bound, in float64, on how far the features move within these radii."""
    crown = _relax(queries, radii, torch.float64)
    distances = lengths(crown.changes(crown.graph.output).abs().amax(dim=0))
    return distances.cpu().numpy() + queries.growth * radii


class _RoughCrown(Crown):
    def moves(self, value: int, signs: Tensor) -> Tensor:
        measure = partial(self.rise, value)
        return measure_or_estimate(self.graph, value, signs, self.region.centres, measure)


class _Trials:
    """The bound over its budget, for one block of images: roughly, in float32, or exactly."""

    def __init__(self, queries: Queries) -> None:
        self.queries, self.budgets = queries, queries.search_budgets
        slopes = _gradient_norms(queries)
        self.total = slopes.norm(dim=1)
        # Evenly spaced in order of slope, so that the sample is like the whole.
        step = max(1, slopes.shape[1] // _SAMPLE)
        self.sample = torch.zeros_like(slopes).scatter_(
            1, slopes.argsort()[:, step // 2 :: step], 1
        )
        self.scales = (self.total / (slopes * self.sample).norm(dim=1)).nan_to_num(1, 1)
        graph = queries.encoder.lowered(torch.float32).graph
        # By ReLU whose input is sampled: its moves in the last rough trial, per unit of radius.
        self.seen = {
            relu: slopes.new_full((len(queries), *graph.shapes[relu]), torch.inf)
            for relu in queries.encoder.lowered(torch.float32).origins
            if is_sampled(graph, graph.nodes[relu - 1].inputs[0], slopes)
        }

    def search(self, skipped: np.ndarray | bool = False) -> np.ndarray:
        # No ReLU switches within a tiny radius, where the bound is the Jacobian's Frobenius norm.
        linear = self.budgets / self.total.nan_to_num(1).clamp(1e-30, 1e30).cpu().numpy()
        guesses = np.where(skipped, 0, 0.3 * linear)
        return largest_accepted(self.load, guesses, self.rough if self.seen else None)

    def rough(self, which: np.ndarray, radii: np.ndarray) -> np.ndarray:
        crown = _relax(self.queries.select(which), radii, torch.float32, _RoughCrown)
        for relu, seen in self.seen.items():
            (source,) = crown.graph.nodes[relu - 1].inputs
            (lower, upper), z = crown.ranges[source], crown.values[source]
            inward = torch.where(z > 0, z - lower, upper - z)
            seen[which] = inward / z.new_tensor(radii).view(-1, 1, 1, 1)
        return self._estimate(crown, which)

    def load(self, which: np.ndarray, radii: np.ndarray, exact: bool) -> np.ndarray:
        chosen = self.queries.select(which)
        if exact:
            return crown_distances(chosen, radii) / self.budgets[which]
        reach = self.total.new_tensor(_SAFE_MOVES * radii).view(-1, 1, 1, 1)
        assumed = {relu: seen[which] * reach for relu, seen in self.seen.items()}
        return self._estimate(_relax(chosen, radii, torch.float32, assumed=assumed), which)

    def _estimate(self, crown: Crown, which: np.ndarray) -> np.ndarray:
        output, sample = crown.graph.output, self.sample[which]
        rise, fall = crown.moves(output, sample), crown.moves(output, -sample)
        distances = torch.maximum(rise, fall).norm(dim=1) * self.scales[which]
        return distances.cpu().numpy() / self.budgets[which]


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


def _gradient_norms(queries: Queries) -> Tensor:
    graph, centres = queries.encoder.lowered(torch.float32).graph, queries.centres.float()
    values = graph.values(centres)
    ball = L2Ball(centres, centres.new_ones(len(centres)), queries.front.roots)

    def at_relu(value: int, rows: Rows) -> Rows:
        return rows.scaled(values[value].sign())

    def measure(rows: Rows) -> Tensor:
        return ball.reach(backward(graph, graph.output, rows, at_relu))

    return measure_neurons(graph, graph.output, torch.ones_like(values[-1][:1]), centres, measure)
