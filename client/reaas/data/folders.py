"""Image files in a folder or a zip, with one folder a class."""

import os
import posixpath
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from zipfile import ZipInfo

from reaas.data.archives import DAMAGE, open_archive
from reaas.data.columns import TableChoices
from reaas.data.dataset import (
    AmbiguousLabels,
    Batch,
    Dataset,
    Limits,
    RawInput,
    checked_ids,
    in_batches,
    label_text,
)
from reaas.data.image_files import from_files, names_an_image, oversized, tidy_name
from reaas.data.metadata import is_metadata, listed_labels
from reaas.data.splits import refuse_splits, split_among
from reaas.data.zip_directory import Archive
from reaas.errors import DataError, InputError
from reaas.progress import Counter

# In an upload, an entry's comment may give an id that could not be a file's name.
ID_COMMENT = b"id="


def read_folder(folder: Path, limits: Limits, choices: TableChoices, found: Counter) -> Dataset:
    """`found` is told how many images there are so far."""
    files = sorted(_walk(folder, limits, found))
    tables = [file for file in files if is_metadata(file[0])]
    images = [file for file in files if names_an_image(file[0])]
    names = [name for name, _ in images]
    dataset = from_files([path for _, path in images], names, None, limits)
    return _labelled(dataset, tables, limits, choices)


def folder_of_split(folder: Path, split: str) -> Path:
    """The folder of this split, where this one holds or wraps both parts; else all of it."""
    inner, seen = folder, set()
    while inner.resolve() not in seen:
        seen.add(inner.resolve())
        names = [it.name for it in inner.iterdir() if it.is_dir() and not _is_hidden(it.name)]
        if chosen := split_among(names, split):
            return inner / chosen
        inner = inner / names[0] if len(names) == 1 else inner
    return folder


def read_zip(
    path: Path,
    archive: Archive,
    limits: Limits,
    choices: TableChoices,
    *,
    labelled: bool,
    split: str | None,
) -> Dataset:
    found: list[str] = []
    places = array("q")
    tables = {}
    for place, entry in archive.entries():
        name = tidy_name(entry.filename.replace("\\", "/"))
        if labelled and is_metadata(name) and _is_shown(name):
            tables[name] = place
        elif names_an_image(name) and _is_shown(name):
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
    wrapper = tidy_name(path.stem) + "/"
    if not part and all(name.startswith(wrapper) for name in names):
        names, part = [name.removeprefix(wrapper) for name in names], wrapper
    tables = {it.removeprefix(part): place for it, place in tables.items() if it.startswith(part)}
    dataset = Dataset(checked_ids(names), None, "image", read)
    with tempfile.TemporaryDirectory() as folder:
        return _labelled(dataset, _unpacked(archive, tables, Path(folder), limits), limits, choices)


def _unpacked(
    archive: Archive, tables: dict[str, int], folder: Path, limits: Limits
) -> Iterator[tuple[str, Path]]:
    for name, place in tables.items():
        if not isinstance(content := _read_entry(archive, place, limits), bytes):
            raise DataError(f"{name}: {content}")
        (folder / "table").write_bytes(content)
        yield name, folder / "table"


def _part_of(names: list[str], split: str) -> str:
    """The folder of this split, where the zip holds both `train` and `test`; else all of it."""
    wrapper = posixpath.commonpath(names or [""])
    wrapper += "/" * bool(wrapper)
    folders = {name.removeprefix(wrapper).partition("/")[0] for name in names}
    chosen = split_among(folders, split)
    return f"{wrapper}{chosen}/" if chosen else ""


def _given_id(entry: ZipInfo) -> str | None:
    if not entry.comment.startswith(ID_COMMENT):
        return None
    return entry.comment.removeprefix(ID_COMMENT).decode(errors="replace")


def _read_entry(archive: Archive, place: int, limits: Limits) -> RawInput:
    entry = archive.entry_at(place)
    if error := oversized(entry.file_size, limits):
        return error
    try:
        with archive.open(entry) as stream:
            return stream.read(entry.file_size)  # without a size, zipfile inflates 1 GiB at once
    except DAMAGE as damage:
        return InputError(f"the file is damaged in the zip: {damage}")


def _walk(folder: Path, limits: Limits, found: Counter) -> Iterator[tuple[str, Path]]:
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
        for name in names:
            if _is_hidden(name) or not (names_an_image(name) or is_metadata(name)):
                continue
            limits.check_count(count := count + names_an_image(name))
            found(count)
            yield (
                tidy_name(os.fsencode(prefix + name).decode(errors="backslashreplace")),
                here / name,
            )


def _is_hidden(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir")


def _is_shown(name: str) -> bool:
    return not any(map(_is_hidden, name.split("/")))


def _labelled(
    images: Dataset, tables: Iterable[tuple[str, Path]], limits: Limits, choices: TableChoices
) -> Dataset:
    try:
        labels, notes = _labels(images.ids, tables, limits, choices)
    except AmbiguousLabels as error:
        return replace(images, label_error=error)
    return replace(images, labels=labels, notes=(*images.notes, *notes))


def _labels(
    names: list[str], tables: Iterable[tuple[str, Path]], limits: Limits, choices: TableChoices
) -> tuple[list[str] | None, list[str]]:
    """Take the labels from the class folders or, failing two of those, from a table."""
    classes = _classes(names) if all("/" in name for name in names) else None
    if classes is None or len(set(classes)) < 2 or choices.label_column:
        listed, notes = listed_labels(names, tables, limits, choices)
        return listed or _classes(names), notes
    listed = None
    with suppress(DataError):  # the folders are enough, whatever else the table is for
        listed, _ = listed_labels(names, tables, limits, choices)
    pairs = set(zip(classes, listed or classes, strict=True))
    if not len(pairs) == len(set(classes)) == len(set(listed or classes)):
        raise DataError(
            "the folders and the table of labels give different classes; "
            "name the table to use its labels, or rename it to use the folders"
        )
    return classes, []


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
    refuse_splits(set(classes))
    return classes
