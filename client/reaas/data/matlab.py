"""The numeric arrays of a level 5 MAT-file. A damaged one can crash scipy's reader outright."""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from reaas.errors import DataError, LimitError

_HEADER_BYTES, _LEVEL_5_LITTLE_ENDIAN = 128, b"\0\1IM"
_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES = range(6, 16)
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}


def read_matlab(file: Path, max_bytes: int) -> dict[str, np.ndarray]:
    if file.stat().st_size > max_bytes:
        raise LimitError(f"{file.name} passes {max_bytes:,} bytes, the limit")
    content = memoryview(file.read_bytes())
    if content[_HEADER_BYTES - 4 : _HEADER_BYTES] != _LEVEL_5_LITTLE_ENDIAN:
        raise DataError(f"{file.name} is not a MAT-file as MATLAB's `save -v7` writes them")
    arrays = {}
    try:
        for kind, body in _elements(content[_HEADER_BYTES:]):
            if kind == _COMPRESSED:
                kind, size = struct.unpack("<2I", zlib.decompressobj().decompress(body[:4096], 8))
                if (max_bytes := max_bytes - size) < 0:
                    raise LimitError(f"{file.name} unpacks to more than the limit")
                body = _inflated(body, 8 + size)[8:]
            if kind == _MATRIX:
                arrays.update(_numeric_array(body))
    except (ValueError, LookupError, struct.error, zlib.error) as error:
        raise DataError(f"{file.name} is damaged: {error}") from None
    return arrays


def _inflated(body: memoryview, size: int) -> memoryview:
    inflater = zlib.decompressobj()
    data = inflater.decompress(body, size + 1)
    if not inflater.eof:  # zlib checks its sum only at the end
        raise ValueError("an array lacks the size that it claims")
    return memoryview(data)


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    while data:
        kind, size = struct.unpack_from("<2I", data)
        if kind >> 16:  # up to four bytes fit within the tag
            yield kind & 0xFFFF, data[4:8][: kind >> 16]
            data = data[8:]
        else:
            yield kind, data[8 : 8 + size]
            data = data[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]


def _numeric_array(body: memoryview) -> dict[str, np.ndarray]:
    parts = _elements(body)
    (_, flags), (_, shape), (_, name) = islice(parts, 3)
    if flags[0] not in _NUMERIC_CLASSES:
        return {}
    ((kind, values),) = islice(parts, 1)
    array = np.frombuffer(values, "<" + _TYPES[kind])
    return {str(name, "latin-1"): array.reshape(np.frombuffer(shape, "<u4").tolist(), order="F")}
