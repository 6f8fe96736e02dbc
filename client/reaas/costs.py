"""How an input's size changes what it costs. The service plans by this, and a dry run too."""

from typing import Any

import numpy as np

SECONDS_A_VALUE = 2e-8  # to decode and rescale an image
CHARACTERS_A_WORD, WORDS_A_COST = 5, 250


def input_seconds(encoder: Any, cost: float | np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Fit a cost to each input's size, which is in characters or in an image's values.

    `encoder` is its facts, or what a client is told of it.
    """
    if encoder.modality == "image":
        return cost + SECONDS_A_VALUE * sizes
    # Encoders of word vectors are so quick that a short text's overhead is most of its cost.
    least_words = WORDS_A_COST if encoder.methods else 1
    words = (sizes / CHARACTERS_A_WORD).clip(0, encoder.max_words or None).clip(min=least_words)
    return cost * (words + encoder.prompt_tokens) / WORDS_A_COST
