"""An adapter: a denoiser, and a low-rank change to each layer of one network. And its file."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from models.encoder import MALFORMED, EncoderError, tensors_under

FORMAT_VERSION = 1
_METADATA = "reaas_adapter"
WIDTHS = (32, 64, 96)  # at a half, a quarter and an eighth of the image's side
_PIXEL_SPREAD = 0.25


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.gains = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        gains = 1 + level * self.gains[:, None, None]
        return x + self.second((self.first(x) * gains).relu_())


class Denoiser(nn.Module):
    """A small U-Net that guesses the clean image, told how strong the noise is."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half, quarter, eighth = WIDTHS
        self.enter = nn.Conv2d(channels, half, 4, stride=2, padding=1)
        self.down = nn.ModuleList(
            [nn.Conv2d(half, quarter, 2, 2), nn.Conv2d(quarter, eighth, 2, 2)]
        )
        self.up = nn.ModuleList(
            [nn.Conv2d(eighth, 4 * quarter, 1), nn.Conv2d(quarter, 4 * half, 1)]
        )
        self.blocks = nn.ModuleList(map(_Block, (*WIDTHS, *reversed(WIDTHS))))
        self.leave = nn.Conv2d(half, 4 * channels, 3, padding=1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """`noisy` is NCHW pixels of any size, and `sigma` is N x 1 x 1 x 1."""
        height, width = noisy.shape[2:]
        x = (noisy - 0.5) / (sigma.square() + _PIXEL_SPREAD**2).sqrt()
        x = F.pad(x, (0, -width % 8, 0, -height % 8))
        x = self.enter(x.contiguous(memory_format=torch.channels_last))
        level, blocks, skips = (sigma / 0.4).log(), iter(self.blocks), []
        for down in self.down:
            skips.append(x := next(blocks)(x, level))
            x = down(x)
        x = next(blocks)(next(blocks)(x, level), level)
        for up in self.up:
            x = next(blocks)(F.pixel_shuffle(up(x), 2) + skips.pop(), level)
        return 0.5 + _PIXEL_SPREAD * F.pixel_shuffle(self.leave(x), 2)[..., :height, :width]


@dataclass(frozen=True, eq=False)
class Adapter:
    """`tensors` are `denoiser/NAME`, and `down/LAYER` and `up/LAYER`, whose product is a change."""

    tensors: dict[str, Tensor]
    size: int
    noise: tuple[float, float]  # the least and the greatest sigma that it was trained on

    def denoiser(self, channels: int) -> Denoiser:
        denoiser = Denoiser(channels)
        denoiser.load_state_dict(tensors_under("denoiser/", self.tensors))
        return denoiser.requires_grad_(False).eval()

    def merge_into(self, network: nn.Module) -> None:
        layers, downs = adaptable_layers(network), tensors_under("down/", self.tensors)
        if not downs.keys() <= layers.keys():
            raise EncoderError("the adapter was trained for another network, or other weights")
        for key, down in downs.items():
            weight = layers[key].weight
            change = self.tensors[f"up/{key}"].to(weight) @ down.to(weight)
            # A new tensor, since the old one is shared with the network that sees no noise.
            layers[key].weight = nn.Parameter(weight + change.view_as(weight), requires_grad=False)

    def header(self) -> dict[str, Any]:
        return {"size": self.size, "noise": self.noise}

    @classmethod
    def of(cls, tensors: dict[str, Tensor], header: dict[str, Any]) -> "Adapter":
        least, most = map(float, header["noise"])
        return cls(tensors, int(header["size"]), (least, most))


def adaptable_layers(network: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """Linear layers and convolutions, by a hash of their weights.

    Unlike a module's name, that outlasts the library's releases, and fits no other network.
    """
    layers: dict[str, nn.Linear | nn.Conv2d] = {}
    for name, layer in network.named_modules():
        is_dense = isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1
        if is_dense and not name.startswith("pooler"):
            content = layer.weight.detach().to("cpu", torch.float32).contiguous().numpy()
            layers[hashlib.sha256(content.data).hexdigest()[:16]] = layer
    return layers


def save_adapter(adapter: Adapter, path: Path, provenance: dict[str, Any]) -> None:
    header = adapter.header() | {"format_version": FORMAT_VERSION, "provenance": provenance}
    save_file(adapter.tensors, path, {_METADATA: json.dumps(header)})


def load_adapter(path: Path) -> Adapter:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[_METADATA])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (version := header["format_version"]) != FORMAT_VERSION:
            raise EncoderError(
                f"{path} has format version {version}, and this release reads {FORMAT_VERSION}"
            )
        return Adapter.of(tensors, header)
    except (SafetensorError, OSError, *MALFORMED) as error:
        raise EncoderError(f"{path} is not a file from `reaas-server adapt`: {error!r}") from error
