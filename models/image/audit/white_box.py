"""Certifying encoder and head as one network, which only the holder of the weights can do."""

from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.image.encoder import ImageEncoder
from models.image.pretrain.images import Images
from models.training import Run, Schedule, Trainer, train
from reaas.bounds import Conv, Graph, Linear, Node, Shape, margin_radii
from reaas.certification.methods.bounds.head import FeatureHead
from reaas.certification.methods.bounds.smoothing import SELECTION_SAMPLES
from reaas.certification.methods.bounds.training import train_head
from reaas.certification.methods.seaas.noise import Network, PixelNoise
from reaas.certification.methods.seaas.stacks import Stacks
from reaas.certification.outcome import Outcome
from reaas.progress import Tick

# Adam's step is this rate times a tensor's own size, since encoders differ so much in scale.
FINE_TUNING = Schedule(epochs=25, rate=0.02, batch=128)
_BLOCK_VALUES = {"cpu": 2**18, "cuda": 2**25}


def stack_features(encoder: ImageEncoder, stacks: Stacks) -> np.ndarray:
    return np.concatenate([encoder.features(pixels) for pixels in stacks.pixels])


def paper_head(encoder: ImageEncoder, data: Stacks) -> FeatureHead:
    return train_head(stack_features(encoder, data), data.labels, head="mlp")


def joined(encoder: ImageEncoder, head: Graph) -> ImageEncoder:
    """An encoder whose features are the head's logits."""
    graph = encoder.graph.followed_by(head)
    return ImageEncoder(graph, encoder.mean, encoder.std, device=encoder.device)


@torch.no_grad()
def certify_by_crown(
    classifier: ImageEncoder, test: Stacks, classes: list[str], tick: Tick
) -> Outcome:
    """The paper's BC: each image's class, and the L2 radius in which CROWN keeps it ahead."""
    one_hot = torch.eye(len(classes), dtype=torch.float64, device=classifier.device)
    done = count(1)

    def certifier(pixels: np.ndarray) -> tuple[Tensor, Tensor]:
        images = torch.tensor(pixels, device=classifier.device).permute(0, 3, 1, 2).double()
        images = images / 255 if pixels.dtype == np.uint8 else images
        graph = _on_pixels(classifier, images.shape[1:])
        winners, radii = classifier.exact_features(pixels).argmax(dim=1), []
        for image, winner in zip(images, winners, strict=True):
            radii.append(margin_radii(graph, image[None], (one_hot[winner] - one_hot)[None]))
            tick(next(done), len(test))
        return winners, torch.cat(radii)

    return test.certified(certifier, classes)


def certify_by_noise(
    classifier: ImageEncoder,
    test: Stacks,
    classes: list[str],
    noise: PixelNoise,
    samples: int,
    alpha: float,
    tick: Tick,
) -> Outcome:
    """The paper's SC, on the pixels."""
    network, done = as_network(classifier), 0

    def counted(images: Tensor) -> Tensor:
        nonlocal done
        tick(done := done + len(images), len(test) * (SELECTION_SAMPLES + samples))
        return network(images)

    return test.certified(
        lambda pixels: noise.certify(counted, pixels, samples, alpha), classes, alpha
    )


def as_network(encoder: ImageEncoder) -> Network:
    """A float32 pass, for smoothing: whatever it computes is the base classifier."""

    @cache
    def graph(shape: Shape) -> Graph:
        return _on_pixels(encoder, shape).to(encoder.device, torch.float32)

    @torch.no_grad()
    def network(images: Tensor) -> Tensor:
        images = images.permute(0, 3, 1, 2)
        return graph(images.shape[1:]).forward(images / 255)

    return network


def local_noise(sigma: float, device: torch.device, seed: int | None = None) -> PixelNoise:
    return PixelNoise(sigma, np.random.default_rng(seed), _BLOCK_VALUES[device.type], device)


def fine_tuned(
    classifier: ImageEncoder, images: Images, sigma: float, schedule: Schedule, run: Run
) -> ImageEncoder:
    """The base classifier of the paper's white-box SC: every layer trained on noisy images."""
    tuner = _FineTuner(classifier, images, sigma)
    train(tuner, len(images), schedule, run)
    return ImageEncoder(tuner.graph(), classifier.mean, classifier.std, device=classifier.device)


class _FineTuner(Trainer):
    def __init__(self, classifier: ImageEncoder, images: Images, sigma: float) -> None:
        super().__init__()
        self.images, self.sigma = images, sigma
        self.labels, _ = images.required_labels()
        self.start = classifier.float32_graph
        front = classifier.front(images.shape).layers()
        self.front = Graph.chain(images.shape, front).to(classifier.device, torch.float32)
        self.tuned = nn.ModuleList(nn.ParameterDict() for _ in self.start.nodes)
        for (layer, _), tuned in zip(self.start.nodes, self.tuned, strict=True):
            if isinstance(layer, Conv | Linear):
                for name, tensor in layer.tensors().items():
                    copy = tensor.clone(memory_format=torch.contiguous_format)
                    tuned.register_parameter(name, nn.Parameter(copy))

    def graph(self) -> Graph:
        nodes = (
            Node(replace(layer, **dict(tuned.named_parameters())), inputs)
            for (layer, inputs), tuned in zip(self.start.nodes, self.tuned, strict=True)
        )
        return Graph(self.start.input_shape, tuple(nodes))

    def loss(self, positions: Tensor) -> Tensor:
        images = self.images[positions]
        noisy = (images + self.sigma * torch.randn_like(images)).clamp(0, 1)
        logits = self.graph().forward(self.front.forward(noisy))
        return F.cross_entropy(logits, self.labels[positions])

    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        groups = [
            {"params": [parameter], "lr": rate * parameter.detach().square().mean().sqrt()}
            for parameter in self.parameters()
        ]
        return [torch.optim.Adam(groups, rate, fused=True, capturable=rate.is_cuda)]


def _on_pixels(encoder: ImageEncoder, shape: Shape) -> Graph:
    return encoder.graph.after(encoder.front(shape).layers(), tuple(shape))
