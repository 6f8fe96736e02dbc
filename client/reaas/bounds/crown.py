"""CROWN (Zhang et al., 2018) on a lowered graph, for changes from the centre of a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from reaas.bounds.activations import ReLU
from reaas.bounds.backward import backward, measure_neurons
from reaas.bounds.graph import Graph
from reaas.bounds.regions import Region
from reaas.bounds.rows import Rows, dot


@dataclass(frozen=True)
class Relaxation:
    """When a ReLU's input changes by d, its output changes by at least `slope * d + offset`.

    It changes by at most that plus `extra_slope * d + extra_offset`.
    """

    slope: Tensor
    offset: Tensor
    extra_slope: Tensor
    extra_offset: Tensor

    @classmethod
    def between(cls, centre: Tensor, lower: Tensor, upper: Tensor) -> "Relaxation":
        """The chord above, and below it slope 0 or 1, whichever leaves the smaller gap."""
        below, above = lower.clamp(max=0), upper.clamp(min=0)
        chord = torch.where(above > below, above / (above - below), 0)
        # Taken at both ends, so that the line is above even if the slope overflowed.
        intercept = torch.maximum(-chord * below, (1 - chord) * above)
        slope = (chord > 0.5).to(centre.dtype)
        extra = chord - slope
        return cls(slope, slope * centre - centre.relu(), extra, extra * centre + intercept)


class Crown:
    """Relaxes every ReLU over the region, in order, and then bounds the changes of any value.

    `known_moves` may hold, by ReLU, a proven bound on how far each of its inputs can move. The
    neurons that it shows to keep their sign cost nothing.
    """

    def __init__(
        self,
        graph: Graph,
        region: Region,
        checkpoint: Callable[[], None] = lambda: None,
        known_moves: Mapping[int, Tensor] | None = None,
    ) -> None:
        self.graph, self.region, self.checkpoint = graph, region, checkpoint
        self.values = graph.values(region.centres)
        self.relaxations: dict[int, Relaxation] = {}
        # By each ReLU's input. These are bounds only where they lie on both sides of 0. Elsewhere
        # they show no more than the sign that the neuron keeps.
        self.ranges: dict[int, tuple[Tensor, Tensor]] = {}
        for value, (layer, (source, *_)) in graph.numbered():
            if isinstance(layer, ReLU):
                ends = self._ends(source, known_moves[value] if known_moves else torch.inf)
                self.ranges[source] = ends
                self.relaxations[value] = Relaxation.between(self.values[source], *ends)

    def changes(self, value: int) -> Tensor:
        """How far each neuron of a value can rise, and how far it can fall: 2 x inputs x shape."""
        ones = torch.ones_like(self.values[value][:1])
        return torch.stack([self.moves(value, ones), self.moves(value, -ones)])

    def moves(self, value: int, signs: Tensor) -> Tensor:
        """How far each neuron can move the way of its sign; 0 where that is 0."""
        measure = partial(self.rise, value)
        return measure_neurons(self.graph, value, signs, self.region.centres, measure)

    def rise(self, value: int, rows: Rows) -> Tensor:
        """An upper bound on the change of each form of a value: inputs x rows."""
        self.checkpoint()
        offsets = []

        def at_relu(value: int, rows: Rows) -> Rows:
            line = self.relaxations[value]
            positive = rows.values.clamp(min=0)
            offsets.append(dot(rows.values, rows.windows(line.offset)))
            offsets.append(dot(positive, rows.windows(line.extra_offset)))
            values = rows.values * rows.windows(line.slope)
            values.addcmul_(positive, rows.windows(line.extra_slope))
            return replace(rows, values=values, masked=True)

        return sum(offsets, self.region.reach(backward(self.graph, value, rows, at_relu)))

    def _ends(self, value: int, known_move: Tensor | float) -> tuple[Tensor, Tensor]:
        centre = self.values[value]
        if not self.relaxations:
            # All inputs share the rows of the first layer.
            rise, fall = self.changes(value)
            return centre - fall, centre + rise
        # A neuron that cannot reach 0 is linear, however far it can move the other way.
        # The comparisons are negated so that NaN counts as unstable.
        inward = torch.where(centre > 0, -1, 1).to(centre.dtype)
        near = self.moves(value, inward * ~(centre.abs() >= known_move))
        far = self.moves(value, -inward * ~(centre.abs() >= near))
        ends = centre + inward * near, centre - inward * far
        return torch.minimum(*ends), torch.maximum(*ends)
