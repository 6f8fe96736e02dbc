"""Image files in a folder or a zip, with one folder a class."""

import os
import posixpath
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import ZipInfo

from reaas.data.archives import DAMAGE, open_archive
from reaas.data.dataset import (
    Batch,
    Dataset,
    Limits,
    RawInput,
    checked_ids,
    in_batches,
    label_text,
    one_by_one,
)
from reaas.data.zip_directory import Archive
from reaas.errors import DataError, InputError

# The last four do not decode. They are listed so that they fail by name and do not go missing.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif", ".avif", ".jxl"),
)
# In an upload, an entry's comment may give an id that could not be a file's name.
ID_COMMENT = b"id="
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def read_folder(folder: Path, limits: Limits) -> Dataset:
    files = sorted(_walk(folder, limits))
    names = [name for name, _ in files]
    return from_files([path for _, path in files], names, _classes(names), limits)


def from_files(
    paths: Sequence[Path], ids: Sequence[str | None], labels: list[str] | None, limits: Limits
) -> Dataset:
    read = one_by_one(lambda position: read_image_file(paths[position], limits))
    return Dataset(checked_ids(ids), labels, "image", read)


def read_image_file(path: Path, limits: Limits) -> RawInput:
    try:
        if not path.is_file():
            return InputError("there is no such file")
        return _oversized(path.stat().st_size, limits) or path.read_bytes()
    except OSError as error:
        return InputError(f"the file cannot be read: {error.strerror}")


def read_zip(
    path: Path, archive: Archive, limits: Limits, *, labelled: bool, split: str | None
) -> Dataset:
    found: list[str] = []
    places = array("q")
    for place, entry in archive.entries():
        if _is_image(name := _tidy(entry.filename.replace("\\", "/"))):
            limits.check_count(len(found) + 1)
            found.append(name)
            places.append(place)
    part = _part_of(found, split) if split else ""
    order = sorted((i for i, it in enumerate(found) if it.startswith(part)), key=found.__getitem__)
    names = [found[i].removeprefix(part) for i in order]
    places = array("q", (places[i] for i in order))
    del found, order

    def read(positions: Sequence[int], max_bytes: int) -> Iterator[Batch]:
        with open_archive(path) as reopened:
            images = (_read_entry(reopened, places[i], limits) for i in positions)
            yield from in_batches(images, max_bytes)

    if not labelled:
        for position, place in enumerate(places):
            names[position] = _given_id(archive.entry_at(place)) or names[position]
        return Dataset(checked_ids(names), None, "image", read)
    # Zipping a folder puts its name before every path, and that name is not a class.
    wrapper = _tidy(path.stem) + "/"
    if not part and all(name.startswith(wrapper) for name in names):
        names = [name.removeprefix(wrapper) for name in names]
    return Dataset(checked_ids(names), _classes(names), "image", read)


def _part_of(names: list[str], split: str) -> str:
    """The folder of this split, where the zip holds both `train` and `test`; else all of it."""
    wrapper = posixpath.commonpath(names or [""])
    wrapper += "/" * bool(wrapper)
    folders = {name.removeprefix(wrapper).partition("/")[0] for name in names}
    chosen = split_among(folders, split)
    return f"{wrapper}{chosen}/" if chosen else ""


def split_among(folders: Iterable[str], split: str) -> str | None:
    """Which of these folders holds the split, if both a `train` and a `test` are among them."""
    spelled = {name.lower(): name for name in folders}
    return spelled.get(split, split) if {"train", "test"} <= spelled.keys() else None


def _given_id(entry: ZipInfo) -> str | None:
    if not entry.comment.startswith(ID_COMMENT):
        return None
    return entry.comment.removeprefix(ID_COMMENT).decode(errors="replace")


def _read_entry(archive: Archive, place: int, limits: Limits) -> RawInput:
    entry = archive.entry_at(place)
    if error := _oversized(entry.file_size, limits):
        return error
    try:
        with archive.open(entry) as stream:
            return stream.read(entry.file_size)  # without a size, zipfile inflates 1 GiB at once
    except DAMAGE as damage:
        return InputError(f"the file is damaged in the zip: {damage}")


def _oversized(size: int, limits: Limits) -> InputError | None:
    if size > limits.max_file_bytes:
        return InputError(f"the file has {size:,} bytes; the limit is {limits.max_file_bytes:,}")
    return None


def _walk(folder: Path, limits: Limits) -> Iterator[tuple[str, Path]]:
    def refuse(error: OSError) -> None:
        raise error

    def is_new(path: Path) -> bool:
        """Links may form loops, so each real folder is entered once."""
        return seen.setdefault(path.resolve(), path) is path

    count = 0
    seen = {path: path for path in (folder.resolve(), *folder.resolve().parents)}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(root)
        folders[:] = [f for f in sorted(folders) if not _is_hidden(f) and is_new(here / f)]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        for name in filter(_is_image, names):
            limits.check_count(count := count + 1)
            yield _tidy(os.fsencode(prefix + name).decode(errors="backslashreplace")), here / name


def _tidy(name: str) -> str:
    """Spell a name as every system does: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.removeprefix("./"))


def _is_hidden(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir")


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not any(map(_is_hidden, name.split("/")))


def _classes(names: list[str]) -> list[str] | None:
    """Name each image's class by the first folder below those that merely wrap the rest."""
    paths = [name.split("/") for name in names]
    loose = [path for path in paths if len(path) == 1]
    if len(loose) == len(paths):
        return None
    depth = 0
    while all(len(path) > depth + 2 and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    if loose:
        raise DataError(f"{loose[0][0]!r} lies beside the class folders; move it into one, or out")
    classes = [label_text(path[depth]) for path in paths]
    if len(found := set(classes)) > 1 and {name.lower() for name in found} <= _SPLITS:
        advice = "name one of these folders, unpacked"
        if split_among(found, "train"):
            advice = "add :train or :test to the path"
        raise DataError(f"{' and '.join(sorted(found))} are not classes; {advice}")
    return classes
