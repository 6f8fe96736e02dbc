"""Features of noisy copies of images, for a certificate by noise."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat

import numpy as np
import torch
from torch import Tensor

from models.image.pixels import PixelEncoder
from reaas.certification.keyed import derived_key, digest_of_values, keyed_generator

# The low bits of a float sum can give away the image under the noise, so they are dropped.
LEVELS = 255


def rescaled(encoder: PixelEncoder, pixels: np.ndarray) -> tuple[Tensor, float]:
    """NHWC pixels at the network's size, and what a radius there is worth in the pixels as sent."""
    rescaling = encoder.rescaling_of(pixels)
    return rescaling.forward(pixels), (1 - 1e-9) / rescaling.norm


def keyed_draws(
    key: bytes, pixels: np.ndarray, sigma: float, numbers: range
) -> Iterator[np.random.Generator]:
    """The source of each of these draws of an HWC picture, however the picture was stored."""
    if (pixels == pixels[..., :1]).all():  # grey, which the encoder sees alike in either form
        pixels = pixels[..., :1]
    white = 255 if pixels.dtype == np.uint8 else 1
    # Row by row, so that a photograph is never whole in floats.
    rows = b"".join(digest_of_values(row / white) for row in pixels)
    own = derived_key(key, sigma, *pixels.shape, rows)
    return (keyed_generator(own, number) for number in numbers)


@torch.inference_mode()
def draw_features(
    encoder: PixelEncoder,
    images: Tensor,
    counts: Sequence[int],
    sigma: float,
    random: np.random.Generator | Iterator[np.random.Generator],
    checkpoint: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """A float32 row for each draw: `counts[0]` of the first image, and so on. Nothing is clipped.

    `random` is one source for all draws, or one for each. The noise is NumPy's, since torch's
    generator keeps only 32 bits of a seed.
    """
    owners = torch.repeat_interleave(torch.tensor(counts))
    sources = repeat(random) if isinstance(random, np.random.Generator) else random
    rows = []
    for block in owners.split(encoder.block_size):
        checkpoint()
        own = islice(sources, len(block))
        noises = [source.normal(0, sigma, encoder.input_shape) for source in own]
        noise = torch.from_numpy(np.stack(noises))
        noisy = noise.to(images.device).add_(images[block]).mul_(LEVELS).round_().div_(LEVELS)
        rows.append(encoder.noisy_features(noisy, sigma).float().cpu())
    return torch.cat(rows).numpy()
