"""What the training of every head shares: its data in a standard frame, and the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from reaas.bounds import Graph, Layer, Linear
from reaas.certification.ridge import class_weights
from reaas.errors import DataError

WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Task:
    """Training features, centred, turned to their principal axes and scaled to a spread of 1.

    Encoders differ in scale by orders of magnitude. In this frame one set of rates suits them all,
    and a temperature or a sigma is a share of the spread. The frame keeps ratios of distances.
    """

    x: Tensor
    y: Tensor
    class_count: int
    mean: Tensor
    axes: Tensor
    spread: float

    @classmethod
    def of(cls, features: np.ndarray, targets: np.ndarray) -> "Task":
        mean = torch.from_numpy(features.mean(axis=0, dtype=np.float64))
        blocks = np.array_split(features, len(features) // 4096 + 1)
        centred = ((torch.tensor(block, dtype=torch.float64) - mean) for block in blocks)
        variances, axes = torch.linalg.eigh(
            sum(block.T @ block for block in centred) / len(features)
        )
        spread, axes = float(variances.sum().sqrt()), axes.flip(1)
        if not spread > 1e-7 * float(mean.norm()):
            raise DataError("every training input has the same features, so nothing can be learnt")
        x = torch.cat([((torch.tensor(block) - mean) @ axes / spread).float() for block in blocks])
        return cls(x, torch.from_numpy(targets), int(targets.max()) + 1, mean, axes, spread)

    @cached_property
    def weights(self) -> Tensor:
        """Of each class in a loss, so that a rare one is not given up."""
        return torch.from_numpy(class_weights(self.y.numpy(), self.class_count)).float()

    def select(self, rows: Tensor) -> "Task":
        return replace(self, x=self.x[rows], y=self.y[rows])

    def graph(self, first: Linear, rest: Sequence[Layer] = ()) -> Graph:
        """A network trained in this frame, as a float64 graph on the features as they came."""
        first = first.to("cpu", torch.float64)
        assert first.bias is not None
        weight = first.weight @ self.axes.T / self.spread
        layers = [Linear(weight, first.bias - weight @ self.mean), *rest]
        return Graph.chain(self.mean.shape, layers).to("cpu", torch.float64)


@dataclass(frozen=True)
class Fit:
    """One training run. `tick` is called after each step."""

    task: Task
    steps: int
    generator: torch.Generator
    tick: Callable[[], None]

    def descend(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        optimizers: Sequence[torch.optim.Optimizer],
        batch: int,
    ) -> None:
        groups = [(group, group["lr"]) for own in optimizers for group in own.param_groups]
        waiting = torch.empty(0, dtype=torch.long)
        for step in range(self.steps):
            if len(waiting) < batch:
                waiting = torch.randperm(len(self.task.y), generator=self.generator)
            rows, waiting = waiting[:batch], waiting[batch:]
            for group, peak in groups:
                group["lr"] = peak * rate_share((step + 0.5) / self.steps)
            loss(self.task.x[rows], self.task.y[rows]).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            self.tick()

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self.generator)


def rate_share(elapsed: float) -> float:
    """The learning rate's schedule: a short rise, then a straight fall to zero."""
    return min(elapsed / WARM_UP_SHARE, (1 - elapsed) / (1 - WARM_UP_SHARE))
