"""Orthogonal layers with MaxMin, and their optimiser. Heads and pre-training share them.

Training uses the *fold*, which takes the absolute value of the second half of the channels. It is
MaxMin in a basis turned by 45 degrees, and takes one pass over the values where MaxMin takes
several. `turn` changes the basis when the layers are exported.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The quintic of the Muon optimiser (Jordan et al., 2024): it drives singular values towards 1.
_QUINTIC = (3.4445, -4.775, 2.0315)


class OrthogonalStack(nn.Module):
    """`depth` layers of one width on the last axis. The square ones start as the identity."""

    slopes: Tensor

    def __init__(
        self, inputs: int, width: int, depth: int, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        entry = torch.eye(width, inputs)
        if inputs != width:
            nn.init.orthogonal_(entry, generator=generator)
        # Both hold matrices along their first axis, so that the optimiser treats them in bulk.
        self.entry = nn.Parameter(entry[None].clone())
        self.body = nn.Parameter(torch.eye(width).repeat(depth - 1, 1, 1))
        self.biases = nn.Parameter(torch.zeros(depth, width))
        self.register_buffer("slopes", torch.tensor([1.0, -1.0]).repeat_interleave(width // 2))

    def matrices(self) -> list[nn.Parameter]:
        return [stack for stack in (self.entry, self.body) if len(stack)]

    def forward(
        self, x: Tensor, between: Callable[[Tensor], Tensor] | None = None, fold_last: bool = True
    ) -> Tensor:
        weights = [weight for stack in self.matrices() for weight in stack.to(x.dtype).unbind()]
        slopes = self.slopes.to(x.dtype)
        for index, bias in enumerate(self.biases.to(x.dtype).unbind()):
            x = F.linear(between(x) if between and index else x, weights[index], bias)
            if fold_last or index < len(weights) - 1:
                x = F.prelu(x.flatten(0, -2), slopes).view(x.shape)
        return x

    @torch.no_grad()
    def export(self, fold_last: bool = True) -> list[tuple[Tensor, Tensor]]:
        """Each layer's float64 weight and bias, for MaxMin. The first one's input is not turned."""
        weights = [nearest_orthogonal(weight) for stack in self.matrices() for weight in stack]
        layers = []
        for index, (weight, bias) in enumerate(zip(weights, self.biases.double(), strict=True)):
            weight = turn(weight) if index else weight
            if fold_last or index < len(weights) - 1:
                weight, bias = turn(weight.T).T, turn(bias)
            layers.append((weight.cpu(), bias.cpu()))
        return layers


def turn(x: Tensor) -> Tensor:
    """Swap the last axis between the fold's basis and MaxMin's. It is its own inverse."""
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first + second, first - second], dim=-1) / math.sqrt(2)


def nearest_orthogonal(matrix: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrix.detach().cpu().double(), full_matrices=False)
    return left @ right


class OrthogonalDescent(torch.optim.Optimizer):
    """Gradient steps along the manifold of orthogonal matrices, by matrix products alone.

    A step is Adam's or, with `whiten`, Muon's: that costs four times as much, and suits deep
    networks on a GPU. Either way `lr` is about the angle that a step turns the rows by.
    """

    def __init__(self, stacks: Iterable[Tensor], lr: float | Tensor, whiten: bool = False) -> None:
        super().__init__(stacks, {"lr": lr})
        self._direction = whitened if whiten else _adam

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for stack in group["params"]:
                rows, gradient = _wide(stack), _wide(stack.grad)
                normal = gradient @ rows.mT
                tangent = torch.baddbmm(gradient, normal + normal.mT, rows, alpha=-0.5)
                moved = rows - self._direction(tangent, self.state[stack]) * group["lr"]
                # One Newton-Schulz step back to the manifold.
                rows.copy_(torch.baddbmm(moved, moved @ moved.mT, moved, beta=1.5, alpha=-0.5))


def _wide(stack: Tensor) -> Tensor:
    return stack if stack.shape[1] <= stack.shape[2] else stack.mT


def _average(state: dict[str, Tensor], name: str, value: Tensor, share: float) -> Tensor:
    if name not in state:
        state[name] = torch.zeros_like(value)
    return state[name].lerp_(value, share)


def _adam(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    mean = _average(state, "mean", gradient, 0.1)
    square = _average(state, "square", gradient.square(), 0.01)
    weight = _average(state, "weight", gradient.new_ones(()), 0.01)
    return mean / (square * (gradient.shape[2] / weight)).sqrt_().add_(1e-9)


def whitened(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    x = gradient.lerp(_average(state, "mean", gradient, 0.1), 0.9)
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    linear, cubic, quintic = _QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x.float()
