"""Layers that only move values, so that their norm is exactly 1."""

from dataclasses import dataclass
from itertools import accumulate, product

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

    def forward(self, x: Tensor) -> Tensor:
        return self._roll(x, 1)

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return self._roll(y, -1)

    def _roll(self, x: Tensor, sign: int) -> Tensor:
        y = torch.empty_like(x)
        count = len(self.offsets)
        sizes = [len(range(group, x.shape[1], count)) for group in range(count)]
        for end, size, (down, across) in zip(accumulate(sizes), sizes, self.offsets, strict=True):
            group = slice(end - size, end)
            for rows, columns in product(
                _wrapped(sign * down, x.shape[2]), _wrapped(sign * across, x.shape[3])
            ):
                y[:, group, rows[1], columns[1]] = x[:, group, rows[0], columns[0]]
        return y


def _wrapped(offset: int, size: int) -> list[tuple[slice, slice]]:
    """A roll as copies from one slice to another: one pass, where `torch.roll` takes several."""
    offset %= size
    body = (slice(size - offset), slice(offset, None))
    return [body, (slice(size - offset, None), slice(offset))] if offset else [body]
