"""A data set as uploads within the service's limits, or inside a request. No pixel changes."""

import base64
import io
import json
import shutil
import tempfile
import zipfile
from collections.abc import Hashable, Iterator
from typing import IO, Any

import numpy as np
from PIL import Image

from reaas import schemas
from reaas.data import Dataset, RawInput
from reaas.data.dataset import MIB, size_of
from reaas.data.formats.zips import ID_COMMENT
from reaas.data.images import check_size
from reaas.data.inputs import netpbm_file
from reaas.errors import InputError
from reaas.sdk.scrambling import Stream

_FILE_OVERHEAD = 1024  # headers and directories that a whole upload has
_MAX_VALUES_AS_JSON = 50_000
_MAX_OPEN_PARTS = 8
_SMALL_INPUTS, _SMALL_BYTES = 64, 8 * MIB
_BYTES_A_FLOAT = 160  # JSON takes about 20, and parsing them costs as much as this many of a file
# In place of a usual array: every input goes as JSON Lines, the one form that holds any mix.
MIXED = "mixed"


class UploadPart:
    """Some inputs of a data set on their way into one upload, as JSON Lines."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        self.size = _FILE_OVERHEAD
        self._file = tempfile.TemporaryFile(buffering=MIB)  # noqa: SIM115 (closed after `finish`)

    def cost(self, name: str, content: bytes) -> int:
        return len(content)

    def add(self, position: int, name: str, content: bytes) -> None:
        self.size += self.cost(name, content)
        self.positions.append(position)
        self._write(name, content)

    def finish(self) -> IO[bytes]:
        return self._file

    def _write(self, name: str, content: bytes) -> None:
        self._file.write(content)


class _ZipPart(UploadPart):
    def __init__(self) -> None:
        super().__init__()
        self._archive = zipfile.ZipFile(self._file, "w")

    def cost(self, name: str, content: bytes) -> int:
        return len(content) + 4 * len(name) + 160

    def finish(self) -> IO[bytes]:
        self._archive.close()
        return self._file

    def _write(self, name: str, content: bytes) -> None:
        entry = zipfile.ZipInfo(f"{len(self.positions):09}.png")  # the content tells the format
        entry.comment = ID_COMMENT + name.encode()
        self._archive.writestr(entry, content)


class _NpzPart(UploadPart):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__()
        self._shape, self._dtype = shape, dtype
        self._ids: list[str] = []
        self._longest_id = 1

    def cost(self, name: str, content: bytes) -> int:
        widening = max(0, len(name) - self._longest_id)  # every id is padded to the longest
        return len(content) + 4 * (self._longest_id + widening * (len(self._ids) + 1))

    def finish(self) -> IO[bytes]:
        packed = tempfile.TemporaryFile()  # noqa: SIM115
        shape = (len(self._ids), *self._shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        with self._file, zipfile.ZipFile(packed, "w") as archive:
            with archive.open(zipfile.ZipInfo("images.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array_header_1_0(entry, header)
                self._file.seek(0)
                shutil.copyfileobj(self._file, entry, MIB)
            with archive.open(zipfile.ZipInfo("ids.npy"), "w") as entry:
                np.save(entry, np.array(self._ids))
        return packed

    def _write(self, name: str, content: bytes) -> None:
        self._file.write(content)
        self._ids.append(name)
        self._longest_id = max(self._longest_id, len(name))


def inline(raw: RawInput) -> dict[str, Any]:
    """An input as JSON, with the `input_sha256` that it has in an upload."""
    if isinstance(raw, InputError):
        raise raw
    if isinstance(raw, np.ndarray):
        if raw.dtype != np.uint8:
            return {"pixels": raw.tolist()}
        raw = netpbm_file(raw)
    return {"image": base64.b64encode(raw).decode()} if isinstance(raw, bytes) else {"text": raw}


def inline_if_small(dataset: Dataset) -> list[dict[str, Any]] | None:
    if len(dataset) > _SMALL_INPUTS:
        return None
    inputs, total = [], 0
    for raw in dataset:
        is_float = isinstance(raw, np.ndarray) and raw.dtype != np.uint8
        total += _BYTES_A_FLOAT * np.size(raw) if is_float else size_of(raw)  # type: ignore[arg-type]
        if total > _SMALL_BYTES or isinstance(raw, InputError):
            return None
        inputs.append(raw)
    return [{"id": name, **inline(raw)} for name, raw in zip(dataset.ids, inputs, strict=True)]


def usual_array(dataset: Dataset) -> Hashable:
    """Return the shape and type of the first readable input, if that is an array."""
    inputs = (raw for batch in dataset.batches(1) for raw in batch)
    first = next((raw for raw in inputs if not isinstance(raw, InputError)), None)
    return (first.shape, first.dtype) if isinstance(first, np.ndarray) else None


def pack(
    inputs: Stream, ids: list[str], limits: schemas.Limits, errors: dict[int, str], usual: Hashable
) -> Iterator[UploadPart]:
    """Yield each part once it is full. An input that cannot be sent goes into `errors`."""
    max_bytes = min(limits.max_upload_bytes, limits.max_stored_bytes)
    max_inputs = min(limits.max_inputs, limits.max_json_bytes // 32)  # a radius each, in JSON
    parts: dict[Hashable, UploadPart] = {}
    for position, raw in inputs:
        name = ids[position]
        try:
            form, content = _encode(name, raw, usual, limits)
            if len(content) + 4 * len(name) + 2 * _FILE_OVERHEAD > max_bytes:
                raise InputError(f"it takes {len(content):,} bytes; an upload holds {max_bytes:,}")
        except InputError as error:
            errors[position] = str(error)
            continue
        part = parts.get(form)
        if part and (
            len(part.positions) == max_inputs or part.size + part.cost(name, content) > max_bytes
        ):
            yield parts.pop(form)
        if form not in parts:
            if len(parts) == _MAX_OPEN_PARTS:
                yield parts.popitem()[1]
            parts[form] = _NpzPart(*form) if isinstance(form, tuple) else _FORMS[form]()
        parts[form].add(position, name, content)
    yield from parts.values()


_FORMS: dict[Hashable, type[UploadPart]] = {"zip": _ZipPart, "lines": UploadPart}


def _encode(
    name: str, raw: RawInput, usual: Hashable, limits: schemas.Limits
) -> tuple[Hashable, bytes]:
    """Choose a form. An .npz holds one shape, so arrays of other shapes travel one by one."""
    if isinstance(raw, InputError):
        raise raw
    if isinstance(raw, str):
        return "lines", _line(limits, id=name, text=raw)
    if isinstance(raw, np.ndarray):
        check_size(raw.shape[0], raw.shape[1], limits.max_pixels)
        is_odd = (raw.shape, raw.dtype) != usual
        if is_odd and raw.dtype == np.uint8 and usual is not MIXED:
            raw = netpbm_file(raw)  # which has the array's own `input_sha256`
        elif is_odd and raw.dtype == np.uint8:
            file = io.BytesIO()
            Image.fromarray(raw[..., 0] if raw.shape[2] == 1 else raw).save(file, "PNG")
            raw = file.getvalue()
        elif is_odd and (usual is MIXED or raw.size <= _MAX_VALUES_AS_JSON):
            return "lines", _line(limits, id=name, pixels=raw.tolist())
        else:
            return (raw.shape, raw.dtype), raw.tobytes()
    if usual is MIXED:
        return "lines", _line(limits, id=name, image=base64.b64encode(raw).decode())
    return "zip", raw


def _line(limits: schemas.Limits, **record: object) -> bytes:
    line = json.dumps(record, ensure_ascii=False).encode() + b"\n"
    if len(line) > limits.max_json_bytes:
        raise InputError(f"as JSON it passes {limits.max_json_bytes:,} bytes, the limit")
    return line
