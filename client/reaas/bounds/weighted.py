"""Affine layers that hold weights."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input

from reaas.bounds.layer import AffineLayer, Shape, pair, sides
from reaas.bounds.norms import convolution_norm, spectral_norm, times

FEW_CHANNELS = 3


@dataclass(frozen=True, eq=False)
class Linear(AffineLayer):
    """`x @ weight.T + bias` on the last axis."""

    weight: Tensor
    bias: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def linear(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight)

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return y @ self.weight

    def norm(self, shape: Shape) -> float:
        return spectral_norm(self.weight)

    def multiply_adds(self, output_size: int) -> int:
        return output_size * self.weight.shape[1]


@dataclass(frozen=True, eq=False)
class Scale(AffineLayer):
    """`x * weight + bias`, value by value. Both broadcast to one input's shape."""

    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        shape = x.shape[1:]
        return torch.addcmul(self.bias.expand(shape), x, self.weight.expand(shape))

    def linear(self, x: Tensor) -> Tensor:
        return x * self.weight

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return y * self.weight

    def norm(self, shape: Shape) -> float:
        return float(self.weight.abs().max())


@dataclass(frozen=True, eq=False)
class Mix(AffineLayer):
    """Cuts the channels into equal blocks and combines the blocks by a small matrix."""

    matrix: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return _mix(self.matrix, x)

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return _mix(self.matrix.T, y)

    def norm(self, shape: Shape) -> float:
        return spectral_norm(self.matrix)

    def multiply_adds(self, output_size: int) -> int:
        return output_size * self.matrix.shape[1]


def _mix(matrix: Tensor, x: Tensor) -> Tensor:
    blocks = x.unflatten(1, (matrix.shape[1], -1))
    return (matrix @ blocks.flatten(2)).unflatten(2, blocks.shape[2:]).flatten(1, 2)


@dataclass(frozen=True, eq=False)
class Resample(AffineLayer):
    """`rows @ x @ columns.T` on each channel: resizing, padding and average pooling."""

    rows: Tensor
    columns: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return self.rows @ x @ self.columns.T

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        return self.rows.T @ y @ self.columns

    def norm(self, shape: Shape) -> float:
        return times(spectral_norm(self.rows), spectral_norm(self.columns))

    def multiply_adds(self, output_size: int) -> int:
        return output_size * (self.rows.shape[1] + self.columns.shape[1])


@dataclass(frozen=True, eq=False)
class Conv(AffineLayer):
    """A 2-D convolution padded with zeros. Four paddings are top, left, bottom and right."""

    weight: Tensor
    bias: Tensor | None = None
    stride: int | Shape = 1
    padding: int | Shape = 0
    dilation: int | Shape = 1
    groups: int = 1

    def __post_init__(self) -> None:
        if min(sides(self.padding)) < 0:
            raise ValueError("a convolution's padding cannot be negative")
        # Channels last, so that the kernel is already the matrix that `_convolve` multiplies by.
        weight = self.weight.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        object.__setattr__(self, "weight", weight)

    @property
    def reach(self) -> Shape:
        """The kernel's height and width, dilation included."""
        kernel = zip(self.weight.shape[2:], pair(self.dilation), strict=True)
        return tuple((taps - 1) * gap + 1 for taps, gap in kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(x, self.bias)

    def linear(self, x: Tensor) -> Tensor:
        return self._convolve(x, None)

    def transpose(self, y: Tensor, shape: Shape) -> Tensor:
        top, left, bottom, right = sides(self.padding)
        if (top, left) == (bottom, right) and self.weight.shape[1] > FEW_CHANNELS:
            size, geometry = (len(y), *shape), (self.stride, (top, left), self.dilation)
            return conv2d_input(size, self.weight, y, *geometry, self.groups)
        spread = self.spread(y)
        below, beside = shape[1] + top - spread.shape[2], shape[2] + left - spread.shape[3]
        if below > 0 or beside > 0:
            spread = F.pad(spread, (0, max(beside, 0), 0, max(below, 0)))
        return spread[:, :, top : top + shape[1], left : left + shape[2]]

    def spread(self, y: Tensor) -> Tensor:
        """The adjoint onto the padded input, as far as the kernel reaches.

        On a CPU, torch's own goes sample by sample, or compiles a kernel for each number of them.
        On the many small windows of a bound, these two ways are about twice as fast.
        """
        stride, dilation = pair(self.stride), pair(self.dilation)
        if self.groups > 1 or dilation != (1, 1) or y.device.type != "cpu" or not len(y):
            return F.conv_transpose2d(y, self.weight, None, stride, 0, 0, self.groups, dilation)
        spread = _spread_planes if self.weight.shape[1] <= FEW_CHANNELS else _spread_columns
        return spread(y, self.weight, *stride)

    def norm(self, shape: Shape) -> float:
        top, left, bottom, right = sides(self.padding)
        down, across = pair(self.dilation)
        kernel = self.weight.new_zeros(*self.weight.shape[:2], *self.reach)
        kernel[..., ::down, ::across] = self.weight
        padded = (top + shape[1] + bottom, left + shape[2] + right)
        return convolution_norm(kernel, padded, pair(self.stride), self.groups)

    def multiply_adds(self, output_size: int) -> int:
        return output_size * self.weight.shape[1:].numel()

    def _convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        top, left, bottom, right = sides(self.padding)
        kernel, stride, dilation = self.weight.shape[2:], pair(self.stride), pair(self.dilation)
        if (top, left) != (bottom, right):
            x, top, left = F.pad(x, (left, right, top, bottom)), 0, 0
        if top or left or self.groups > 1 or not kernel == stride == self.reach:
            return F.conv2d(x, self.weight, bias, stride, (top, left), dilation, self.groups)
        # Patches that tile the image make one product, where torch would go image by image.
        down, across = x.shape[2] // kernel[0], x.shape[3] // kernel[1]
        patches = x[:, :, : down * kernel[0], : across * kernel[1]].movedim(1, -1)
        patches = patches.unflatten(2, (across, kernel[1])).unflatten(1, (down, kernel[0]))
        patches = patches.transpose(2, 3)
        matrix = self.weight.permute(0, 2, 3, 1).flatten(1)
        y = F.linear(patches.flatten(3).flatten(0, 2), matrix, bias)
        return y.unflatten(0, patches.shape[:3]).permute(0, 3, 1, 2)


def _spread_planes(y: Tensor, weight: Tensor, down: int, across: int) -> Tensor:
    """One product gives a plane for each tap and channel, and the planes are shifted and added."""
    (count, _, height, width), (_, channels, rows, columns) = y.shape, weight.shape
    planes = weight.permute(2, 3, 1, 0).flatten(0, 2) @ y.permute(0, 2, 3, 1).flatten(0, 2).T
    planes = planes.view(rows, columns, channels, count, height, width)
    tall, wide = (height - 1) * down + 1, (width - 1) * across + 1
    x = y.new_zeros(channels, count, tall + rows - 1, wide + columns - 1)
    for row, column in product(range(rows), range(columns)):
        x[..., row : row + tall : down, column : column + wide : across].add_(planes[row, column])
    return x.transpose(0, 1)


def _spread_columns(y: Tensor, weight: Tensor, down: int, across: int) -> Tensor:
    """A column of every sample, times a row of the kernel, is added straight into place.

    For that place to be one matrix, x's rows lie outside the samples, grouped by their remainder.
    """
    (count, _, height, width), (_, channels, rows, columns) = y.shape, weight.shape
    kernel = weight.permute(2, 0, 3, 1).flatten(2)
    sources = y.permute(3, 2, 0, 1).flatten(1, 2)
    bands, wide = height + (rows - 1) // down, (width - 1) * across + columns
    x = y.new_zeros(down, bands * count, wide * channels)
    for column, row in product(range(width), range(rows)):
        top, left = row // down * count, column * across * channels
        place = x[row % down, top : top + height * count, left : left + columns * channels]
        place.addmm_(sources[column], kernel[row])
    x = x.view(down, bands, count, wide, channels).permute(2, 1, 0, 3, 4).flatten(1, 2)
    return x[:, : (height - 1) * down + rows].permute(0, 3, 1, 2)
