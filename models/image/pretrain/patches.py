"""The 1-Lipschitz encoder: orthogonal layers on patches, with shifts between them."""

from typing import NamedTuple

from torch import Tensor, nn

from models.image.pretrain.images import MEAN
from reaas.bounds import Conv, Flatten, Graph, Layer, MaxMin, Shift
from reaas.certification.heads.orthogonal import OrthogonalStack, turn

# Half of the channels step to a neighbouring position between layers, so that patches overlap
# and every layer stays orthogonal. MaxMin pairs the two halves, so they move alike.
SHIFT = Shift(((1, 0), (-1, 0), (0, 1), (0, -1), *[(0, 0)] * 4) * 2)


class StagePlan(NamedTuple):
    patch: int  # the side of the square of positions that becomes one
    width: int
    depth: int


class PatchNetwork(nn.Module):
    """Stages that each merge positions and then mix channels, until one position is left."""

    def __init__(self, shape: tuple[int, ...], plans: list[StagePlan]) -> None:
        super().__init__()
        self.shape = shape
        channels, side, _ = shape
        self.stages: list[_Stage] = []
        for plan in plans:
            side //= plan.patch
            self.stages.append(_Stage(channels, side, plan, last=side == 1))
            channels = plan.width
        self.sequence = nn.Sequential(*self.stages)

    def forward(self, images: Tensor) -> Tensor:
        x = (images - MEAN).permute(0, 2, 3, 1)
        return self.sequence(x.bfloat16() if x.is_cuda else x).flatten(1).float()

    def graph(self) -> Graph:
        layers = [
            layer
            for index, stage in enumerate(self.stages)
            for layer in stage.layers(after_fold=index > 0)
        ]
        return Graph.chain(self.shape, [*layers, Flatten()])


class _Stage(nn.Module):
    """Works on values whose last axis is the channels."""

    def __init__(self, channels: int, side: int, plan: StagePlan, last: bool) -> None:
        super().__init__()
        self.patch, self.last, self.shifts = plan.patch, last, side > 2
        self.stack = OrthogonalStack(channels * plan.patch**2, plan.width, plan.depth)

    def forward(self, x: Tensor) -> Tensor:
        patches = x.unflatten(2, (-1, self.patch)).unflatten(1, (-1, self.patch))
        merged = patches.transpose(2, 3).flatten(3)
        return self.stack(merged, _shifted if self.shifts else None, fold_last=not self.last)

    def layers(self, after_fold: bool) -> list[Layer]:
        layers: list[Layer] = []
        for index, (weight, bias) in enumerate(self.stack.export(fold_last=not self.last)):
            patch = 1 if index else self.patch
            kernel = weight.unflatten(1, (patch, patch, -1))
            if index == 0 and after_fold:
                kernel = turn(kernel)
            if index and self.shifts:
                layers.append(SHIFT)
            # Half precision halves the file. The constant is proven from the rounded weights.
            layers += [Conv(kernel.permute(0, 3, 1, 2).half(), bias.half(), patch), MaxMin()]
        return layers[:-1] if self.last else layers


def _shifted(x: Tensor) -> Tensor:
    return SHIFT.forward(x.movedim(-1, 1)).movedim(1, -1)
