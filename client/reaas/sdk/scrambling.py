"""An order for inputs that tells a provider nothing of their order at home, which is by class.

Inputs go in the order of their hashes, which the provider could work out from any other order.
That needs no secret, so a seed draws the same negatives in every run. Data too large to sort on
disk at once is first dealt into groups, by the run's secret.
"""

import math
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from reaas.data import Dataset, RawInput
from reaas.data.dataset import MIB, size_of
from reaas.data.inputs import input_sha256
from reaas.errors import InputError
from reaas.sdk.journal import fingerprint

# A compressed file is read from its start for each group.
_MOST_GROUPS = 16
_BYTES_IN_MEMORY = 32 * MIB

# Inputs in the order of sending, each with its position in the data set.
Stream = Iterator[tuple[int, RawInput]]


def secret_ranks(count: int, secret: str) -> np.ndarray:
    """The numbers below `count`, in an order that only the secret's holder can repeat."""
    return np.random.default_rng(int(fingerprint(secret, "ranks", count), 16)).permutation(count)


def scrambled(dataset: Dataset, ranks: np.ndarray, group_bytes: float) -> Stream:
    sizes = [size_of(raw) for raw in next(iter(dataset.batches()), ())]
    expected_bytes = len(dataset) * sum(sizes) / max(len(sizes), 1)
    groups = min(max(1, math.ceil(expected_bytes / group_bytes)), _MOST_GROUPS)
    for group in range(groups):
        yield from _sorted(dataset, np.flatnonzero(ranks % groups == group).tolist(), _content)


def in_order(dataset: Dataset, positions: Sequence[int]) -> Stream:
    """The inputs at these positions, in the order given."""
    places = {position: place for place, position in enumerate(positions)}
    return _sorted(dataset, sorted(positions), lambda position, _: places[position])


def _content(position: int, raw: RawInput) -> str:
    return "" if isinstance(raw, InputError) else input_sha256(raw)


def _sorted(dataset: Dataset, positions: list[int], key: Callable[[int, RawInput], Any]) -> Stream:
    """A data set is read only forwards, so its inputs wait in a temporary file."""
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as waiting:
        index = []
        for position, raw in zip(positions, dataset.select(positions), strict=True):
            index.append((key(position, raw), position, waiting.tell()))
            pickle.dump(raw, waiting, pickle.HIGHEST_PROTOCOL)
        for _, position, offset in sorted(index):
            waiting.seek(offset)
            yield position, pickle.load(waiting)
