"""The 1-Lipschitz recipe: orthogonal layers on patches, with shifts between them.

Distances between its features are in pixel units.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.image.pretrain.images import MEAN, Images, ImageSettings, ImageTrainer
from models.training import Schedule
from reaas.bounds import Conv, Flatten, Graph, Layer, MaxMin, Shift
from reaas.certification.methods.bounds.orthogonal import OrthogonalDescent, OrthogonalStack, turn
from reaas.errors import ReaasError


class StagePlan(NamedTuple):
    patch: int  # the side of the square of positions that becomes one
    width: int
    depth: int


# The last stage, which merges what is left into the features, follows from --size.
ARCHITECTURES = {
    "small": [StagePlan(4, 64, 3), StagePlan(2, 128, 2), StagePlan(2, 256, 1)],
    "standard": [StagePlan(4, 80, 5), StagePlan(2, 192, 3), StagePlan(2, 320, 1)],
}
STRIDE = 16  # of every architecture
LOGIT_MARGIN = 2.0
BIAS_RATE_SHARE = 0.15

# Half of the channels step to a neighbouring position between layers, so that patches overlap
# and every layer stays orthogonal. MaxMin pairs the two halves, so they move alike.
SHIFT = Shift(((1, 0), (-1, 0), (0, 1), (0, -1), *[(0, 0)] * 4) * 2)


@dataclass(frozen=True)
class LipschitzSettings(ImageSettings, Schedule):
    epochs: int = 15
    rate: float = 0.05
    batch: int = 1024
    architecture: str = "standard"
    dimension: int = 512
    temperature: float = 0.7
    spread: float = 0.06
    labels: bool = True


class Lipschitz(ImageTrainer):
    """With labels, separates the classes by a margin. Without, each image from the others.

    Either loss alone lets go of whatever it does not need, which a client's task may need. So
    the spread of the features is rewarded too.
    """

    def __init__(self, images: Images, settings: LipschitzSettings) -> None:
        super().__init__(images, settings)
        if settings.architecture not in ARCHITECTURES:
            raise ReaasError(f"--architecture is one of {', '.join(ARCHITECTURES)}")
        if settings.size % STRIDE:
            raise ReaasError(f"--size must be a multiple of {STRIDE}")
        if settings.size == STRIDE:
            raise ReaasError(f"--size must be at least {2 * STRIDE}")
        if settings.dimension % 2:
            raise ReaasError("--dimension must be even")
        last = StagePlan(settings.size // STRIDE, settings.dimension, 1)
        self.network = PatchNetwork(images.shape, [*ARCHITECTURES[settings.architecture], last])
        self.temperature, self.spread = settings.temperature, settings.spread
        self.classifier = None
        if settings.labels and images.labels is not None:
            self.labels, classes = images.required_labels()
            self.classifier = nn.Linear(settings.dimension, classes)

    def loss(self, positions: Tensor) -> Tensor:
        if self.classifier is None:
            features = self.network(self.views(positions.repeat(2)))
            separation = self._between_images(features)
        else:
            features = self.network(self.views(positions))
            separation = self._between_classes(features, self.classifier, self.labels[positions])
        return separation - self.spread * features.var(dim=0).sum().sqrt()

    def _between_classes(self, features: Tensor, classifier: nn.Linear, labels: Tensor) -> Tensor:
        logits = F.linear(features, F.normalize(classifier.weight), classifier.bias)
        true = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
        return F.cross_entropy(logits / self.temperature - LOGIT_MARGIN * true, labels)

    def _between_images(self, features: Tensor) -> Tensor:
        views, twins = (features - features.mean(dim=0)).chunk(2)
        squares = views.square().sum(1, keepdim=True) + twins.square().sum(1) - 2 * views @ twins.T
        logits = -squares.clamp(min=1e-4).sqrt() / self.temperature
        return F.cross_entropy(logits, torch.arange(len(views), device=views.device))

    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        stacks = [stage.stack for stage in self.network.stages]
        matrices = [matrix for stack in stacks for matrix in stack.matrices()]
        others = [stack.biases for stack in stacks]
        others += self.classifier.parameters() if self.classifier else []
        adam = torch.optim.Adam(
            others, rate * BIAS_RATE_SHARE, (0.9, 0.99), fused=True, capturable=rate.is_cuda
        )
        return [OrthogonalDescent(matrices, rate, whiten=True), adam]

    def graph(self) -> Graph:
        return self.network.graph()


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
