"""The two papers' convolutional encoders, and the recipes that train them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.image.pretrain.images import (
    CONTRASTIVE_VIEWS,
    MEAN,
    Images,
    ImageSettings,
    ImageTrainer,
)
from models.training import Schedule
from reaas.bounds import Conv, Flatten, Graph, Layer, Linear, ReLU
from reaas.errors import ReaasError

POWER_ITERATIONS = 10

KEY_MOMENTUM = 0.99
QUEUE_LENGTH = 4096
CENTRING_RATE = 0.1


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: tuple[int, int, int, int] = (1, 1, 1, 1)  # top, left, bottom, right


# Each is followed by a ReLU, and the last by a linear layer of this default dimension.
ARCHITECTURES: dict[str, tuple[int, list[Convolution]]] = {
    "reaas": (256, [Convolution(c, k, s) for c in (16, 32) for k, s in ((3, 1), (4, 2))]),
    "base": (100, [Convolution(8, 4, 2), Convolution(16, 4, 2)]),
    "deep": (100, [Convolution(8, k, s) for k, s in ((4, 2), (3, 1), (3, 1), (4, 2))]),
    "cnn-a": (100, [Convolution(16, 4, 2), Convolution(32, 4, 2)]),
    "cnn-b": (100, [Convolution(32, 5, 2, (1, 1, 2, 2)), Convolution(128, 4, 2)]),
}


@dataclass(frozen=True)
class ConvolutionalSettings(ImageSettings, Schedule):
    epochs: int = 500
    rate: float = 0.06
    batch: int = 512
    architecture: str = "reaas"
    dimension: int | None = None
    spectral: float = 0.0


class ConvolutionalNetwork(nn.Module):
    def __init__(self, shape: tuple[int, ...], architecture: str, dimension: int | None) -> None:
        super().__init__()
        if architecture not in ARCHITECTURES:
            raise ReaasError(f"--architecture is one of {', '.join(ARCHITECTURES)}")
        default_dimension, self.plan = ARCHITECTURES[architecture]
        self.shape, self.dimension = shape, dimension or default_dimension
        channels = [shape[0], *(step.channels for step in self.plan)]
        sizes: list[tuple[int, ...]] = [
            (step.channels, before, step.kernel, step.kernel)
            for step, before in zip(self.plan, channels, strict=False)
        ]
        side = shape[1]
        for _, kernel, stride, padding in self.plan:
            side = (side + padding[0] + padding[2] - kernel) // stride + 1
        sizes.append((self.dimension, channels[-1] * side**2))
        self.weights = nn.ParameterList(
            nn.init.kaiming_normal_(torch.empty(size)) for size in sizes
        )
        self.biases = nn.ParameterList(torch.zeros(size[0]) for size in sizes)

    def forward(self, images: Tensor) -> Tensor:
        x = (images - MEAN).contiguous(memory_format=torch.channels_last)
        for step, weight, bias in zip(self.plan, self.weights, self.biases, strict=False):
            top, left, bottom, right = step.padding
            if (top, left) != (bottom, right):
                x = F.pad(x, (0, right - left, 0, bottom - top))
            x = F.conv2d(x, weight, bias, step.stride, (top, left)).relu()
        return F.linear(x.flatten(1), self.weights[-1], self.biases[-1])

    def graph(self) -> Graph:
        layers: list[Layer] = []
        for step, weight, bias in zip(self.plan, self.weights, self.biases, strict=False):
            layers += [Conv(weight, bias, step.stride, step.padding), ReLU()]
        last = Linear(self.weights[-1], self.biases[-1])
        return Graph.chain(self.shape, [*layers, Flatten(), last])


class NormProduct(nn.Module):
    """The product of the layers' spectral norms, by power iteration.

    It is an estimate from below: good for a penalty, never for a certificate.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        for value, (layer, _) in graph.numbered():
            if isinstance(layer, Conv | Linear):
                self.register_buffer(f"probe{value}", torch.randn(1, *graph.shapes[value - 1]))

    def forward(self, graph: Graph) -> Tensor:
        layers = [layer for layer, _ in graph.nodes if isinstance(layer, Conv | Linear)]
        norms = []
        for layer, probe in zip(layers, self.buffers(), strict=True):
            with torch.no_grad():
                for _ in range(POWER_ITERATIONS):
                    back = layer.transpose(layer.linear(probe), probe.shape[1:])
                    torch.div(back, back.norm(), out=probe)
            norms.append(layer.linear(probe).norm())
        return torch.stack(norms).log().sum().exp()


class ConvolutionalTrainer(ImageTrainer):
    """Adds the spectral term (equation 15 of the REaaS paper) to a recipe's own loss."""

    def __init__(self, images: Images, settings: ConvolutionalSettings) -> None:
        super().__init__(images, settings)
        self.network = ConvolutionalNetwork(images.shape, settings.architecture, settings.dimension)
        self.norm_product = NormProduct(self.graph())
        self.spectral = settings.spectral

    def penalised(self, loss: Tensor) -> Tensor:
        return loss + self.spectral * self.norm_product(self.graph()) if self.spectral else loss

    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [torch.optim.SGD(trained, rate, momentum=0.9, weight_decay=5e-4, fused=True)]

    def graph(self) -> Graph:
        return self.network.graph()


def most_harmful(
    images: Tensor, loss: Callable[[Tensor], Tensor], epsilon: float, steps: int = 10
) -> Tensor:
    """Projected gradient ascent on `loss`, within `epsilon` in L-infinity and inside [0, 1]."""
    if epsilon == 0:
        return images
    low, high = (images - epsilon).clamp(min=0), (images + epsilon).clamp(max=1)
    x = torch.lerp(low, high, torch.rand_like(images))
    for _ in range(steps):
        (gradient,) = torch.autograd.grad(loss(x.requires_grad_()), x)
        x = (x.detach() + 2.5 * epsilon / steps * gradient.sign()).clamp(low, high)
    return x


@dataclass(frozen=True)
class MocoSettings(ConvolutionalSettings):
    spectral: float = 0.00075
    temperature: float = 0.1


class Moco(ConvolutionalTrainer):
    """MoCo (He et al., 2020): match a view to its twin's key, among a queue of earlier keys."""

    augmentation = CONTRASTIVE_VIEWS
    queue: Tensor

    def __init__(self, images: Images, settings: MocoSettings) -> None:
        super().__init__(images, settings)
        self.temperature = settings.temperature
        self.key_network = copy.deepcopy(self.network).requires_grad_(False)
        # A queue longer than the data would hold every image as its own negative.
        keys = torch.randn(min(QUEUE_LENGTH, len(images)), self.network.dimension)
        self.register_buffer("queue", F.normalize(keys))

    def loss(self, positions: Tensor) -> Tensor:
        features = self.network(self.views(positions))
        queries = _directions(features)
        with torch.no_grad():
            # The loss cannot see the last bias, so it is left to centre the served features too.
            self.network.biases[-1].sub_(features.mean(dim=0), alpha=CENTRING_RATE)
            pairs = zip(self.key_network.parameters(), self.network.parameters(), strict=True)
            for slow, fast in pairs:
                slow.lerp_(fast, 1 - KEY_MOMENTUM)
            keys = _directions(self.key_network(self.views(positions)))
            negatives = self.queue.clone()
            self.queue.copy_(torch.cat([keys, negatives])[: len(negatives)])
        own = (queries * keys).sum(dim=1, keepdim=True)
        logits = torch.cat([own, queries @ negatives.T], dim=1) / self.temperature
        return self.penalised(F.cross_entropy(logits, torch.zeros_like(positions)))


def _directions(features: Tensor) -> Tensor:
    """From the batch's mean. With no batch normalisation, all would otherwise start out alike."""
    return F.normalize(features - features.mean(dim=0))


@dataclass(frozen=True)
class RoclSettings(ConvolutionalSettings):
    epsilon: float = 8 / 255
    temperature: float = 0.5


class Rocl(ConvolutionalTrainer):
    """RoCL (Kim et al., 2020): NT-Xent over two random views and an adversarial one."""

    augmentation = CONTRASTIVE_VIEWS

    def __init__(self, images: Images, settings: RoclSettings) -> None:
        super().__init__(images, settings)
        self.epsilon, self.temperature = settings.epsilon, settings.temperature

    def loss(self, positions: Tensor) -> Tensor:
        view = self.views(positions)
        features = [self.network(view), self.network(self.views(positions))]
        if self.epsilon:
            twin = features[1].detach()
            attacked = most_harmful(
                view, lambda x: self._nt_xent([self.network(x), twin]), self.epsilon
            )
            features.append(self.network(attacked))
        return self.penalised(self._nt_xent(features))

    def _nt_xent(self, views: list[Tensor]) -> Tensor:
        """Every view should be nearer to the same image's other views than to the rest."""
        directions = F.normalize(torch.cat(views))
        logits = directions @ directions.T / self.temperature
        index = torch.arange(len(logits), device=logits.device)
        itself = index[:, None] == index
        twins = ((index[:, None] - index) % len(views[0]) == 0) & ~itself
        everything = logits.masked_fill(itself, -torch.inf).logsumexp(dim=1)
        return (everything - (logits * twins).sum(dim=1) / (len(views) - 1)).mean()


@dataclass(frozen=True)
class SupervisedSettings(ConvolutionalSettings):
    spectral: float = 0.00075
    epsilon: float = 0.0


@dataclass(frozen=True)
class AdversarialSettings(SupervisedSettings):
    """PGD adversarial training (Madry et al., 2018)."""

    spectral: float = 0.0
    epsilon: float = 8 / 255


class Supervised(ConvolutionalTrainer):
    """Cross-entropy through a classifier that is then dropped: plain, or on attacked images."""

    def __init__(self, images: Images, settings: SupervisedSettings) -> None:
        super().__init__(images, settings)
        self.labels, classes = images.required_labels()
        self.classifier = nn.Linear(self.network.dimension, classes)
        # Against random logits, the attack is best answered by switching every ReLU off for good.
        nn.init.zeros_(self.classifier.weight)
        self.epsilon = settings.epsilon

    def loss(self, positions: Tensor) -> Tensor:
        def cross_entropy(images: Tensor) -> Tensor:
            return F.cross_entropy(self.classifier(self.network(images)), self.labels[positions])

        views = most_harmful(self.views(positions), cross_entropy, self.epsilon)
        return self.penalised(cross_entropy(views))
