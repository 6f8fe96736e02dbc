"""Noise that follows from a secret, so that asking again gives no other chance of a false proof."""

import hashlib
import hmac

import numpy as np


def derived_key(key: bytes, *parts: bytes | str | float) -> bytes:
    """A key for these parts alone. It tells nothing of `key`, or of the key for any others."""
    if not key:
        raise ValueError("there is no secret, so anyone could predict the noise")
    for part in parts:
        key = hmac.digest(key, part if isinstance(part, bytes) else repr(part).encode(), "sha256")
    return key


def keyed_generator(key: bytes, *parts: bytes | str | float) -> np.random.Generator:
    seed = int.from_bytes(derived_key(key, *parts))
    return np.random.default_rng(np.random.SeedSequence(seed, pool_size=8))


def digest_of_values(values: np.ndarray) -> bytes:
    """The same for equal numbers, to float32's precision, however they are stored."""
    # Adding zero turns -0 into 0.
    return hashlib.sha256((values.astype("<f4") + 0).tobytes()).digest()
