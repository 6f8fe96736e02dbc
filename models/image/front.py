"""The affine map from a client's image to a network's input: resize, colour, normalise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from reaas.bounds import Conv, Layer, Resample, Shape, spectral_norm
from reaas.errors import InputError

MAX_SIDE = 65_535
LUMINANCE = (0.299, 0.587, 0.114)
_BAND_VALUES = 2**22


def resize_matrix(source: int, target: int) -> Tensor:
    """Bilinear weights, target x source. The triangle widens when shrinking, to antialias."""
    ratio = source / target
    centres = (torch.arange(target, dtype=torch.float64) + 0.5) * ratio
    distances = (torch.arange(source, dtype=torch.float64) + 0.5 - centres[:, None]).abs_()
    weights = distances.div_(-max(ratio, 1)).add_(1).clamp_(min=0)
    return weights.div_(weights.sum(dim=1, keepdim=True))


def sharp_resize_matrix(source: int, target: int) -> Tensor:
    """Keeps every cosine wave that both sizes can hold, at full strength, and drops the others.

    Its norm is sqrt(target / source), the least that keeps brightness. Bilinear weights have that
    norm or more and fade fine detail too, so noise that is added after them hides more.
    """
    waves = min(source, target)
    return _cosines(target, waves).T @ _cosines(source, waves) * math.sqrt(target / source)


def _cosines(length: int, count: int) -> Tensor:
    """The first rows of the orthonormal cosine transform."""
    centres = (torch.arange(length, dtype=torch.float64) + 0.5) * (math.pi / length)
    rows = (torch.arange(count)[:, None] * centres).cos_()
    return rows.div_(rows.norm(dim=1, keepdim=True))


@dataclass(frozen=True)
class Front:
    """The map for images of one shape. Both shapes are (channels, height, width)."""

    source: Shape
    target: Shape
    mean: tuple[float, ...]
    std: tuple[float, ...]
    device: torch.device
    resize: Callable[[int, int], Tensor] = resize_matrix

    @property
    def resizes(self) -> bool:
        return self.source[1:] != self.target[1:]

    def forward(self, pixels: np.ndarray) -> Tensor:
        """Float64 NCHW inputs of the network, from NHWC pixels: uint8, or floats in [0, 1]."""
        x = self._resized(pixels) if self.resizes else self._tensor(pixels)
        colours, offset = self._colour_map
        if pixels.dtype == np.uint8:
            x /= 255
        if self.source[0] != self.target[0]:
            x = x @ colours.T + offset
        elif any(self.mean) or set(self.std) != {1}:
            x = torch.addcmul(offset, x, colours.diagonal())
        return x.permute(0, 3, 1, 2)

    def layers(self) -> list[Layer]:
        """The same map on NCHW pixels in [0, 1], as layers to put ahead of the network."""
        colours, offset = self._colour_map
        resize: list[Layer] = [Resample(*self._resize_matrices())] if self.resizes else []
        return [*resize, Conv(colours[..., None, None], offset)]

    @cached_property
    def norm(self) -> float:
        """The linear part is a Kronecker product, so its norm is the product of its factors'."""
        sides = map(partial(_resize_norm, self.resize), self.source[1:], self.target[1:])
        return spectral_norm(self._colour_map[0]) * math.prod(sides)

    @cached_property
    def roots(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Square factors S, for channels, rows and columns, with S S^T = W W^T.

        They map the L2 ball onto the same set as the front layer W does, at the network's own
        size. None stands for the identity, and a vector for a diagonal.
        """
        mix = self._colour_map[0]
        colours = mix.diagonal() if self.source[0] == self.target[0] else _root(mix)
        if not self.resizes:
            return colours, None, None
        rows, columns = self._resize_matrices()
        return colours, _root(rows), _root(columns)

    def stretch(self, steps: Tensor) -> Tensor:
        """Apply S, which is symmetric, to NCHW steps of the network's size."""
        colours, rows, columns = self.roots
        values, colours = steps.movedim(1, -1), colours.to(steps.dtype)
        # A whole row of gains, since torch is slow to broadcast along so short an axis.
        row = colours.expand(steps.shape[3], -1).contiguous() if colours.ndim == 1 else None
        steps = (values @ colours if row is None else values * row).movedim(-1, 1)
        if rows is None or columns is None:
            return steps
        return rows.to(steps.dtype) @ steps @ columns.to(steps.dtype)

    @cached_property
    def _colour_map(self) -> tuple[Tensor, Tensor]:
        mixes = {(1, 3): [[1.0]] * 3, (3, 1): [LUMINANCE]}
        mix = np.array(mixes.get((self.source[0], self.target[0]), np.eye(self.target[0])))
        mean, std = np.array(self.mean), np.array(self.std)
        return self._tensor(mix / std[:, None]), self._tensor(-mean / std)

    def _resize_matrices(self) -> tuple[Tensor, Tensor]:
        rows, columns = map(self.resize, self.source[1:], self.target[1:])
        return rows.to(self.device), columns.to(self.device)

    def _resized(self, pixels: np.ndarray) -> Tensor:
        """Band by band, so that a photograph is never whole in float64."""
        rows, columns = self._resize_matrices()
        count, height, width, channels = pixels.shape
        total = rows.new_zeros(count, len(rows), channels * len(columns))
        step = max(1, _BAND_VALUES // (count * max(width, len(columns)) * channels))
        for top in range(0, height, step):
            band = self._tensor(pixels[:, top : top + step]).mT @ columns.T
            total += rows[:, top : top + step] @ band.flatten(2)
        return total.unflatten(2, (channels, -1)).mT

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self.device).double()


def check_sides(shape: Shape) -> None:
    """The matrices that resize an image grow with its sides, however few its pixels."""
    if max(shape) > MAX_SIDE:
        raise InputError(f"the image has a side of more than {MAX_SIDE:,} pixels")


@lru_cache(maxsize=4096)
def _resize_norm(resize: Callable[[int, int], Tensor], source: int, target: int) -> float:
    return 1.0 if source == target else spectral_norm(resize(source, target))


def _root(matrix: Tensor) -> Tensor:
    """Not through `matrix @ matrix.T`, which underflows and loses the small singular values."""
    vectors, values, _ = torch.linalg.svd(torch.linalg.qr(matrix.T, "r").R.T, full_matrices=False)
    return vectors * values @ vectors.T
