"""Tuned lower slopes for hidden neurons, as in `alpha-crown` (Xu et al., 2021).

The neurons go in tiles, so that each has a bound of its own over only the variables that reach it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from models.image.rvcl.reduced import Stage, highest
from models.image.rvcl.search import Budget, descend

_STEPS = 8

_SIDES = (1, 2, 4, 8, 16, 2**16)
# Of all the groups' copies in float32, and of those that are held in float64 at once.
_MAX_WEIGHTS, _EXACT_WEIGHTS = 2**25, 2**21
# In multiply-adds: the passes over one coefficient of a form, and reading a weight from memory.
_PASSES, _READ = 100, 16


class _Layout(NamedTuple):
    cost: float
    # Each neuron's tile, and the slots in a group. A crowded tile is cut into several groups.
    tiles: Tensor
    size: int
    # For each tile, the inputs and then each stage's neurons that it depends on.
    reaching: list[Tensor]


class Tiles:
    """Neighbouring neurons share a group, and a small dense copy of the earlier stages.

    Tensors are groups x slots x the group's variables. Empty slots hold zeros. A group that needs
    fewer variables than the others is filled up with some on which all its coefficients are 0.
    """

    def __init__(self, stages: Sequence[Stage], places: Tensor, neurons: Tensor) -> None:
        """Of the last of `stages`, whose neurons stand at `places`."""
        *self._earlier, self.stage = stages
        self.neurons = neurons
        layout = _cheapest(stages, places, neurons)
        owners = self._assign_slots(layout)
        inputs, *self._own = (_listed(reached)[owners] for reached in layout.reaching)
        numbers = (stage.start + own for stage, own in zip(self._earlier, self._own, strict=True))
        self.columns = torch.cat([inputs, *numbers], dim=1)
        self.earlier = self._copies([stage.rough for stage in self._earlier], slice(None))
        columns = self.columns[self._slots // layout.size]
        self.weights = self._slotted(self.stage.weights[neurons[:, None], columns])
        self.rough_weights = self.weights.float()
        self.biases = self.spread(self.stage.biases)
        # Each neuron bounds two forms, each with lower slopes of its own.
        self.slopes = [stage.line.slope.repeat(1, 2 * layout.size, 1) for stage in self.earlier]

    def spread(self, values: Tensor) -> Tensor:
        """From one entry for each neuron of the stage, to groups x slots."""
        return self._slotted(values[self.neurons])

    def collect(self, values: Tensor) -> Tensor:
        """From groups x slots, to one entry for each of `neurons`."""
        return values.flatten(0, 1)[self._slots]

    def highest(self, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        """Upper bounds on two forms for each slot, in the forms' own precision."""
        forms = torch.cat([first, second], dim=1)
        if forms.dtype != torch.float64:
            return highest(forms, self.earlier, self.slopes).value.chunk(2, dim=1)
        weights = sum(stage.weights[0].numel() for stage in self.earlier)
        step = max(1, _EXACT_WEIGHTS // (1 + weights))
        values = []
        for start in range(0, len(forms), step):
            groups = slice(start, start + step)
            slopes = [slope[groups].double() for slope in self.slopes]
            values.append(highest(forms[groups], self._copies(self._earlier, groups), slopes).value)
        return torch.cat(values).chunk(2, dim=1)

    def _copies(self, stages: Sequence[Stage], groups: slice) -> list[Stage]:
        copies: list[Stage] = []
        start = self.columns.shape[1] - sum(own.shape[1] for own in self._own)
        for stage, own in zip(stages, (numbers[groups] for numbers in self._own), strict=True):
            weights = stage.weights[own[:, :, None], self.columns[groups, None, :start]]
            vectors = (vector[own][:, None] for vector in (stage.biases, stage.lower, stage.upper))
            copies.append(Stage(weights, *vectors))
            start += own.shape[1]
        return copies

    def _slotted(self, values: Tensor) -> Tensor:
        slots = values.new_zeros(math.prod(self.shape), *values.shape[1:])
        return slots.index_copy(0, self._slots, values).unflatten(0, self.shape)

    def _assign_slots(self, layout: _Layout) -> Tensor:
        """Gives each group's tile."""
        tiles, size, counts = layout.tiles, layout.size, layout.tiles.bincount()
        groups = (counts + size - 1) // size
        order = tiles.argsort(stable=True)
        firsts = (groups.cumsum(0) - groups) * size - (counts.cumsum(0) - counts)
        self._slots = torch.empty_like(tiles)
        self._slots[order] = firsts[tiles[order]] + torch.arange(len(tiles), device=tiles.device)
        self.shape = (int(groups.sum()), size)
        return torch.repeat_interleave(groups)


def narrowed(stages: list[Stage], places: list[Tensor], budget: Budget) -> list[Stage]:
    """The same stages with narrower ranges. The first one's are exact already."""
    done = stages[:1]
    for stage, place in zip(stages[1:], places[1:], strict=True):
        tiles = Tiles([*done, stage], place, torch.arange(len(stage), device=place.device))
        rise, fall = _tuned_changes(tiles, budget)
        lower = stage.lower.fmax(stage.biases - fall)
        done.append(replace(stage, lower=lower, upper=stage.upper.fmin(stage.biases + rise)))
    return done


def _tuned_changes(tiles: Tiles, budget: Budget) -> list[Tensor]:
    def widths() -> Tensor:
        return torch.add(*tiles.highest(tiles.rough_weights, -tiles.rough_weights))

    for _ in descend(widths, tiles.slopes, _STEPS, budget, rate=0.5):
        pass
    return [tiles.collect(changes) for changes in tiles.highest(tiles.weights, -tiles.weights)]


def _cheapest(stages: Sequence[Stage], places: Tensor, neurons: Tensor) -> _Layout:
    """Small tiles have short forms, and large ones need fewer copies. One for all always fits."""
    *earlier, last = stages
    tiles = torch.arange(len(neurons), device=neurons.device)
    needed = last.weights[neurons] != 0
    if not earlier:
        return _Layout(0, tiles, 1, [needed])
    links = [(stage.weights != 0).float() for stage in earlier]
    layouts: list[_Layout] = []
    corners, table = places[neurons], needed.float()
    for side in _SIDES:
        # Each tile is made of the last side's, so only the smallest trace their variables.
        corners, merged = (corners // side).unique(dim=0, return_inverse=True)
        corners, tiles = corners * side, merged[tiles]
        table = table.new_zeros(len(corners), last.start).index_add_(0, merged, table)
        if not layouts:
            table = _traced(table > 0, earlier, links).float()
        reaching = (table > 0).split([earlier[0].start, *map(len, earlier)], dim=1)
        layouts.append(_priced(tiles, list(reaching)))
        if len(corners) == 1:
            break
    return min(reversed(layouts), key=lambda layout: layout.cost)


def _priced(tiles: Tensor, reaching: list[Tensor]) -> _Layout:
    widths = [int(reached.sum(dim=1).max()) for reached in reaching]
    weights = sum(width * sum(widths[:index]) for index, width in enumerate(widths))
    counts = tiles.bincount()
    sizes = torch.arange(int(counts.max()), 0, -1, device=tiles.device)
    groups = ((counts[:, None] + sizes - 1) // sizes).sum(dim=0).double()
    costs = groups * (2 * sizes * (weights + _PASSES * sum(widths)) + _READ * weights)
    cost, best = costs.masked_fill(groups * weights > _MAX_WEIGHTS, math.inf).min(dim=0)
    return _Layout(float(cost), tiles, int(sizes[best]), reaching)


def _traced(needed: Tensor, earlier: Sequence[Stage], links: Sequence[Tensor]) -> Tensor:
    """For each tile, every variable that its `needed` ones depend on."""
    for stage, link in zip(earlier[::-1], links[::-1], strict=True):
        own = needed[:, stage.start : stage.start + len(stage)]
        needed[:, : stage.start] |= own.float() @ link > 0
    return needed


def _listed(chosen: Tensor) -> Tensor:
    """Each row's chosen places, and then others to make the rows equally long."""
    order = chosen.byte().argsort(dim=1, descending=True, stable=True)
    return order[:, : int(chosen.sum(dim=1).max())]
