"""Zip files from strangers: nothing is unpacked to disk, and no size in them is trusted."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from reaas.data.dataset import MIB, Limits
from reaas.errors import DataError, LimitError

DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, OSError)
_DIRECTORY_BYTES_AN_INPUT = 320
_DEFLATE_MAX_RATIO = 1032


class _CappedFile(io.FileIO):
    """zipfile reads the whole list of entries in one call, so a cap on a read is a cap on them."""

    cap: int | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.cap is not None and size is not None and size > self.cap:
            raise LimitError("the zip lists more files than the limit on inputs allows")
        return super().read(size)


@contextmanager
def open_archive(path: Path, limits: Limits) -> Iterator[zipfile.ZipFile]:
    with _CappedFile(path) as file:
        file.cap = MIB + _DIRECTORY_BYTES_AN_INPUT * limits.max_inputs
        try:
            with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
                file.cap = None
                _check_entries(archive.infolist(), path.stat().st_size, limits)
                yield archive
        except UnicodeDecodeError:
            raise DataError("the names in the zip are not UTF-8; unpack it first") from None
        except DAMAGE as error:
            raise DataError(f"the archive is damaged: {error or 'it ends early'}") from None


def _check_entries(entries: list[zipfile.ZipInfo], archive_size: int, limits: Limits) -> None:
    limits.check_bytes(sum(entry.file_size for entry in entries))
    if sum(entry.compress_size for entry in entries) > archive_size:
        raise DataError("the archive is damaged: its entries claim more bytes than it has")
    for entry in entries:
        name = entry.filename
        if (".." in name or ":" in name or name.startswith(("/", "\\"))) and _climbs_out(name):
            raise DataError(f"the path {name!r} leads out of the archive")
        if entry.flag_bits & 1:
            raise DataError(f"{name!r} is encrypted")
        # zipfile bounds the output of deflate alone.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError(f"{name!r} is compressed by a method other than deflate")
        if entry.file_size > _DEFLATE_MAX_RATIO * entry.compress_size:
            raise DataError(f"the archive is damaged: {name!r} cannot have the size it claims")
        if not 0 <= entry.header_offset < archive_size:
            raise DataError(f"the archive is damaged: {name!r} lies outside it")


def _climbs_out(name: str) -> bool:
    path = PureWindowsPath(name)
    return bool(path.anchor) or ".." in path.parts
