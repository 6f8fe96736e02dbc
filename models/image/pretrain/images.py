"""Training images on the device, their random views, and the trainer that recipes build on.

Views are made for a whole batch at once, of NCHW floats in [0, 1].
"""

import hashlib
import math
import warnings
from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.training import Trainer
from reaas.bounds import Graph
from reaas.data import Dataset, ReaderLimits, to_pixels
from reaas.errors import DataError, InputError

MEAN = 0.5  # every recipe's network sees pixels less this


@dataclass(frozen=True)
class Images:
    """`pixels` is uint8 NCHW. `labels` counts the classes from 0."""

    pixels: Tensor
    labels: Tensor | None

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, positions: Tensor | slice) -> Tensor:
        return self.pixels[positions].float() / 255

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[1:])

    def required_labels(self) -> tuple[Tensor, int]:
        """The labels, and the number of classes."""
        if self.labels is None or not self.labels.any():
            raise DataError("this recipe needs labels, of at least two classes")
        return self.labels, int(self.labels.max()) + 1

    def digest(self) -> str:
        digest = hashlib.sha256(self.pixels.cpu().numpy().data)
        if self.labels is not None:
            digest.update(self.labels.cpu().numpy().data)
        return digest.hexdigest()


def load_images(data: Dataset, size: int, device: str = "cpu") -> Images:
    """Resize every image, and leave out the unreadable ones with a warning that names them.

    The images stay grey if all of them are.
    """
    blocks: list[Tensor] = []
    kept: list[int] = []
    start = 0
    for batch in data.batches():
        if isinstance(batch, np.ndarray):
            blocks.append(_resized(batch, size))
            kept.extend(range(start, start + len(batch)))
        else:
            for position, raw in enumerate(batch, start):
                try:
                    blocks.append(_resized(to_pixels(raw, ReaderLimits.max_pixels)[None], size))
                    kept.append(position)
                except InputError as error:
                    warnings.warn(f"left out {data.ids[position]}: {error}", stacklevel=2)
        start += len(batch)
    if len(kept) < 2:
        raise DataError("pre-training needs at least two readable images")
    channels = max(block.shape[1] for block in blocks)
    pixels = torch.cat([block.expand(-1, channels, -1, -1) for block in blocks]).contiguous()
    if data.labels is None:
        return Images(pixels.to(device), None)
    _, labels = np.unique(np.array(data.labels)[kept], return_inverse=True)
    return Images(pixels.to(device), torch.from_numpy(labels).to(device))


def _resized(pixels: np.ndarray, size: int) -> Tensor:
    x = torch.tensor(pixels).permute(0, 3, 1, 2)
    x = x.float() if x.dtype == torch.uint8 else x.float() * 255
    return F.interpolate(x, size, mode="bilinear", antialias=True).round().clamp(0, 255).byte()


@dataclass(frozen=True)
class Augmentation:
    least_area: float = 1.0  # of the image that a crop keeps
    stretch: float = 1.0  # the largest ratio of a crop's sides
    shift: float = 0.125  # of a side, where the crop leaves less room than that
    flip: bool = True
    jitter: float = 0.0  # of brightness, contrast and saturation; a quarter of it for hue
    grey_share: float = 0.0

    def __call__(self, images: Tensor) -> Tensor:
        views = self._cropped(images)
        return self._recoloured(views) if self.jitter or self.grey_share else views

    def _cropped(self, images: Tensor) -> Tensor:
        side = _uniform(images, self.least_area, 1).sqrt()
        ratio = (_uniform(images, -0.5, 0.5) * math.log(self.stretch)).exp()
        across = self._samples(images, (side * ratio).clamp(max=1), images.shape[3])
        down = self._samples(images, (side / ratio).clamp(max=1), images.shape[2])
        if self.flip:
            across = torch.where(_uniform(images, 0, 1) < 0.5, -across, across)
        grid = torch.cat(torch.broadcast_tensors(across.mT, down.mT.transpose(1, 2)), dim=3)
        # A pure shift keeps whole pixels, so that the views are as sharp as a client's images.
        mode = "nearest" if self.least_area == self.stretch == 1 else "bilinear"
        return F.grid_sample(images, grid, mode, "reflection", align_corners=False)

    def _samples(self, images: Tensor, extent: Tensor, size: int) -> Tensor:
        """Where each view samples one axis, in [-1, 1]."""
        centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
        room = (1 - extent).clamp(min=2 * self.shift)
        return centres * extent + room * _uniform(images, -1, 1)

    def _recoloured(self, images: Tensor) -> Tensor:
        strength = self.jitter * (_uniform(images, 0, 1) < 0.8)
        brightness, contrast, saturation, hue = (
            strength * _uniform(images, -1, 1) for _ in range(4)
        )
        images = images * (1 + brightness)
        images = images + contrast * (images - images.mean(dim=(1, 2, 3), keepdim=True))
        grey = images.mean(dim=1, keepdim=True)
        colour, angle = images - grey, hue * math.pi / 2
        # Rodrigues' formula, about the grey axis.
        across = (colour.roll(1, 1) - colour.roll(-1, 1)) / math.sqrt(3)
        colour = colour * angle.cos() + across * angle.sin()
        saturation = (1 + saturation) * (_uniform(images, 0, 1) >= self.grey_share)
        return (grey + saturation * colour).clamp(0, 1)


# The views of MoCo's and SimCLR's settings for CIFAR-10.
CONTRASTIVE_VIEWS = Augmentation(0.08, stretch=4 / 3, shift=0, jitter=0.4, grey_share=0.2)


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One draw an image."""
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


@dataclass(frozen=True, kw_only=True)
class ImageSettings:
    size: int = 32
    flip: bool = True


class ImageTrainer(Trainer):
    augmentation = Augmentation()

    def __init__(self, images: Images, settings: ImageSettings) -> None:
        super().__init__()
        self.images = images
        self.augmentation = replace(self.augmentation, flip=settings.flip)

    def views(self, positions: Tensor) -> Tensor:
        return self.augmentation(self.images[positions])

    @abstractmethod
    def graph(self) -> Graph:
        """The encoder as it stands, without what only training needs."""
