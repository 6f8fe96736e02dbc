"""Layers that only move values, so that their norm is exactly 1."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from reaas.bounds.layer import AffineLayer, Shape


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
