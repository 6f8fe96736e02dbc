"""How a run of inputs is stored: raw bytes, and a JSON layout that says what they are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reaas.data import Batch, Dataset, RawInput, image_shape
from reaas.errors import InputError

LAYOUT_VERSION = 1
BLOCK_BYTES, BLOCK_INPUTS = 4 << 20, 4096
MAX_INPUT_BYTES = 256 << 20  # both databases refuse a row near 1 GB
# Resizing costs by an image's sides too. Each pixel of the longer was measured at up to 50 values.
VALUES_A_SIDE_PIXEL, LONGEST_SIDE = 50, 2**16


@dataclass(frozen=True)
class Block:
    ids: list[str]
    layout: dict[str, Any]
    content: bytes
    sizes: np.ndarray  # of each input, in values or bytes, whichever are more

    @property
    def stored_bytes(self) -> int:
        return len(self.content) + sum(map(len, self.ids))


def pack_all(dataset: Dataset, max_pixels: int) -> Iterator[Block]:
    start, ids = 0, dataset.ids
    for batch in dataset.batches(BLOCK_BYTES):
        for offset in range(0, len(batch), BLOCK_INPUTS):
            part = batch[offset : offset + BLOCK_INPUTS]
            yield _pack(ids[start : start + len(part)], part, max_pixels)
            start += len(part)


def _pack(ids: list[str], batch: Batch, max_pixels: int) -> Block:
    if isinstance(batch, np.ndarray) and batch[0].nbytes <= MAX_INPUT_BYTES:
        description, content = _encode(batch)
        layout: dict[str, Any] = {"batch": description}
        sizes = [_values(batch.shape[1:])] * len(batch)
    else:
        inputs = [_storable(raw) for raw in batch]
        encoded = [_encode(raw) for raw in inputs]
        layout = {"items": [[description, len(data)] for description, data in encoded]}
        content = b"".join(data for _, data in encoded)
        sizes = [_size(raw, max_pixels) for raw in inputs]
    return Block(ids, {"version": LAYOUT_VERSION, **layout}, content, np.array(sizes, "<u4"))


def unpack(layout: dict[str, Any], content: bytes) -> Batch:
    if "batch" in layout:
        return _array(layout["batch"], memoryview(content))
    return list(_items(layout["items"], memoryview(content)))


def narrowed(layout: dict[str, Any], start: int, stop: int) -> tuple[dict[str, Any], range]:
    """The layout of some of a block's inputs, and where their bytes are."""
    if "batch" in layout:
        dtype, (_, *shape) = layout["batch"]["dtype"], layout["batch"]["shape"]
        each = np.dtype(dtype).itemsize * math.prod(shape)
        batch = {"dtype": dtype, "shape": [stop - start, *shape]}
        return {"batch": batch}, range(start * each, stop * each)
    lengths = [length for _, length in layout["items"][:stop]]
    return {"items": layout["items"][start:stop]}, range(sum(lengths[:start]), sum(lengths))


def _storable(raw: RawInput) -> RawInput:
    size = raw.nbytes if isinstance(raw, np.ndarray) else len(raw) if isinstance(raw, bytes) else 0
    if size > MAX_INPUT_BYTES:
        return InputError(f"this image takes {size:,} bytes; the limit is {MAX_INPUT_BYTES:,}")
    return raw


def _size(raw: RawInput, max_pixels: int) -> int:
    if isinstance(raw, InputError):
        return 0
    if isinstance(raw, bytes):
        try:
            return max(len(raw), _values(image_shape(raw, max_pixels)))
        except InputError:  # the worker will say why
            return len(raw)
    return _values(raw.shape) if isinstance(raw, np.ndarray) else len(raw)


def _values(shape: tuple[int, ...]) -> int:
    """A thin strip counts as more values than it has."""
    return max(math.prod(shape), VALUES_A_SIDE_PIXEL * min(max(shape, default=0), LONGEST_SIDE))


def _encode(raw: RawInput) -> tuple[Any, bytes]:
    if isinstance(raw, np.ndarray):
        return {"dtype": raw.dtype.str, "shape": raw.shape}, raw.tobytes()
    if isinstance(raw, bytes):
        return "file", raw
    return "text" if isinstance(raw, str) else "error", str(raw).encode(errors="surrogatepass")


def _items(items: list[Any], content: memoryview) -> Iterator[RawInput]:
    for description, length in items:
        data, content = content[:length], content[length:]
        if description == "file":
            yield bytes(data)
        elif description in ("text", "error"):
            text = str(data, "utf-8", "surrogatepass")
            yield text if description == "text" else InputError(text)
        else:
            yield _array(description, data)


def _array(description: dict[str, Any], data: memoryview) -> np.ndarray:
    # A copy, since torch wants memory that is aligned and that it may write.
    return np.frombuffer(data, description["dtype"]).reshape(description["shape"]).copy()
