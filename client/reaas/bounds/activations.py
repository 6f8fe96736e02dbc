"""The layers that are not affine. `lowering` rewrites MaxMin and MaxPool with ReLU."""

import math
from dataclasses import dataclass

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
class MaxMin(Layer):
    """The first half of the channels against the second: all the maxima, then all the minima."""

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.unflatten(1, (2, -1)).unbind(1)
        if x.requires_grad:
            return torch.cat([torch.maximum(first, second), torch.minimum(first, second)], dim=1)
        # Writing in place saves a pass over the values, but has no gradient.
        y = torch.empty_like(x)
        larger, smaller = y.chunk(2, dim=1)
        torch.maximum(first, second, out=larger)
        torch.minimum(first, second, out=smaller)
        return y

    def norm(self, shape: Shape) -> float:
        return 1.0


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
