"""The range of each ReLU's slope between an image and any point within a radius of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from models.image.f2iperturb.moves import layer_moves, measure_or_estimate, neuron_moves
from models.image.f2iperturb.queries import Queries
from reaas.bounds.backward import Rows, backward, dot
from reaas.bounds.crown import L2Ball
from reaas.bounds.norms import lengths


@dataclass(frozen=True)
class Slopes:
    """A ReLU's output changes by its input's change, times `centre` give or take `half_width`."""

    centre: Tensor
    half_width: Tensor

    @classmethod
    def within(cls, z: Tensor, move: Tensor) -> "Slopes":
        """For inputs that start at z and move at most this far towards 0, or any way from it."""
        share = torch.where(move > z.abs(), z.abs() / move, 1).masked_fill(move.isnan(), 0)
        half_width = (1 - share) / 2
        return cls(torch.where(z > 0, 1 - half_width, half_width), half_width)

    def __getitem__(self, images: np.ndarray) -> "Slopes":
        return Slopes(self.centre[images], self.half_width[images])


@dataclass(frozen=True)
class _Envelope:
    """A ReLU's output changes by at least `tangent` dz, and by at most `centre` dz + h |dz|."""

    tangent: Tensor
    # `centre` less `tangent`.
    tilt: Tensor
    # The most that each neuron's h |dz| can be.
    each: Tensor
    # Pairs of w, by neuron, and a length, by image: h |dz| is w times a vector that is no longer.
    together: list[tuple[Tensor, Tensor]]

    def across(self, rows: Rows) -> tuple[Rows, Tensor]:
        """Forms of the output rise by at most these forms of dz, plus this: images x rows."""
        positive = replace(rows, values=rows.values.clamp(min=0))
        bounds = [dot(positive.values, rows.windows(self.each))]
        for weights, length in self.together:
            bounds.append(lengths(positive.scaled(weights).values.flatten(3)).flatten(1) * length)
        crossed = rows.scaled(self.tangent)
        crossed.values.addcmul_(positive.values, rows.windows(self.tilt))
        return crossed, reduce(torch.fmin, bounds)


def local_slopes(
    queries: Queries,
    radii: np.ndarray,
    dtype: torch.dtype,
    promised: Mapping[int, Tensor] | None = None,
) -> dict[int, Slopes]:
    """By ReLU of the lowered graph. In float32 they are estimates, from a sample of the neurons.

    With `promised` multipliers t, a layer's slopes hold only for changes under which every earlier
    layer's |t sqrt(h) dz| is within the radius. The small-gain test must then show that.
    """
    graph, centres = queries.encoder.lowered(dtype).graph, queries.centres.to(dtype)
    ball = L2Ball(centres, centres.new_tensor(radii), queries.front.roots)
    distances = ball.radii * queries.front.norm
    products, values = layer_moves(queries.encoder), graph.values(centres)
    slopes: dict[int, Slopes] = {}
    envelopes: dict[int, _Envelope] = {}

    def rise(source: int, rows: Rows) -> Tensor:
        queries.checkpoint()
        terms = []

        def at_relu(value: int, rows: Rows) -> Rows:
            rows, term = envelopes[value].across(rows)
            terms.append(term)
            return rows

        return sum(terms, ball.reach(backward(graph, source, rows, at_relu)))

    def moves(source: int, signs: Tensor, known: Tensor) -> Tensor:
        """How far neurons move the way of their signs. Where a sign is 0, `known` stands."""
        # Before any ReLU both ways are alike, and all images share their rows.
        wanted = signs if envelopes else signs.any(dim=0, keepdim=True).to(dtype)
        measure = partial(rise, source)
        found = measure_or_estimate(graph, source, wanted, centres, measure)
        return torch.where(signs != 0, torch.fmin(found, known), known)

    for value, known in neuron_moves(queries.encoder, distances).items():
        (source,) = graph.nodes[value - 1].inputs
        z = values[source]
        inward = torch.where(z > 0, -1, 1).to(dtype)
        near = moves(source, inward * ~(z.abs() >= known), known)
        slopes[value] = Slopes.within(z, near)
        h, far = slopes[value].half_width, known if envelopes else near
        # Only `each` needs the other side. On a map, that would cost half as much again for little.
        if envelopes and z.ndim == 2:
            far = moves(source, -inward * (h > 0), known)
        together = [(h, distances[:, None] * products[value])]
        if promised:
            weights = torch.where(h > 0, h.sqrt() / promised[value], 0)
            together.append((weights, ball.radii[:, None]))
        each = h * torch.maximum(near, far)
        envelopes[value] = _Envelope((z > 0).to(dtype), inward * h, each, together)
    return slopes
