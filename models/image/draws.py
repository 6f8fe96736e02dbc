"""Noisy copies of images, for a certificate by noise. Each draw has a key, which is its seed."""

import math
import secrets
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

from models.image.pixels import PixelEncoder
from reaas.certification.keyed import derived_key, digest_of_values

# The low bits of a float sum can give away the image under the noise, so they are dropped.
LEVELS = 255
KEY_BYTES = 32


def rescaled(encoder: PixelEncoder, pixels: np.ndarray) -> tuple[Tensor, float]:
    """NHWC pixels at the network's size, and what a radius there is worth in the pixels as sent."""
    rescaling = encoder.rescaling_of(pixels)
    return rescaling.forward(pixels), (1 - 1e-9) / rescaling.norm


def fresh_draws(count: int) -> Iterator[bytes]:
    """From the system's entropy: whoever could predict the noise could defeat it."""
    return (secrets.token_bytes(KEY_BYTES) for _ in range(count))


def keyed_draws(key: bytes, pixels: np.ndarray, sigma: float, numbers: range) -> Iterator[bytes]:
    """The key of each of these draws of an HWC picture, however the picture was stored."""
    if (pixels == pixels[..., :1]).all():  # grey, which the encoder sees alike in either form
        pixels = pixels[..., :1]
    white = 255 if pixels.dtype == np.uint8 else 1
    # Row by row, so that a photograph is never whole in floats.
    rows = b"".join(digest_of_values(row / white) for row in pixels)
    own = derived_key(key, sigma, *pixels.shape, rows)
    return (derived_key(own, number) for number in numbers)


def noisy_copies(images: Tensor, keys: Sequence[bytes], sigma: float) -> Tensor:
    """One draw of each float64 NCHW image. Nothing is clipped."""
    words = random_words(keys, images[0].numel()).to(images.device)
    noisy = gaussian(words).view(images.shape).mul_(sigma).add_(images)
    return noisy.mul_(LEVELS).round_().div_(LEVELS)


def random_words(keys: Sequence[bytes], count: int) -> Tensor:
    """Keys x count random 64-bit numbers: the stream of AES-256 in counter mode under each key.

    That is all the processor's part. torch's own generator keeps only 32 bits of a seed.
    """
    words = np.empty((len(keys), count), "<i8")
    zeros, start = bytes(words[0].nbytes), modes.CTR(bytes(16))
    for key, row in zip(keys, words, strict=True):
        Cipher(algorithms.AES256(key), start).encryptor().update_into(zeros, row.data.cast("B"))
    return torch.from_numpy(words)


def gaussian(words: Tensor) -> Tensor:
    """The quantile at the middle of one of 2^53 equal shares, so out to 8.29 deviations."""
    odd = (words >> 10).bitwise_or_(1)  # between -2^53 and 2^53, which float64 holds exactly
    return odd.double().mul_(2.0**-53).erfinv_().mul_(math.sqrt(2))
