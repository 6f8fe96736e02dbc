"""CROWN (Zhang et al., 2018) on a lowered graph, for changes from the centre of a region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from reaas.bounds.activations import ReLU
from reaas.bounds.backward import backward, for_each_neuron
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
    """Relaxes every ReLU over the region, in order, and then bounds the changes of any value."""

    def __init__(
        self, graph: Graph, region: Region, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        self.graph, self.region, self.checkpoint = graph, region, checkpoint
        self.values = graph.values(region.centres)
        self.relaxations: dict[int, Relaxation] = {}
        for value, (layer, (source, *_)) in graph.numbered():
            if isinstance(layer, ReLU):
                rise, fall = self.changes(source)
                centre = self.values[source]
                self.relaxations[value] = Relaxation.between(centre, centre - fall, centre + rise)

    def changes(self, value: int) -> Tensor:
        """How far each neuron of a value can rise, and how far it can fall: 2 x inputs x shape."""
        measure = partial(self.rise, value)
        return for_each_neuron(self.graph, value, self.region.centres, measure, signs=(1, -1))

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
