"""Trains the 1-Lipschitz encoder. Distances between features are then in pixel units."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.image.pretrain.images import Images
from models.image.pretrain.patches import PatchNetwork, StagePlan
from models.image.pretrain.trainer import ImageSettings, ImageTrainer
from models.training import Schedule
from reaas.bounds import Graph
from reaas.certification.heads.orthogonal import OrthogonalDescent
from reaas.errors import ReaasError

# The last stage, which merges what is left into the features, follows from --size.
ARCHITECTURES = {
    "small": [StagePlan(4, 64, 3), StagePlan(2, 128, 2), StagePlan(2, 256, 1)],
    "standard": [StagePlan(4, 80, 5), StagePlan(2, 192, 3), StagePlan(2, 320, 1)],
}
STRIDE = 16  # of every architecture
LOGIT_MARGIN = 2.0
BIAS_RATE_SHARE = 0.15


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
