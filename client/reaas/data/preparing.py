"""What a run does to its data once it is open: split it, resize it, and compare its parts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from PIL import Image

from reaas.data.dataset import Dataset, RawInput, counted, quoted, streamed
from reaas.data.images import to_pixels
from reaas.errors import DataError, InputError
from reaas.progress import Progress

_NAMED_COPIES = 5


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


def resized(dataset: Dataset, side: int | None) -> Dataset:
    """Give every image `side` x `side` pixels, one image in memory at a time."""
    if side is None:
        return dataset
    if dataset.modality != "image":
        raise DataError("only images can be resized")

    def fetch(positions: Sequence[int]) -> Iterator[RawInput]:
        return (_resize(raw, side) for raw in dataset.select(positions))

    return replace(dataset, read=streamed(fetch), upload=None)


def _resize(raw: RawInput, side: int) -> RawInput:
    try:
        pixels = to_pixels(raw)
    except InputError as error:
        return error
    # Not rounded to 8 bits again, which would turn the least change into a whole level.
    top = 255 if pixels.dtype == np.uint8 else 1
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    smaller = (plane.resize((side, side), Image.Resampling.BILINEAR) for plane in planes)
    return (np.dstack([np.asarray(plane) for plane in smaller]) / top).clip(0, 1)


def overlap_notes(train: Dataset, test: Dataset, progress: Progress) -> list[str]:
    """Inputs are compared as stored, so a copy in another format goes unnoticed."""
    count, digests = progress.counter("Looking for test inputs in the training data"), []
    for raw in chain(train, test):
        digests.append(_fingerprint(raw))
        count(len(digests))
    notes = []
    trained = set(digests[: len(train)]) - {None}
    if shared := sum(digest in trained for digest in digests[len(train) :]):
        notes.append(
            f"{shared:,} of the {len(test):,} test inputs are also in the training data, "
            "so the figures may be better than on new inputs."
        )
    return notes + _contradictions([train, test], digests)


def conflicting_copies(data: Dataset) -> list[list[int]]:
    """For each input that is there under several labels, the positions of its copies."""
    return _conflicts([*map(_fingerprint, data)], data.required_labels())


def _conflicts(digests: Sequence[bytes | None], labels: Sequence[str | None]) -> list[list[int]]:
    copies = defaultdict(list)
    for position, (digest, label) in enumerate(zip(digests, labels, strict=True)):
        if digest is not None and label is not None:
            copies[digest].append(position)
    return [group for group in copies.values() if len({labels[row] for row in group}) > 1]


def _contradictions(parts: list[Dataset], digests: list[bytes | None]) -> list[str]:
    inputs = [(part, position) for part in parts for position in range(len(part))]
    labels = [None if part.labels is None else part.labels[position] for part, position in inputs]
    if not (mixed := _conflicts(digests, labels)):
        return []

    def named(group: list[int]) -> str:
        part, position = inputs[group[0]]
        (name,) = part.select([position]) if part.modality == "text" else [part.ids[position]]
        own = sorted({str(labels[row]) for row in group})
        return f"{quoted([str(name)])} is {' and '.join(map(repr, own[:3]))}"

    found = counted(len(mixed), f"{parts[0].modality} has", f"{parts[0].modality}s have")
    examples = "; ".join(map(named, mixed[:_NAMED_COPIES]))
    return [f"{found} copies with different labels, which cannot all be right: {examples}."]


def _fingerprint(raw: RawInput) -> bytes | None:
    if isinstance(raw, InputError):
        return None
    if isinstance(raw, str):
        raw = raw.encode(errors="surrogatepass")
    return hashlib.sha256(raw.tobytes() if isinstance(raw, np.ndarray) else raw).digest()
