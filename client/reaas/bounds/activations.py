"""The layers that are not affine. `lowering` rewrites the others with ReLU."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from reaas.bounds.layer import Layer, Shape, pair, sides


@dataclass(frozen=True, eq=False)
class ReLU(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return x.relu()

    def norm(self, shape: Shape) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class LeakyReLU(Layer):
    """Negative values are multiplied by `slope`, which broadcasts to one input's shape."""

    slope: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x > 0, x, x * self.slope.expand(x.shape[1:]))

    def norm(self, shape: Shape) -> float:
        return float(self.slope.abs().max().clamp(min=1))


@dataclass(frozen=True, eq=False)
class Clip(Layer):
    """`min(max(x, lower), upper)`. An end broadcasts to one input's shape; one may be left out."""

    lower: Tensor | None = None
    upper: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        ends = (end if end is None else end.expand(x.shape[1:]) for end in (self.lower, self.upper))
        return x.clamp(*ends)

    def norm(self, shape: Shape) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class MaxMin(Layer):
    """The first half of the channels against the second: all the maxima, then all the minima."""

    def forward(self, x: Tensor) -> Tensor:
        return _SortedPairs.apply(x)

    def norm(self, shape: Shape) -> float:
        return 1.0


class _SortedPairs(torch.autograd.Function):
    """Writes in place, and has a gradient of its own: torch's takes several times the passes."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        (first, second), y = x.unflatten(1, (2, -1)).unbind(1), torch.empty_like(x)
        larger, smaller = y.chunk(2, dim=1)
        torch.maximum(first, second, out=larger)
        torch.minimum(first, second, out=smaller)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (x,) = context.saved_tensors
        (first, second), (larger, smaller) = x.chunk(2, dim=1), gradient.chunk(2, dim=1)
        kept, result = torch.ge(first, second, out=torch.empty_like(first)), torch.empty_like(x)
        on_first, on_second = result.chunk(2, dim=1)
        torch.lerp(smaller, larger, kept, out=on_first)
        torch.lerp(larger, smaller, kept, out=on_second)
        return result


@dataclass(frozen=True, eq=False)
class MaxPool(Layer):
    """The maximum over each window. Four paddings are top, left, bottom and right."""

    kernel: int | Shape
    stride: int | Shape
    padding: int | Shape = 0

    def __post_init__(self) -> None:
        margins = zip(sides(self.padding), pair(self.kernel) * 2, strict=True)
        if not all(0 <= margin < size for margin, size in margins):
            raise ValueError("max pooling's padding must be smaller than its window")

    def forward(self, x: Tensor) -> Tensor:
        top, left, bottom, right = sides(self.padding)
        if top or left or bottom or right:
            x = F.pad(x, (left, right, top, bottom), value=-math.inf)
        return F.max_pool2d(x, pair(self.kernel), pair(self.stride))

    def norm(self, shape: Shape) -> float:
        """The square root of the number of windows that can share one value."""
        axes = zip(pair(self.kernel), pair(self.stride), strict=True)
        return math.sqrt(math.prod(math.ceil(size / step) for size, step in axes))

    def multiply_adds(self, output_size: int) -> int:
        return output_size * math.prod(pair(self.kernel))
