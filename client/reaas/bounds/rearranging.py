"""Layers that only move values, pick some out, or lay several side by side. All are exact.

Their axes are counted from 0 without the batch axis.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from reaas.bounds.layer import AffineLayer, Layer, Shape
from reaas.bounds.norms import times


class Permutation(AffineLayer):
    def norm(self, shape: Shape) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class Reshape(Permutation):
    shape: Shape

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1).unflatten(1, self.shape)

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return y.reshape(len(y), *shape)


@dataclass(frozen=True, eq=False)
class Flatten(Reshape):
    shape: Shape = (-1,)


@dataclass(frozen=True, eq=False)
class Transpose(Permutation):
    """Reorders one input's axes, counted from 0 without the batch axis."""

    order: Shape

    def __post_init__(self) -> None:
        if sorted(self.order) != list(range(len(self.order))):
            raise ValueError(f"{self.order} is not an order of axes")

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, *(axis + 1 for axis in self.order))

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return y.permute(0, *(self.order.index(axis) + 1 for axis in range(len(shape))))


@dataclass(frozen=True, eq=False)
class Shift(Permutation):
    """Rolls each group of channels by its own (down, across), circularly.

    The groups are those of `torch.tensor_split(x, len(offsets), dim=1)`.
    """

    offsets: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if not self.offsets:
            raise ValueError("a shift needs an offset")
        if not all(
            isinstance(step, int) for down, across in self.offsets for step in (down, across)
        ):
            raise ValueError(f"a shift's offsets are pairs of whole numbers, not {self.offsets}")

    def forward(self, x: Tensor) -> Tensor:
        return _Roll.apply(x, self.offsets, 1)

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return _Roll.apply(y, self.offsets, -1)


class _Roll(torch.autograd.Function):
    """Its gradient is one more gather, where autograd's would be a scattered sum."""

    @staticmethod
    def forward(context: Any, x: Tensor, offsets: tuple[Shape, ...], sign: int) -> Tensor:
        context.opposite = offsets, -sign
        count, channels, height, width = x.shape
        if not count:  # shapes are found this way, before any limit has been checked
            return x
        sources = _sources(offsets, sign, (channels, height, width), x.device)
        rolled = x.movedim(1, -1).flatten(1).gather(1, sources.expand(count, -1))
        return rolled.view(count, height, width, channels).movedim(-1, 1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Roll.apply(gradients[0], *context.opposite), None, None


@lru_cache(maxsize=32)
def _sources(offsets: tuple[Shape, ...], sign: int, shape: Shape, device: torch.device) -> Tensor:
    """Where each value comes from, channels last. One gather is far quicker than a roll a group."""
    channels, height, width = shape
    places = torch.arange(channels * height * width, device=device).view(height, width, channels)
    groups = zip(places.tensor_split(len(offsets), dim=2), offsets, strict=True)
    rolled = [
        group.roll((sign * down % height, sign * across % width), (0, 1))
        for group, (down, across) in groups
    ]
    return torch.cat(rolled, dim=2).flatten()


@dataclass(frozen=True, eq=False)
class Take(AffineLayer):
    """Place i along the axis gets the input's place `indices[i]`, or zeros where that is None."""

    indices: tuple[int | None, ...]
    axis: int = 0

    def __post_init__(self) -> None:
        if not self.indices or min([self.axis, *self._sources]) < 0:
            raise ValueError("a selection needs an axis and indices, which cannot be negative")

    def forward(self, x: Tensor) -> Tensor:
        if self._reach > x.shape[self.axis + 1]:
            raise ValueError(f"there is no index {self._reach - 1} in the shape {x.shape[1:]}")
        return self._copied(x, self._sources, self._targets, len(self.indices))

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return self._copied(y, self._targets, self._sources, shape[self.axis])

    def norm(self, shape: Shape) -> float:
        """The square root of the most copies that are made of one value."""
        return math.sqrt(max(Counter(self._sources).values(), default=0))

    def _copied(self, x: Tensor, sources: list[int], targets: list[int], size: int) -> Tensor:
        axis = self.axis + 1
        if self._is_one_run:
            margins = (0, 0) * (x.ndim - 1 - axis) + (targets[0], size - 1 - targets[-1])
            part = x.narrow(axis, sources[0], len(sources))
            return F.pad(part, margins) if any(margins) else part
        read, written = (x.new_tensor(places, dtype=torch.long) for places in (sources, targets))
        zeros = x.new_zeros(*x.shape[:axis], size, *x.shape[axis + 1 :])
        return zeros.index_add_(axis, written, x.index_select(axis, read))

    @cached_property
    def _sources(self) -> list[int]:
        return [index for index in self.indices if index is not None]

    @cached_property
    def _targets(self) -> list[int]:
        return [place for place, index in enumerate(self.indices) if index is not None]

    @cached_property
    def _reach(self) -> int:
        return max(self._sources, default=-1) + 1

    @cached_property
    def _is_one_run(self) -> bool:
        ends = self._sources, self._targets
        return all(run and run == list(range(run[0], run[0] + len(run))) for run in ends)


@dataclass(frozen=True, eq=False)
class Concat(Layer):
    """Any number of values, one after another along the axis."""

    arity: ClassVar[None] = None
    axis: int = 0

    def __post_init__(self) -> None:
        if self.axis < 0:
            raise ValueError("a concatenation's axis cannot be negative")

    def forward(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, dim=self.axis + 1)

    def norm(self, shape: Shape) -> float:
        return 1.0

    def movement(self, shape: Shape, *moves: float) -> float:
        """The parts do not overlap, so their squares add up."""
        return times(1.0, math.hypot(*moves))
