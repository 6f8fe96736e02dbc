"""Resizing on request. The certificate then speaks of the resized pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from reaas.data.dataset import Batch, Dataset, RawInput, in_batches
from reaas.data.images import to_pixels
from reaas.errors import DataError, InputError


def resized(dataset: Dataset, side: int | None) -> Dataset:
    """Give every image `side` x `side` pixels, one image in memory at a time."""
    if side is None:
        return dataset
    if dataset.modality != "image":
        raise DataError("only images can be resized")

    def read(positions: Sequence[int], max_bytes: int) -> Iterator[Batch]:
        inputs = (raw for batch in dataset.read(positions, max_bytes) for raw in batch)
        return in_batches((_resize(raw, side) for raw in inputs), max_bytes)

    return replace(dataset, read=read)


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
