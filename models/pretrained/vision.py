"""The backend for image models of `transformers`, such as DINOv2, ViT and ResNet."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, get_args

import torch
from torch import Tensor, nn

from models.encoder import EncoderError, prefixed, tensors_under
from models.image.front import resize_matrix, sharp_resize_matrix
from models.image.pixels import PixelEncoder
from models.precision import bfloat16_on
from models.pretrained.adapter import Adapter
from models.pretrained.denoiser import Denoiser
from models.pretrained.pooling import as_tokens, check_pooling, pool
from models.pretrained.published import Published, read_json
from reaas.schemas.encoders import Precision

MAX_SIZE = 1024
_SETTINGS = ("size", "pooling", "mean", "std")
# A file names these only where they differ, so that an encoder without them keeps its digest.
_LATER_SETTINGS: dict[str, Any] = {"precision": "bfloat16"}
# Pixels that go through the network at once. More would leave a processor's cache.
_BLOCK_PIXELS = {"cpu": 8 * 112**2, "cuda": 128 * 224**2}


@dataclass(frozen=True, eq=False)
class VisionEncoder(PixelEncoder):
    """Features come from the published weights, in float32. An adapter serves noisy draws only."""

    backend: ClassVar[str] = "vision"

    published: Published
    size: int
    pooling: str
    mean: Sequence[float]
    std: Sequence[float]
    adapter: Adapter | None = None
    precision: Precision = "bfloat16"
    terms: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        super().__post_init__()
        check_pooling(self.pooling)
        if self.precision not in get_args(Precision):
            raise EncoderError(f"--precision is float32 or bfloat16, not {self.precision!r}")
        if self.size > MAX_SIZE:
            raise EncoderError(f"--size must be at most {MAX_SIZE}, not {self.size}")
        if self.adapter and self.adapter.size != self.size:
            raise EncoderError(f"the adapter is for --size {self.adapter.size}, not {self.size}")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.published.config.get("num_channels", 3), self.size, self.size

    @cached_property
    def dimension(self) -> int:
        return self.forward(torch.zeros(1, *self.input_shape, device=self.device)).shape[1]

    @property
    def block_size(self) -> int:
        return max(1, _BLOCK_PIXELS.get(self.device.type, 0) // self.size**2)

    @cached_property
    def network(self) -> nn.Module:
        return self.published.network(self.device)

    def forward(self, inputs: Tensor) -> Tensor:
        return pool(self.pooling, tokens_of(self.network, inputs.float()))

    @property
    def resize_for_draws(self) -> Callable[[int, int], Tensor]:
        """Without an adapter, a draw with next to no noise gives the served features."""
        return sharp_resize_matrix if self.adapter else resize_matrix

    def _noisy_block(self, images: Tensor, sigma: float) -> Tensor:
        denoiser, network = self._drawing_networks
        images = images.to(getattr(torch, self.precision))
        with bfloat16_on(self.device):
            if denoiser is not None:
                images = denoiser(images, images.new_full((1, 1, 1, 1), sigma))
            return pool(self.pooling, tokens_of(network, self.normalised(images)).float())

    @cached_property
    def _drawing_networks(self) -> tuple[Denoiser | None, nn.Module]:
        dtype = getattr(torch, self.precision)
        network, denoiser = self.published.network(self.device), None
        if self.adapter:
            self.adapter.merge_into(network)
            denoiser = self.adapter.denoiser(self.input_shape[0]).to(self.device, dtype)
        return denoiser, network.to(dtype)

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = prefixed("network/", self.published.weights)
        tensors |= prefixed("adapter/", self.adapter.tensors if self.adapter else {})
        header = {name: getattr(self, name) for name in ("backend", *_SETTINGS)}
        for name, usual in _LATER_SETTINGS.items():
            if getattr(self, name) != usual:
                header[name] = getattr(self, name)
        adapter = self.adapter.header() if self.adapter else None
        return tensors, header | {"config": self.published.config, "adapter": adapter}

    @classmethod
    def from_file(
        cls, tensors: dict[str, Tensor], header: dict[str, Any], device: torch.device
    ) -> "VisionEncoder":
        adapter = header["adapter"]
        return cls(
            Published(header["config"], tensors_under("network/", tensors)),
            **{name: header[name] for name in (*_SETTINGS, "terms", "provenance")},
            **{name: header[name] for name in _LATER_SETTINGS if name in header},
            adapter=adapter and Adapter.of(tensors_under("adapter/", tensors), adapter),
            device=device,
        )

    @classmethod
    def from_folder(cls, folder: Path, published: Published) -> "VisionEncoder":
        """The size, mean and std are the model's own. The resizing is ours, and crops nothing."""
        processor = read_json(folder / "preprocessor_config.json", {})
        sizes = [processor.get("do_center_crop") and processor.get("crop_size")]
        sizes += [processor.get("size"), published.config.get("image_size"), 224]
        size = next(filter(None, sizes))
        if isinstance(size, dict):
            size = size.get("height") or size["shortest_edge"]
        normalises = processor.get("do_normalize", True)
        has_class_token = any("cls_token" in name for name in published.weights)
        encoder = cls(published, size, "cls" if has_class_token else "mean", [0], [1])
        if normalises and "image_mean" in processor:
            return replace(encoder, mean=processor["image_mean"], std=processor["image_std"])
        return encoder


def tokens_of(network: nn.Module, inputs: Tensor) -> Tensor:
    """The last layer's tokens: inputs x tokens x width."""
    any_size = {"interpolate_pos_encoding": True}
    takes = inspect.signature(network.forward).parameters
    options = {name: value for name, value in any_size.items() if name in takes}
    return as_tokens(network(pixel_values=inputs, **options).last_hidden_state)
