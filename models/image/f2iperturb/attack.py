"""The smallest change that an attack finds to move the features by their radius."""

import numpy as np
import torch
from torch import Tensor

from models.image.f2iperturb.queries import LARGEST, Queries
from reaas.bounds.norms import lengths

RESTARTS, STEPS = 2, 30
_CHECKS = 8


def attack_radii(queries: Queries) -> np.ndarray:
    """L2 sizes in the client's pixels, unclipped like the certificate; infinite if not found.

    A step d of the network's size stands for a change to the image no longer than d.
    """
    radii = queries.by_blocks(max(1, queries.encoder.block_size // RESTARTS), _attack)
    return np.where(queries.feature_radii > 0, radii, 0)


def _attack(queries: Queries) -> np.ndarray:
    centres = queries.centres.repeat_interleave(RESTARTS, dim=0)
    targets = centres.new_tensor(queries.feature_radii).repeat_interleave(RESTARTS)
    directions, radii = _climb(queries, centres.float(), targets.clamp(max=LARGEST).float())
    # Only a float64 forward pass counts as a finding.
    graph, radii = queries.encoder.graph, radii.double()
    steps, features = queries.front.stretch(_unit(directions.double())), graph.forward(centres)
    found = torch.full_like(radii, torch.inf)
    for check in range(_CHECKS):
        moved = lengths(graph.forward(centres + _times(radii, steps)) - features)
        found = torch.where(moved >= targets, torch.minimum(found, radii), found)
        # Aim further past the target each time, in case the features flatten out.
        radii = radii * (targets / moved).nan_to_num(1).clamp(1e-3, 10) * (1 + 1e-4 * 3**check)
    return found.view(-1, RESTARTS).amin(dim=1).cpu().numpy()


def _climb(queries: Queries, centres: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Turn towards the gradient, while scaling the step so that the features move by the target."""
    graph = queries.encoder.float32_graph
    features = graph.forward(centres)
    noise = np.random.default_rng(0).standard_normal((RESTARTS, *graph.input_shape))
    directions = _unit(centres.new_tensor(noise)).repeat(len(queries), 1, 1, 1)
    radii = torch.full_like(targets, 0.1)
    for step in range(STEPS):
        queries.checkpoint()
        with torch.enable_grad():
            change = _times(radii, directions).requires_grad_()
            moved = (graph.forward(centres + queries.front.stretch(change)) - features).norm(dim=1)
            (gradient,) = torch.autograd.grad(moved.sum(), change)
        directions = _unit(directions + 8 * 0.92**step * _unit(gradient))
        scale = (targets / moved.detach()).nan_to_num(1).clamp(0.25, 4)
        radii = (radii * scale).clamp(1e-4, 1e9)
    return directions, radii


def _unit(x: Tensor) -> Tensor:
    return _times(1 / x.flatten(1).norm(dim=1), x).nan_to_num(0, 0, 0)


def _times(factors: Tensor, x: Tensor) -> Tensor:
    return factors[:, None, None, None] * x
