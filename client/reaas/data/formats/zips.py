"""Zip files from strangers: no path in them is written to, and no size in them is trusted."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath

from reaas.data.columns import TableChoices
from reaas.data.dataset import MIB, Dataset, RawInput, ReaderLimits, checked_ids, streamed
from reaas.data.formats.folders import File, from_listing, input_files
from reaas.data.formats.layouts import is_hidden, part_note, part_of
from reaas.data.formats.npz import read_npz
from reaas.data.inputs import names_an_image, oversized, tidy_name
from reaas.errors import DataError, InputError, LimitError

# In an upload, an entry's comment may give an id that could not be a file's name.
ID_COMMENT = b"id="
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, OSError, ValueError, OverflowError, NotImplementedError),
)
_ENTRY_MARK = b"PK\1\2"
_DEFLATE_MAX_RATIO = 1032


class _ListingFile(io.BufferedReader):
    """`zipfile` reads a directory at once, and then takes 600 bytes of memory for each entry."""

    limits: ReaderLimits | None = None  # only while the directory is read

    def read(self, size: int | None = -1) -> bytes:
        if self.limits is None:
            return super().read(size)
        most_entries = 10_000 + 2 * self.limits.max_inputs  # macOS adds an entry for each file
        is_short = (size or 0) <= MIB + 160 * most_entries
        if not is_short or (content := super().read(size)).count(_ENTRY_MARK) > most_entries:
            raise LimitError("the zip lists more files than the limit on inputs allows")
        return content


def read_zip(path: Path, limits: ReaderLimits, choices: TableChoices, split: str | None) -> Dataset:
    with opened_zip(path, limits) as archive:
        if _is_npz(archive):
            return read_npz(archive, partial(opened_zip, path, limits), limits)
        files = _files(archive)
    return _listed(path, path.stem, files, limits, choices, split)


def read_uploaded_zip(
    path: Path, name: str, limits: ReaderLimits, choices: TableChoices, split: str | None
) -> Dataset:
    """As `read_zip`. Images whose labels cannot be read are all taken, and have none."""
    with opened_zip(path, limits) as archive:
        if _is_npz(archive):
            return read_npz(archive, partial(opened_zip, path, limits), limits)
        if "xl/workbook.xml" in archive.namelist():
            raise DataError("save this workbook as CSV: the service does not read .xlsx")
        # A stranger's file never reaches Parquet's reader, which is not written in Python.
        files = [file for file in _files(archive) if not file[0].lower().endswith(".parquet")]
        images = [(name, index) for name, index in files if names_an_image(name)]
        limits.check_count(len(images))
        given = [_given_id(archive.filelist[index]) for _, index in images]
    read = streamed(lambda positions: _contents(path, limits, (images[i][1] for i in positions)))
    ids = checked_ids([own or name for own, (name, _) in zip(given, images, strict=True)])
    unlabelled = Dataset(ids, None, "image", read)
    if any(given):
        return unlabelled
    try:
        dataset = _listed(path, PurePath(name).stem, files, limits, choices, split)
    except DataError as error:
        if not images:
            raise
        return replace(unlabelled, label_error=DataError(str(error)))
    if dataset.labels is None and images and split is None:
        return replace(unlabelled, label_error=dataset.label_error)
    return dataset


def _listed(
    path: Path,
    stem: str,
    files: list[File],
    limits: ReaderLimits,
    choices: TableChoices,
    split: str | None,
) -> Dataset:
    names = [name for name, _ in input_files(files)[0] or files]
    top = part = part_of(names, split)
    # Zipping a folder puts its name before every path, and that name is not a class.
    own_name = f"{tidy_name(stem)}/"
    if not part and all(name.startswith(own_name) for name in names):
        top = own_name
    inside = [(name.removeprefix(top), index) for name, index in files if name.startswith(top)]
    dataset = from_listing(inside, partial(_contents, path, limits), limits, choices, split)
    return dataset.noting(part_note(part.removesuffix("/"), split)) if part else dataset


@contextmanager
def opened_zip(path: Path, limits: ReaderLimits) -> Iterator[zipfile.ZipFile]:
    with _ListingFile(io.FileIO(path)) as file:
        try:
            file.limits = limits
            archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
            file.limits = None
            _check_entries(archive.filelist, path.stat().st_size, limits)
            yield archive
        except UnicodeDecodeError:
            raise DataError("the names in the zip are not UTF-8; unpack it first") from None
        except _DAMAGE as error:
            raise DataError(f"the archive is damaged: {str(error) or 'it ends early'}") from None


def _check_entries(entries: list[zipfile.ZipInfo], size: int, limits: ReaderLimits) -> None:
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
    limits.check_bytes(sum(entry.file_size for entry in entries))
    if sum(entry.compress_size for entry in entries) > size:
        raise DataError("the archive is damaged: its entries claim more bytes than it has")


def _climbs_out(name: str) -> bool:
    path = PureWindowsPath(name)
    return bool(path.anchor) or ".." in path.parts


def _is_npz(archive: zipfile.ZipFile) -> bool:
    return bool(archive.filelist) and all(name.endswith(".npy") for name in archive.namelist())


def _files(archive: zipfile.ZipFile) -> list[File]:
    names = enumerate(tidy_name(name.replace("\\", "/")) for name in archive.namelist())
    files = ((name, index) for index, name in names if not name.endswith("/"))
    return sorted(file for file in files if not any(map(is_hidden, file[0].split("/"))))


def _given_id(entry: zipfile.ZipInfo) -> str | None:
    if not entry.comment.startswith(ID_COMMENT):
        return None
    return entry.comment.removeprefix(ID_COMMENT).decode(errors="replace")


def _contents(path: Path, limits: ReaderLimits, indices: Iterable[int]) -> Iterator[RawInput]:
    with opened_zip(path, limits) as archive:
        for entry in (archive.filelist[index] for index in indices):
            try:
                with archive.open(entry) as stream:
                    # Without a size, zipfile inflates 1 GiB at once.
                    yield oversized(entry.file_size, limits) or stream.read(entry.file_size)
            except _DAMAGE as damage:
                yield InputError(f"the file is damaged in the zip: {damage}")
