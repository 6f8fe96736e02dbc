"""Which partition a training row goes to, and what so many rows can prove."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from reaas.certification.methods.partitions import MAX_PARTITIONS
from reaas.data import Dataset
from reaas.data.inputs import input_sha256
from reaas.errors import InputError

# More voters make a larger lead, and each is weaker. Of texts there are usually more to go round.
_PARTITIONS_A_ROW = {"image": 4, "text": 8}


def usual_partitions(radius: int, modality: str) -> int:
    """A count that followed from the rows would let one row move every other."""
    return min(_PARTITIONS_A_ROW[modality] * radius + 5, MAX_PARTITIONS)


def most_radius(voters: int) -> int:
    """What these voters prove when they all agree."""
    return (voters - 1) // 2


@dataclass(frozen=True)
class Deck:
    """The rows that can be read, in an order that follows from their contents and labels."""

    positions: np.ndarray  # in the data set
    lots: np.ndarray  # from the input alone, so that no id, label or position moves a row
    labels: list[str]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        rows = sorted(
            (input_sha256(raw), label, position)
            for position, (raw, label) in enumerate(zip(data, data.required_labels(), strict=True))
            if not isinstance(raw, InputError)
        )
        return cls(
            np.array([position for _, _, position in rows], int),
            np.array([int(digest[:15], 16) for digest, _, _ in rows], np.int64),
            [label for _, label, _ in rows],
        )

    def without(self, positions: Sequence[int]) -> Self:
        kept = np.flatnonzero(~np.isin(self.positions, positions))
        return type(self)(self.positions[kept], self.lots[kept], [self.labels[i] for i in kept])

    def hands(self, partitions: int) -> list[np.ndarray]:
        """Each partition's rows, as places in this deck."""
        dealt = self.lots % partitions
        ends = np.cumsum(np.bincount(dealt, minlength=partitions))
        return np.split(np.argsort(dealt, kind="stable"), ends[:-1])

    def reach(self, partitions: int) -> int:
        """No radius is larger: only voters that met a class can hold it against a new one."""
        met = set(zip(self.labels, (self.lots % partitions).tolist(), strict=True))
        return most_radius(max(Counter(label for label, _ in met).values(), default=0))
