"""What adaptation trains: a denoiser, and low-rank changes that can be switched on and off."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.encoder import prefixed, tensors_under
from models.pretrained.adapter import Adapter, Denoiser, adaptable_layers
from reaas.certification.methods.bounds.orthogonal import whitened

RANK = 16
# A step turns a matrix by about this much, and moves a bias or a gain by at most the last.
_DENOISER_RATE, _LAYER_RATE, _VECTOR_RATE = 0.02, 0.004, 0.002


class Student(nn.Module):
    """The frozen network is no part of its state, so a checkpoint is small."""

    def __init__(self, network: nn.Module, channels: int) -> None:
        super().__init__()
        self._layers = adaptable_layers(network)
        self.denoiser, self.down, self.up = (
            Denoiser(channels),
            nn.ParameterDict(),
            nn.ParameterDict(),
        )
        for key, layer in self._layers.items():
            rows, columns = layer.weight.flatten(1).shape
            rank = min(RANK, rows, columns)
            self.down[key] = nn.Parameter(nn.init.orthogonal_(torch.empty(rank, columns)))
            self.up[key] = nn.Parameter(torch.zeros(rows, rank))
        # Layers differ in scale, so each change is a share of its own layer's.
        self._scales = {
            key: float(layer.weight.norm()) / min(layer.weight.flatten(1).shape) ** 0.5
            for key, layer in self._layers.items()
        }

    @torch.no_grad()
    def start_from(self, adapter: Adapter) -> None:
        self.denoiser.load_state_dict(tensors_under("denoiser/", adapter.tensors))
        for key, scale in self._scales.items():
            self.down[key].copy_(adapter.tensors[f"down/{key}"])
            self.up[key].copy_(adapter.tensors[f"up/{key}"].float() / scale)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Within this, the network is the student. Outside it, the teacher."""
        hooks = [
            layer.register_forward_hook(partial(self._changed, key))
            for key, layer in self._layers.items()
        ]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()

    def _changed(self, key: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        down, up = self.down[key], self.up[key] * self._scales[key]
        if isinstance(layer, nn.Conv2d):
            kernels = down.view(-1, *layer.weight.shape[1:])
            narrow = F.conv2d(inputs[0], kernels, None, layer.stride, layer.padding, layer.dilation)
            return output + F.conv2d(narrow, up[..., None, None])
        narrow = F.linear(inputs[0], down).flatten(0, -2)
        return torch.addmm(output.flatten(0, -2), narrow, up.T).view_as(output)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Each group's `peak` is its highest rate."""
        own = list(self.denoiser.parameters())
        biases = [weight for weight in own if weight.ndim == 1]
        matrices = [
            {"params": [weight for weight in own if weight.ndim > 1], "peak": _DENOISER_RATE},
            {"params": [*self.down.values(), *self.up.values()], "peak": _LAYER_RATE},
        ]
        vectors = [{"params": biases, "peak": _VECTOR_RATE}]
        return [_Muon(matrices), torch.optim.Adam(vectors, betas=(0.9, 0.99))]

    @torch.no_grad()
    def tensors(self) -> dict[str, Tensor]:
        """As an adapter holds them."""
        tensors = prefixed("denoiser/", self.denoiser.state_dict())
        tensors |= prefixed("down/", dict(self.down))
        tensors |= prefixed("up/", {key: up * self._scales[key] for key, up in self.up.items()})
        return {name: value.detach().cpu().half().contiguous() for name, value in tensors.items()}


class _Muon(torch.optim.Optimizer):
    """torch's own takes no convolutions, and works in bfloat16, which most processors emulate."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                gradient = weight.grad.flatten(1)[None]
                is_tall = gradient.shape[1] > gradient.shape[2]
                step = whitened(gradient.mT if is_tall else gradient, self.state[weight])
                weight.sub_((step.mT if is_tall else step).reshape(weight.shape), alpha=group["lr"])
