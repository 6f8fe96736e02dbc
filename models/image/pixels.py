"""What every image backend shares: the front layer, and features in blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from kinds.facts import Precision
from models.encoder import EncoderError
from models.image.front import Front, resize_matrix

_FULL_BLOCKS = {"cpu": 32, "cuda": 512}  # the most images; a lone draw takes as long as all
_front = lru_cache(maxsize=64)(Front)


class PixelEncoder(ABC):
    """A network on images of `input_shape`, which sees `(pixels - mean) / std`."""

    modality: ClassVar[str] = "image"

    mean: Sequence[float]
    std: Sequence[float]
    device: torch.device
    precision: Precision = "float32"  # of draws and views

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """Channels, height and width."""

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @property
    @abstractmethod
    def block_size(self) -> int:
        """How many images to take through the network at once."""

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """The features of normalised float64 NCHW inputs. A row depends on its own input alone."""

    def __post_init__(self) -> None:
        shape = self.input_shape
        if len(shape) != 3 or shape[0] not in (1, 3) or min(shape) < 1:
            raise EncoderError(f"the input must be 1 or 3 channels x height x width, not {shape}")
        object.__setattr__(self, "device", torch.device(self.device))
        object.__setattr__(self, "mean", _for_each_channel("mean", self.mean, shape[0]))
        object.__setattr__(self, "std", _for_each_channel("std", self.std, shape[0]))
        if min(self.std) <= 0:
            raise EncoderError("std must be positive")

    def front(self, shape: Sequence[int]) -> Front:
        """The front layer for images of this (channels, height, width)."""
        return _front(tuple(shape), self.input_shape, self.mean, self.std, self.device)

    def front_of(self, pixels: np.ndarray) -> Front:
        _, height, width, channels = pixels.shape
        return self.front((channels, height, width))

    def rescaling_of(self, pixels: np.ndarray) -> Front:
        """The front layer without mean and std, which come after any noise."""
        source, channels = self.front_of(pixels).source, self.input_shape[0]
        unchanged = (0.0,) * channels, (1.0,) * channels
        return _front(source, self.input_shape, *unchanged, self.device, self.resize_for_draws)

    @property
    def resize_for_draws(self) -> Callable[[int, int], Tensor]:
        return resize_matrix

    def normalised(self, images: Tensor) -> Tensor:
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        return (images - mean) / std

    def features(self, pixels: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """Float32 features of an NHWC array, or of HWC arrays of any sizes.

        Pixels are uint8, or floats in [0, 1].
        """
        if not isinstance(pixels, np.ndarray):
            return np.concatenate([self.features(image[None]) for image in pixels])
        return self.exact_features(pixels).float().cpu().numpy()

    @torch.no_grad()
    def exact_features(self, pixels: np.ndarray) -> Tensor:
        """The features as the network gives them, before they are rounded to float32."""
        front, step = self.front_of(pixels), self.block_size
        features = torch.empty(len(pixels), self.dimension, dtype=torch.float64, device=self.device)
        for start in range(0, len(pixels), step):
            block = slice(start, start + step)
            features[block] = self.forward(front.forward(pixels[block]))
        return features

    @torch.inference_mode()
    def noisy_features(self, images: Tensor, sigma: float) -> Tensor:
        """The features of NCHW pixels at the network's size, which carry noise of `sigma`."""
        return self._in_full_blocks(partial(self._noisy_block, sigma=sigma), images)

    @torch.inference_mode()
    def view_features(self, images: Tensor) -> Tensor:
        """The features of NCHW pixels at the network's size, bit for bit the same in any batch."""
        return self._in_full_blocks(self._view_block, images)

    def _noisy_block(self, images: Tensor, sigma: float) -> Tensor:
        return self._view_block(images)

    def _view_block(self, images: Tensor) -> Tensor:
        return self.forward(self.normalised(images))

    @property
    def full_block_size(self) -> int:
        return min(self.block_size, _FULL_BLOCKS.get(self.device.type, 1))

    def _in_full_blocks(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """A network rounds differently for each shape and layout, so it only ever sees one."""
        rows = []
        for block in images.split(self.full_block_size):
            padded = block.new_zeros(self.full_block_size, *self.input_shape)
            padded[: len(block)] = block
            rows.append(network(padded)[: len(block)])
        return torch.cat(rows)


def _for_each_channel(name: str, values: Sequence[float], channels: int) -> tuple[float, ...]:
    numbers = tuple(float(value) for value in values)
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        raise EncoderError(f"{name} takes one finite number, or one a channel ({channels})")
    return numbers * (channels // len(numbers))
