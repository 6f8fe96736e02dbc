"""The backend for image models of `transformers`, such as DINOv2, ViT and ResNet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kinds.facts import Precision
from models.encoder import EncoderError, prefixed, tensors_under
from models.image.front import resize_matrix, sharp_resize_matrix
from models.image.pixels import PixelEncoder
from models.pretrained.adapter import Adapter
from models.pretrained.pooling import as_tokens, check_pooling, image_output, own_features, pool
from models.pretrained.published import Published
from models.pretrained.replay import Replayed

MAX_SIZE = 1024
OWN = "own"  # in place of a pooling: the model's published embedding
_SETTINGS = ("size", "pooling", "mean", "std")
# A file names these only where they differ, so that an encoder without them keeps its digest.
_LATER_SETTINGS = {
    "precision": "bfloat16",
    "width": None,
    "bgr": False,
    "layers": None,
}
# Pixels that go through the network at once. More would leave a processor's cache.
_BLOCK_PIXELS = {"cpu": 8 * 112**2, "cuda": 128 * 224**2}


@dataclass(frozen=True, eq=False)
class VisionEncoder(PixelEncoder):
    """Features come from the published weights, in float32. An adapter serves noisy draws only."""

    backend: ClassVar[str] = "vision"

    published: Published
    size: int  # the height, and the width too unless that is given
    pooling: str
    mean: Sequence[float]
    std: Sequence[float]
    adapter: Adapter | None = None
    precision: Precision = "bfloat16"
    width: int | None = None
    bgr: bool = False
    layers: Sequence[int] | None = None  # the blocks, from 1, whose tokens are pooled
    terms: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooling != OWN:
            check_pooling(self.pooling)
        elif self.layers:
            raise EncoderError("with --layers, this model needs a --pooling, such as cls or mean")
        if self.precision not in get_args(Precision):
            raise EncoderError(f"--precision is float32 or bfloat16, not {self.precision!r}")
        if (side := max(self.input_shape)) > MAX_SIZE:
            raise EncoderError(f"--size must be at most {MAX_SIZE}, not {side}")
        if self.adapter and self.adapter.size != self.size:
            raise EncoderError(f"the adapter is for --size {self.adapter.size}, not {self.size}")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (
            self.published.image_config.get("num_channels", 3),
            self.size,
            self.width or self.size,
        )

    @cached_property
    def dimension(self) -> int:
        return self.forward(torch.zeros(1, *self.input_shape, device=self.device)).shape[1]

    @property
    def block_size(self) -> int:
        return max(1, _BLOCK_PIXELS.get(self.device.type, 0) // math.prod(self.input_shape[1:]))

    @cached_property
    def network(self) -> nn.Module:
        return self.published.network(self.device)

    def forward(self, inputs: Tensor) -> Tensor:
        # Each shape's recording takes memory, so only the two usual ones get one.
        is_usual = len(inputs) in (1, self.block_size)
        return (self._for_features if is_usual else self._for_features.directly)(inputs.float())

    def read(self, network: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The float32 features of normalised inputs, and the last block's tokens."""
        inputs = inputs.flip(1) if self.bgr else inputs
        output = image_output(network, pixel_values=inputs, output_hidden_states=bool(self.layers))
        tokens = as_tokens(output.last_hidden_state).float()
        if self.layers:
            return self._pooled_blocks(output.hidden_states[1:], self.layers), tokens
        if self.pooling == OWN:
            return own_features(network, output).float(), tokens
        return pool(self.pooling, tokens), tokens

    def _pooled_blocks(self, blocks: Sequence[Tensor], layers: Sequence[int]) -> Tensor:
        """Blocks differ widely in scale, so each pooled vector gets length 1."""
        if not set(layers) <= set(range(1, len(blocks) + 1)) or len(set(layers)) < len(layers):
            raise EncoderError(f"--layers takes different numbers from 1 to {len(blocks)}")
        tokens = [as_tokens(blocks[layer - 1]).float() for layer in layers]
        parts = [pool(name, each) for each in tokens for name in self.pooling.split("+")]
        return torch.cat([F.normalize(part) for part in parts], dim=1)

    @property
    def resize_for_draws(self) -> Callable[[int, int], Tensor]:
        """Without an adapter, a draw with next to no noise gives the served features."""
        return sharp_resize_matrix if self.adapter else resize_matrix

    def _noisy_block(self, images: Tensor, sigma: float) -> Tensor:
        if self.adapter is None:
            return self._view_block(images)
        images = images.to(self._dtype)
        return self._for_draws(images, images.new_full((1, 1, 1, 1), sigma))

    def _view_block(self, images: Tensor) -> Tensor:
        return self._for_views(images.to(self._dtype))

    @property
    def _dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    @cached_property
    def _for_features(self) -> Replayed:
        network = self.network
        return Replayed(lambda inputs: self.read(network, inputs)[0], self.device)

    @cached_property
    def _for_views(self) -> Replayed:
        network = self._in_precision(self.published.network(self.device))
        return Replayed(lambda images: self.read(network, self.normalised(images))[0], self.device)

    @cached_property
    def _for_draws(self) -> Replayed:
        assert self.adapter
        self.adapter.merge_into(network := self.published.network(self.device))
        network = self._in_precision(network)
        denoiser = self._in_precision(self.adapter.denoiser(self.input_shape[0]).to(self.device))

        def features(noisy: Tensor, sigma: Tensor) -> Tensor:
            denoised = denoiser(noisy, sigma).contiguous()  # else normalising it is slow
            return self.read(network, self.normalised(denoised))[0]

        return Replayed(features, self.device)

    def _in_precision(self, network: nn.Module) -> nn.Module:
        """With copies of the weights: how a file's bytes lie in memory would move the last bit."""
        for weight in network.parameters():
            weight.data = weight.data.to(self._dtype, copy=True)
        return network.to(self._dtype)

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
