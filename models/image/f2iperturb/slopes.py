"""The range of each ReLU's slope between an image and any point within a radius of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from models.image.f2iperturb.moves import measure_or_estimate, neuron_moves
from models.image.f2iperturb.queries import Queries
from reaas.bounds.backward import Rows, backward, dot, stacked
from reaas.bounds.crown import L2Ball
from reaas.bounds.norms import TINY

# Pairs of weights, by neuron, and a length, by image.
_Weighted = list[tuple[Tensor, Tensor]]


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

    # By neuron: `tangent`; `centre` less that; the most that h |dz| can be; and each w^2.
    tables: Tensor
    # For each w, by image: h |dz| is w times a vector that is no longer than this.
    lengths: list[Tensor]
    # And the most that a sum of squares, weighted by w^2, can lose to underflow.
    underflows: Tensor

    @classmethod
    def of(cls, z: Tensor, h: Tensor, move: Tensor, together: _Weighted) -> "_Envelope":
        squares = [(weights.square() + TINY).masked_fill(h == 0, 0) for weights, _ in together]
        tables = stacked((z > 0).to(h), torch.where(z > 0, -h, h), h * move, *squares)
        underflows = TINY * (tables[3:] + 1).flatten(2).sum(dim=2, keepdim=True)
        return cls(tables, [length[:, None] for _, length in together], underflows)

    def across(self, rows: Rows) -> tuple[Rows, Tensor]:
        """Forms of the output rise by at most these forms of dz, plus this: images x rows."""
        tangent, tilt, each, *weights = rows.all_windows(self.tables)
        positive = rows.values.relu()
        crossed = (rows.values * tangent).addcmul_(positive, tilt)
        bound, squares = dot(positive, each), positive.square_()
        for weight, length, lost in zip(weights, self.lengths, self.underflows, strict=True):
            bound = bound.fmin((dot(squares, weight) + lost).sqrt() * length)
        return replace(rows, values=crossed, masked=True), bound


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
    values, origins = graph.values(centres), queries.encoder.lowered(dtype).origins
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
        origin, stretch = origins[value]
        together = [(h, distances * (stretch * queries.encoder.proof.products[origin]))]
        if promised:
            together.append((h.sqrt() / promised[value], ball.radii))
        envelopes[value] = _Envelope.of(z, h, torch.maximum(near, far), together)
    return slopes
