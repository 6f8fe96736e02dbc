"""Estimating what a job's inputs cost, and cutting it into chunks of about equal time."""

from typing import Any

import numpy as np

from db.lifecycle import Span
from tasks.queue import QUICK, SEARCH

SEARCH_SECONDS = 0.05  # a method that takes longer than this for an input is a search
SECONDS_A_VALUE = 2e-8  # to decode and rescale an image
CHARACTERS_A_WORD, WORDS_A_COST = 5, 250  # a text encoder's costs are for 250 words
# What bounds a chunk's memory, and the size of its row of results.
MOST_INPUTS, MOST_VALUES, MOST_FEATURES = 4096, 16 << 20, 1 << 20


def choose_queue(method: str | None, seconds_per_input: float) -> str:
    return SEARCH if method and seconds_per_input > SEARCH_SECONDS else QUICK


def estimate_seconds(
    facts: dict[str, Any], seconds_per_input: float, sizes: np.ndarray
) -> np.ndarray:
    if facts["modality"] == "text":
        words = np.minimum(sizes / CHARACTERS_A_WORD, facts["max_words"] or np.inf)
        return seconds_per_input * np.maximum(1, words / WORDS_A_COST)
    return seconds_per_input + SECONDS_A_VALUE * sizes


def cut(
    seconds: np.ndarray,
    sizes: np.ndarray,
    arguments: list[Any] | None,
    dimension: int,
    chunk_seconds: float,
) -> list[Span]:
    """Fill each chunk until its time, its count or its size would pass the limit."""
    if arguments is not None:
        seconds = seconds * [argument is not None for argument in arguments]
    most_inputs = min(MOST_INPUTS, MOST_FEATURES // dimension)
    time_before, size_before = (np.append(0.0, np.cumsum(x, dtype=float)) for x in (seconds, sizes))
    in_time = np.searchsorted(time_before, time_before + chunk_seconds, "right") - 1
    in_size = np.searchsorted(size_before, size_before + MOST_VALUES, "right") - 1
    furthest = np.minimum(in_time, in_size)
    spans, start = [], 0
    while start < len(sizes):
        stop = max(start + 1, min(int(furthest[start]), start + most_inputs))
        estimate = float(time_before[stop] - time_before[start])
        spans.append(Span(start, stop, estimate, arguments and arguments[start:stop]))
        start = stop
    return spans
