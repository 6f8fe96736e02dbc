"""An .npz of `images`, with optional `labels` and `ids`, read a few images at a time."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np

from reaas.data.dataset import MAX_ID_LENGTH, MIB, Batch, Dataset, ReaderLimits, quoted
from reaas.data.formats.arrays import (
    array_batches,
    check_column,
    check_layout,
    from_array,
    ids_and_labels,
)
from reaas.errors import DataError, LimitError

Reopen = Callable[[], AbstractContextManager[ZipFile]]
_MAX_HEADER_BYTES = 10_000
_MAX_ARRAYS = 1000


@dataclass(frozen=True)
class _StoredArray:
    entry: ZipInfo
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize


def read_npz(archive: ZipFile, reopen: Reopen, limits: ReaderLimits) -> Dataset:
    if len(archive.filelist) > _MAX_ARRAYS:
        raise LimitError(f"the .npz has more than {_MAX_ARRAYS:,} arrays; stack them as 'images'")
    entries = {entry.filename.removesuffix(".npy").lower(): entry for entry in archive.filelist}
    if "images" not in entries:
        raise DataError(f"the .npz needs an array named 'images', and has {quoted(entries)}")
    images = _describe(archive, entries["images"])
    check_layout(images.shape, images.dtype, limits)
    count = images.shape[0]
    ids, labels = (
        _load_column(archive, name, entries[name], count, limits) if name in entries else None
        for name in ("ids", "labels")
    )
    if images.fortran_order:
        return from_array(_load(archive, images, limits), labels, ids, limits)
    # Rows are fetched by seeking, and perhaps not to the end, so the checksum is tested now.
    with archive.open(images.entry) as stream:
        while stream.read(MIB):
            pass

    def read(positions: Sequence[int], max_bytes: int) -> Iterator[Batch]:
        with reopen() as reopened, reopened.open(images.entry) as stream:
            take = partial(_read_rows, stream, images)
            yield from array_batches(take, images.row_bytes, positions, max_bytes)

    return Dataset(*ids_and_labels(count, ids, labels), "image", read)


def _describe(archive: ZipFile, entry: ZipInfo) -> _StoredArray:
    name = entry.filename.removesuffix(".npy")
    with archive.open(entry) as stream:
        head = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    try:
        if np.lib.format.read_magic(head) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(head)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(head)
    except Exception:  # the header is a Python literal, and its parser raises many types
        raise DataError(f"the header of the array {name!r} is damaged") from None
    if dtype.kind not in "biufSU" or dtype.itemsize == 0:
        raise DataError(
            f"the array {name!r} holds {dtype} values, which are never unpickled; "
            "save numbers or strings"
        )
    size = prod(shape) * dtype.itemsize
    if min(shape, default=1) < 1 or len(shape) > 8 or head.tell() + size != entry.file_size:
        raise DataError(f"the array {name!r} is empty or lacks the shape {shape} that it claims")
    return _StoredArray(entry, shape, fortran_order, dtype, head.tell())


def _load_column(
    archive: ZipFile, name: str, entry: ZipInfo, count: int, limits: ReaderLimits
) -> np.ndarray:
    column = _describe(archive, entry)
    check_column(name, column.shape, count)
    if column.dtype.itemsize > 4 * MAX_ID_LENGTH:
        raise LimitError(f"{name} are longer than {MAX_ID_LENGTH} characters, the limit")
    return _load(archive, column, limits)


def _load(archive: ZipFile, array: _StoredArray, limits: ReaderLimits) -> np.ndarray:
    if array.entry.file_size > limits.max_file_bytes:
        advice = "; save it with numpy.ascontiguousarray" if array.fortran_order else ""
        raise LimitError(f"{array.entry.filename} passes {limits.max_file_bytes:,} bytes{advice}")
    with archive.open(array.entry) as stream:
        values = np.lib.format.read_array(stream, allow_pickle=False)
    if array.dtype.kind == "U" and values.ravel().view(array.dtype.str[0] + "u4").max() > 0x10FFFF:
        raise DataError(f"{array.entry.filename} is not valid text")
    return values


def _read_rows(stream: IO[bytes], array: _StoredArray, rows: Sequence[int]) -> np.ndarray:
    runs = []
    for run in np.split(np.asarray(rows), np.flatnonzero(np.diff(rows) != 1) + 1):
        stream.seek(array.offset + int(run[0]) * array.row_bytes)
        runs.append(stream.read(len(run) * array.row_bytes))
    return np.frombuffer(bytearray().join(runs), array.dtype).reshape(len(rows), *array.shape[1:])
