"""`crown`: the paper's Algorithm 1, with a search that interpolates."""

import numpy as np
import torch

from models.f2iperturb.queries import Certified, Queries
from reaas.bounds.crown import Crown
from reaas.bounds.regions import L2Ball
from reaas.bounds.search import largest_accepted

_PROBES = 8


def crown_radii(queries: Queries) -> Certified:
    blocks = queries.blocks(queries.encoder.search_block_size)
    return Certified(np.concatenate([_search(block) for block in blocks]))


def _search(queries: Queries) -> np.ndarray:
    def load(which: np.ndarray, radii: np.ndarray, exact: bool) -> np.ndarray:
        dtype = torch.float64 if exact else torch.float32
        graph = queries.encoder.lowered(dtype).graph
        centres = queries.centres[which].to(dtype)
        ball = L2Ball(centres, centres.new_tensor(radii), queries.front.roots)
        changes = Crown(graph, ball, queries.checkpoint).changes(graph.output)
        moved = torch.linalg.vector_norm(changes.abs().amax(dim=0), dim=1)
        return moved.cpu().numpy() / queries.budgets[which]

    return largest_accepted(load, _guesses(queries))


def _guesses(queries: Queries) -> np.ndarray:
    """At a tiny radius the bound is the Jacobian's Frobenius norm, which random steps estimate."""
    graph, centres = queries.encoder.graph, queries.centres
    noise = np.random.default_rng(0).standard_normal((_PROBES, *graph.input_shape))
    steps = 1e-6 * queries.front.stretch(centres.new_tensor(noise))
    moved = graph.forward((centres[:, None] + steps).flatten(0, 1)).unflatten(0, (-1, _PROBES))
    slopes = (moved - graph.forward(centres)[:, None]).flatten(1).norm(dim=1) / 1e-6 / _PROBES**0.5
    return 0.5 * queries.budgets / np.clip(slopes.nan_to_num(1).cpu().numpy(), 1e-30, 1e30)
