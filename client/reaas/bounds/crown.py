"""CROWN (Zhang et al., 2018) on a lowered graph, for changes from the centre of a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from reaas.bounds.activations import ReLU
from reaas.bounds.backward import Rows, backward, block_values, dot, measure_neurons, stacked
from reaas.bounds.graph import Graph
from reaas.bounds.lowering import lower
from reaas.bounds.norms import lengths
from reaas.bounds.rounding import Rounding, agree
from reaas.bounds.search import largest_accepted

Roots = tuple[Tensor, Tensor | None, Tensor | None]
# Of the largest that a quadratic form's terms can add up to: what cancellation may hide.
_CANCELLED = 1e-13


class Region(Protocol):
    @property
    def centres(self) -> Tensor: ...

    def reach(self, rows: Rows) -> Tensor:
        """The most that each form can rise from its centre, or fall: inputs x rows."""


@dataclass(frozen=True, eq=False)
class L2Ball:
    """The points `centre + S d` with |d| <= radius.

    S is the identity, or the Kronecker product of `roots`, which are square matrices for the
    channels, rows and columns of an image. The last two may both be None, for the identity, and
    the first may be a diagonal alone.
    """

    centres: Tensor
    radii: Tensor
    roots: Roots | None = None

    def reach(self, rows: Rows) -> Tensor:
        return self.radii[:, None] * self._dual_norms(rows).flatten(1)

    def _dual_norms(self, rows: Rows) -> Tensor:
        values = rows.inside()
        channels, down, across = self.roots or (None, None, None)
        if channels is None:
            return lengths(values.flatten(3))
        channels = channels.to(values.dtype)
        if down is None and channels.ndim == 1:
            return lengths(lengths(values.flatten(3, 4).mT) * channels)
        values = values * channels if channels.ndim == 1 else values @ channels
        sizes = lengths(values.flatten(3))
        if down is None or across is None:
            return sizes
        # |S^T a|^2 = a^T (S S^T) a needs S S^T only within the window.
        tall, wide = (
            rows.axis_windows(axis, root.to(values.dtype))
            for axis, root in enumerate((down, across))
        )
        tall, wide = tall @ tall.mT, wide @ wide.mT
        units = values / sizes.masked_fill(sizes == 0, 1)[..., None, None, None]
        spread = torch.einsum("bpsyxc,pyi,pxj->bpsijc", units, tall, wide)
        hidden = _CANCELLED * tall.abs().sum(dim=2).max() * wide.abs().sum(dim=2).max()
        return sizes * ((spread * units).flatten(3).sum(dim=3).clamp(min=0) + hidden).sqrt()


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

    @cached_property
    def tables(self) -> Tensor:
        return stacked(self.slope, self.offset, self.extra_slope, self.extra_offset)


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
                ends = self.ends(source, known_moves[value] if known_moves else torch.inf)
                self.ranges[source] = ends
                self.relaxations[value] = Relaxation.between(self.values[source], *ends)

    def changes(self, value: int, chosen: Tensor | None = None) -> Tensor:
        """How far each neuron of a value can rise, and how far it can fall: 2 x inputs x shape."""
        ones = torch.ones_like(self.values[value][:1]) if chosen is None else chosen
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
            slope, offset, extra_slope, extra_offset = rows.all_windows(
                self.relaxations[value].tables
            )
            positive = rows.values.relu()
            offsets.append(dot(rows.values, offset) + dot(positive, extra_offset))
            values = (rows.values * slope).addcmul_(positive, extra_slope)
            return replace(rows, values=values, masked=True)

        return sum(offsets, self.region.reach(backward(self.graph, value, rows, at_relu)))

    def ends(self, value: int, known_move: Tensor | float) -> tuple[Tensor, Tensor]:
        centre = self.values[value]
        # A neuron that cannot reach 0 is linear, however far it can move the other way.
        # The comparisons are negated so that NaN counts as unstable.
        inward = torch.where(centre > 0, -1, 1).to(centre.dtype)
        doubtful = ~(centre.abs() >= known_move)
        if self.relaxations:
            near = self.moves(value, inward * doubtful)
            far = self.moves(value, -inward * ~(centre.abs() >= near))
        else:  # before any ReLU both ways are alike, and all inputs share their rows
            near = far = self.moves(value, doubtful.any(dim=0, keepdim=True).to(centre.dtype))
        ends = centre + inward * near, centre - inward * far
        return torch.minimum(*ends), torch.maximum(*ends)


@torch.no_grad()
def margin_radii(
    graph: Graph, centres: Tensor, specs: Tensor, rounding: Rounding | None = None
) -> Tensor:
    """For each input, a float64 radius within which all its `specs @ output` stay positive.

    `specs` is inputs x forms x outputs. A form that is all zeros asks for nothing. `rounding` is
    the graph's own, in float64, if the caller has proven its norms already.
    """
    graphs = {
        exact: lower(graph, centres.device, dtype).graph
        for exact, dtype in ((False, torch.float32), (True, torch.float64))
    }
    centres, specs = centres.double(), specs.double()
    graph, sizes = graph.to(centres.device, torch.float64), lengths(specs)
    rounding = rounding or Rounding.of(graph, graph.lipschitz_constants())
    outputs, errors = rounding.at(centres)
    errors = errors.where(agree(graphs[True].forward(centres), outputs, errors), torch.inf)
    margins = (specs @ outputs[..., None])[..., 0] - sizes * errors[:, None]
    margins = margins.masked_fill(~specs.any(dim=2), torch.inf)
    step = max(1, 4 * block_values(centres.device) // max(graph.sizes) ** 2)

    def load(which: np.ndarray, radii: np.ndarray, exact: bool) -> np.ndarray:
        dtype = torch.float64 if exact else torch.float32
        loads = []
        for start in range(0, len(which), step):
            block = torch.as_tensor(which[start : start + step], device=centres.device)
            chosen, tried = centres[block].to(dtype), radii[start : start + step]
            crown = Crown(graphs[exact], L2Ball(chosen, chosen.new_tensor(tried)))
            falls = crown.rise(crown.graph.output, Rows.whole(-specs[block].to(dtype)))
            falls = falls + sizes[block] * rounding.growth * centres.new_tensor(tried)[:, None]
            loads.append((falls / margins[block]).amax(dim=1))
        return torch.cat(loads).cpu().numpy()

    guesses = (margins / sizes).amin(dim=1)
    return centres.new_tensor(largest_accepted(load, guesses.cpu().numpy())) * (1 - 1e-9)
