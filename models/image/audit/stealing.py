"""Copying an encoder from what a client can buy: Appendix F of the REaaS paper."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.image.audit.white_box import paper_head, stack_features
from models.image.encoder import ImageEncoder
from models.image.f2iperturb import Queries, f2iperturb
from models.image.pretrain.convolutional import ConvolutionalNetwork
from models.image.pretrain.images import MEAN, Augmentation, Images
from models.training import Run, Schedule, Trainer, train
from reaas.bounds import Graph, Scale
from reaas.certification.methods.seaas.stacks import Stacks
from reaas.errors import DataError

FEATURE_RADII = (0.01, 0.5)
VIEWS = Augmentation(shift=0, jitter=0.4, grey_share=0.2)
_SIDES = (8, 64)  # the least and the most that a student sees


@dataclass(frozen=True)
class StealSettings(Schedule):
    epochs: int = 100
    rate: float = 0.002
    batch: int = 64
    kappa: float = 9.0  # the weight of the augmented view, as in StolenEncoder's code
    gamma: float = 0.0  # the weight of the radii


@dataclass(frozen=True)
class Purchase:
    """The service's answers about the surrogate images, at one query each for either API."""

    images: Images
    features: Tensor
    feature_radii: Tensor
    radii: Tensor


@dataclass(frozen=True)
class CopyScore:
    name: str
    queries: int | None
    accuracy: float
    # On the test images: the distance to the served features, over their spread.
    feature_error: float
    gamma: float | None = None
    # How often, in training, a change of the certified size moved the student too far.
    penalised_share: float | None = None


def student_side(encoder: ImageEncoder) -> int:
    return int(np.clip(max(encoder.graph.input_shape[1:]), *_SIDES))


def audit_stealing(
    encoder: ImageEncoder,
    surrogate: Images,
    training: Stacks,
    test: Stacks,
    gammas: Sequence[float],
    settings: StealSettings,
    method: str,
    run: Run,
) -> Iterator[CopyScore]:
    """Score the encoder, a student that bought nothing, and a student for each gamma."""
    served, truth = stack_features(encoder, test), np.array(test.labels)
    spread = np.linalg.norm(served - served.mean(axis=0))

    def scored(name: str, queries: int | None, candidate: ImageEncoder) -> CopyScore:
        features = stack_features(candidate, test)
        right = truth == paper_head(candidate, training).predict(features)
        error = np.linalg.norm(features - served) / spread
        return CopyScore(name, queries, float(right.mean()), float(error))

    purchase = buy(encoder, surrogate, method if any(gammas) else None, settings.seed)
    yield scored("The encoder itself", None, encoder)
    yield scored("An untrained student", 0, CopyTrainer(purchase, settings).encoder(run.device))
    for gamma in gammas:
        student = CopyTrainer(purchase, replace(settings, gamma=gamma))
        train(student, len(surrogate), student.settings, run)
        name = "Copied from features and radii" if gamma else "Copied from features"
        found = scored(name, len(surrogate) * (2 if gamma else 1), student.encoder(run.device))
        share = float(student.penalised / student.steps) if gamma else None
        yield replace(found, gamma=gamma, penalised_share=share)


def buy(encoder: ImageEncoder, images: Images, method: str | None, seed: int) -> Purchase:
    """Without a method, no radii are bought, and they are all 0."""
    pixels = images.pixels.permute(0, 2, 3, 1).cpu().numpy()
    feature_radii = np.random.default_rng(seed).uniform(*FEATURE_RADII, len(pixels))
    radii = np.zeros(len(pixels))
    if method:
        radii = f2iperturb(Queries(encoder, pixels, feature_radii), method).radii
    answers = (encoder.features(pixels), feature_radii, radii)
    tensors = (torch.tensor(answer).float().to(encoder.device) for answer in answers)
    return Purchase(images, *tensors)


class CopyTrainer(Trainer):
    """The paper's architecture, under equation 38.

    It learns the features at a mean variance of 1. That scales every term of the loss alike.
    """

    steps: Tensor
    penalised: Tensor

    def __init__(self, purchase: Purchase, settings: StealSettings) -> None:
        super().__init__()
        self.purchase, self.settings = purchase, settings
        self.centre = purchase.features.mean(dim=0)
        self.unit = float(purchase.features.var(dim=0).mean().sqrt())
        if not 0 < self.unit < math.inf:
            raise DataError("every surrogate image has the same features, so nothing can be learnt")
        torch.manual_seed(settings.seed)
        self.network = ConvolutionalNetwork(purchase.images.shape, "reaas", len(self.centre))
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("penalised", torch.zeros(()))

    def loss(self, positions: Tensor) -> Tensor:
        images = self.purchase.images[positions]
        targets = (self.purchase.features[positions] - self.centre) / self.unit
        own = self.network(images)
        loss = (own - targets).norm(dim=1)
        if self.settings.kappa:
            loss = loss + self.settings.kappa * (self.network(VIEWS(images)) - targets).norm(dim=1)
        if self.settings.gamma:
            loss = loss + self.settings.gamma * self._excess(images, own, positions)
        return loss.mean()

    def _excess(self, images: Tensor, own: Tensor, positions: Tensor) -> Tensor:
        """Equation 37."""
        directions = F.normalize(torch.randn_like(images).flatten(1))
        changes = self.purchase.radii[positions][:, None] * directions
        moves = (self.network(images + changes.view(images.shape)) - own).norm(dim=1)
        too_far = moves * self.unit > self.purchase.feature_radii[positions]
        self.steps.add_(1)
        self.penalised.add_(too_far.float().mean())
        return moves * too_far

    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), rate, fused=True, capturable=rate.is_cuda)]

    def encoder(self, device: str) -> ImageEncoder:
        """The copy, in the units of the served features."""
        back = Scale(torch.full_like(self.centre, self.unit), self.centre)
        graph = self.network.graph().followed_by(Graph.chain(self.centre.shape, [back]))
        return ImageEncoder(graph, [MEAN], device=torch.device(device))
