"""Projected gradient descent in the client's pixels. It only proposes: `Claims` does the check."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from models.image.rvcl.claims import Claims
from models.image.rvcl.search import Budget
from reaas.bounds import Graph, Shape

_STEPS, _STARTS = 50, 2
_RADIUS_STEPS = 100


class PixelGradients:
    """The encoder in float32, front layer included, for images of one shape."""

    def __init__(self, encoder: ImageEncoder, shape: Shape, budget: Budget) -> None:
        layers = encoder.front(shape).layers()
        self.front = Graph.chain(shape, layers).to(encoder.device, torch.float32)
        self.network, self.budget = encoder.float32_graph, budget

    def features(self, images: Tensor) -> Tensor:
        return self.network.forward(self.front.forward(images))

    def of(self, loss: Callable[[Tensor], Tensor], images: Tensor) -> tuple[Tensor, Tensor]:
        """`loss(features)` for each image, and its gradient."""
        self.budget.checkpoint()
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            losses = loss(self.features(images))
            return losses.detach(), torch.autograd.grad(losses.sum(), images)[0].nan_to_num()


def within(points: Tensor, image: Tensor, epsilon: float | Tensor) -> Tensor:
    return points.clamp(image - epsilon, image + epsilon).clamp(0, 1)


class Target(NamedTuple):
    claims: Claims
    epsilon: float
    seed: int


def counterexamples(targets: Sequence[Target], budget: Budget) -> list[np.ndarray | None]:
    """For each claim of each target in turn, checked pixels on which it fails, if any are found."""
    batch = _Batch([target.claims for target in targets], budget)
    image = batch.images
    noise = image.new_tensor(np.concatenate([_noise(target) for target in targets], axis=1))
    epsilons = [target.epsilon for target in targets for _ in range(len(target.claims))]
    epsilon = image.new_tensor(epsilons).view(-1, 1, 1, 1)
    best = points = within(image + epsilon * noise, image, epsilon)
    lowest = image.new_full(points.shape[:2], torch.inf)
    for step in range(_STEPS):
        values, slopes = batch.margins_and_slopes(points)
        best = torch.where((values < lowest)[..., None, None, None], points, best)
        lowest = lowest.fmin(values)
        points = within(points - epsilon * 0.93**step * slopes.sign(), image, epsilon)
    starts = lowest.argmin(dim=0).tolist()
    return [
        claims.refutation(claim, best[starts[row], row], epsilons[row])
        for row, (claims, claim) in enumerate(batch.owners)
    ]


def attack_radii_of_each(images: Sequence[Claims], budget: Budget) -> list[list[float | None]]:
    """For each claim, the least epsilon at which the attack found a checked counterexample.

    Each step moves epsilon to where the margin's tangent reaches 0, and a little beyond.
    """
    batch = _Batch(images, budget)
    best = points = image = batch.images
    least = image.new_full((len(image), 1, 1, 1), torch.inf)
    # Failing by this much in float32, a point fails on the served features too.
    scales = torch.cat([claims.features.norm() + claims.offsets.abs() for claims in images])
    doubt = 1e-6 * scales.float().view_as(least)
    for step in range(_RADIUS_STEPS):
        values, slopes = batch.margins_and_slopes(points)
        values = values.view_as(least)
        sizes = (points - image).abs().amax(dim=(1, 2, 3), keepdim=True)
        better = (values <= -doubt) & (sizes < least)
        best, least = torch.where(better, points, best), torch.where(better, sizes, least)
        pace = 0.95**step
        tangent = values / slopes.abs().sum(dim=(1, 2, 3), keepdim=True).clamp(min=1e-30)
        epsilon = ((sizes + tangent) * (1 + 0.05 * pace)).clamp(sizes / 2, 2 * sizes + 0.1)
        epsilon = epsilon.nan_to_num(1).clamp(max=1)
        points = within(
            points - (pace * epsilon + tangent.clamp(0, 1)) * slopes.sign(), image, epsilon
        )
    parts = zip(images, best.split([len(claims) for claims in images]), strict=True)
    return [_checked_radii(claims, own) for claims, own in parts]


def _checked_radii(claims: Claims, points: Tensor) -> list[float | None]:
    found = [claims.refutation(claim, point, 1.0) for claim, point in enumerate(points)]
    radii = [
        None if pixels is None else float(np.abs(pixels - claims.pixels).max()) for pixels in found
    ]
    return [
        0.0 if margin <= 0 else radius for radius, margin in zip(radii, claims.margins, strict=True)
    ]


def _noise(target: Target) -> np.ndarray:
    """Starts x claims x the image's shape. The first start is the image itself."""
    shape = (_STARTS, len(target.claims), *target.claims.image.shape)
    noise = np.random.default_rng(target.seed).uniform(-1, 1, shape)
    noise[0] = 0
    return noise


class _Batch:
    """The claims on several images of one shape, in float32, each with a copy of its image."""

    def __init__(self, images: Sequence[Claims], budget: Budget) -> None:
        self.owners = [(claims, claim) for claims in images for claim in range(len(claims))]
        self.images = torch.cat(
            [claims.image.float().expand(len(claims), -1, -1, -1) for claims in images]
        )
        self._rows = torch.cat([claims.rows for claims in images]).float()
        self._offsets = torch.cat([claims.offsets for claims in images]).float()
        self._gradients = PixelGradients(images[0].encoder, tuple(self.images.shape[1:]), budget)

    def margins_and_slopes(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """At a point for each claim, or at several such sets along a first axis."""

        def margins(features: Tensor) -> Tensor:
            features = features.unflatten(0, points.shape[:-3])
            return (self._rows * features).sum(dim=-1) + self._offsets

        values, slopes = self._gradients.of(margins, points.flatten(0, -4))
        return values, slopes.unflatten(0, points.shape[:-3])
