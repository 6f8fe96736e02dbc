"""One labelled data set, cut into a part to train on and a part to test on."""

import hashlib
from collections import defaultdict

from reaas.data.dataset import Dataset
from reaas.errors import DataError


def hold_out(data: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """Return the training and the test part, with `share` of each class in the test part.

    A class has an input in each part or, if it has only one, in the training part.
    """

    def lot(position: int) -> bytes:
        """From the id, so that the split is the same in any order and with any numpy."""
        return hashlib.sha256(f"{seed}/{data.ids[position]}".encode()).digest()

    members = defaultdict(list)
    for position, label in enumerate(data.required_labels()):
        members[label].append(position)
    trained, tested = [], []
    for positions in members.values():
        positions.sort(key=lot)
        count = min(max(round(share * len(positions)), 1), len(positions) - 1)
        tested += positions[:count]
        trained += positions[count:]
    if not tested:
        raise DataError("every class has only one input, so none is left to test on")
    return data.select(trained), data.select(tested)
