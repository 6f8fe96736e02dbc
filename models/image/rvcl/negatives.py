"""Where an image's negatives come from, unless the client gives them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from models.image.encoder import ImageEncoder
from models.image.pretrain.images import CONTRASTIVE_VIEWS
from models.image.rvcl.attack import PixelGradients, within
from models.image.rvcl.budget import Budget

# The authors' 200 steps of 0.001 within 16/255.
_STEPS, _STEP_SHARE = 200, 0.001 / (16 / 255)


def other_inputs(index: int, count: int, seed: int) -> Iterator[int]:
    """The job's other inputs, in an order that depends on nothing but these three numbers."""
    generator, seen = np.random.default_rng([seed, index]), {index}
    while len(seen) < count:
        if (drawn := int(generator.integers(count))) not in seen:
            seen.add(drawn)
            yield drawn


def adversarial_negatives(
    encoder: ImageEncoder, pixels: np.ndarray, epsilon: float, seeds: Sequence[int], budget: Budget
) -> np.ndarray:
    """Each NHWC image itself, moved within epsilon to get far from a random view's features."""
    images = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
    views = []
    with torch.random.fork_rng(devices=[]):
        for image, seed in zip(images, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            views.append(CONTRASTIVE_VIEWS(image[None]))
    gradients = PixelGradients(encoder, tuple(images.shape[1:]), budget)
    targets = gradients.features(torch.cat(views).to(encoder.device))
    moved = images = images.to(encoder.device)
    for _ in range(_STEPS):
        _, slopes = gradients.of(lambda features: (features - targets).square().sum(dim=1), moved)
        moved = within(moved + _STEP_SHARE * epsilon * slopes.sign(), images, epsilon)
    return (pixels + (moved - images).permute(0, 2, 3, 1).cpu().numpy()).clip(0, 1)
