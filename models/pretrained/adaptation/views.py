"""The clean pictures that adaptation trains on: as varied, cluttered and sharp as photographs."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from models.image.pretrain.images import Augmentation, Images

_CROPS = Augmentation(0.45, stretch=4 / 3, shift=0, jitter=0.35, grey_share=0.02)
_PASTED_SHARE, _THUMBNAIL_SHARE = 0.25, 0.04
_LEAST_CHANCE = 0.1  # of a blank image, beside 1 for one that is nowhere flat


@dataclass(frozen=True, eq=False)
class Views:
    images: Images
    shape: tuple[int, ...]
    device: torch.device

    @cached_property
    def _chances(self) -> Tensor:
        """Drawings and plain backgrounds teach little, so they are seen less."""
        blocks = self.images.pixels.split(256)
        changing = (it.diff(dim=3).any(dim=1).float().mean(dim=(1, 2)) for it in blocks)
        return _LEAST_CHANCE + (1 - _LEAST_CHANCE) * torch.cat([*changing]) ** 4

    def batch(self, count: int) -> Tensor:
        """Random crops. Some get a piece of another pasted in, and some are enlarged thumbnails."""
        channels, size, _ = self.shape
        chosen = self.images[torch.multinomial(self._chances, count, True)].to(self.device)
        if chosen.shape[1] > channels:
            chosen = chosen.mean(dim=1, keepdim=True)
        views = _sharpened(_resized(_CROPS(chosen.expand(-1, channels, -1, -1)), size))
        draws = torch.rand(count).tolist()
        for view, other, draw in zip(views, views.roll(1, 0), draws, strict=True):
            if draw < _PASTED_SHARE:
                side = int(torch.randint(size // 3, 3 * size // 4 + 1, ()))
                top, left = torch.randint(size - side + 1, (2,)).tolist()
                view[:, top : top + side, left : left + side] = _resized(other[None], side)[0]
            elif draw < _PASTED_SHARE + _THUMBNAIL_SHARE:
                thumbnail = _resized(view[None], int(torch.randint(28, 64, ())))
                view.copy_(_resized(thumbnail, size)[0])
        return views


def _resized(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def _sharpened(views: Tensor) -> Tensor:
    """Gives back, by a random amount, the detail that cropping and resizing blurred."""
    blurred = F.avg_pool2d(views, 3, stride=1, padding=1, count_include_pad=False)
    amounts = 1.2 * torch.rand_like(views[:, :1, :1, :1])
    return (views + amounts * (views - blurred)).clamp(0, 1)
