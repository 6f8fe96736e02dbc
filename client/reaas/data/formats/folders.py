"""The files of a folder or a zip, labelled by their folders or by a table among them."""

import collections
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reaas.data.columns import NoInputColumn, TableChoices
from reaas.data.dataset import (
    AmbiguousLabels,
    Dataset,
    Modality,
    RawInput,
    ReaderLimits,
    checked_ids,
    counted,
    listed,
    streamed,
)
from reaas.data.formats.csv_files import csv_table
from reaas.data.formats.json_files import json_table
from reaas.data.formats.layouts import LEVELS, folder_classes, is_hidden, wanted_files
from reaas.data.formats.parquet import parquet_table
from reaas.data.formats.text_files import file_text
from reaas.data.images import is_image_file
from reaas.data.inputs import names_an_image, read_image_file, tidy_name
from reaas.data.tables import Table, file_name, settled
from reaas.errors import DataError
from reaas.progress import Counter

# A file's name, from the top of the data, and the handle by which `Load` reads it.
File = tuple[str, Any]
Load = Callable[[Iterable[Any]], Iterator[RawInput]]
Tables = Iterator[tuple[str, Table, list[str]]]
_READERS = {"csv": csv_table, "tsv": csv_table, "jsonl": json_table, "parquet": parquet_table}
_TABLE_NAME = re.compile(
    rf"(?:^|/)(?:metadata|labels|_classes)\.({'|'.join(_READERS)})$", re.IGNORECASE
)
# A folder of nothing but these is not a class that went unread.
_NEVER_IMAGES = {
    *("", ".txt", ".md", ".html", ".xml", ".json", ".jsonl", ".yaml", ".yml", ".csv", ".tsv"),
    *(".parquet", ".xlsx", ".db", ".ini", ".log", ".cache", ".py", ".pyc", ".ipynb", ".sh"),
    *(".safetensors", ".pt", ".pth", ".h5", ".npz"),
}


def read_folder(
    folder: Path, limits: ReaderLimits, choices: TableChoices, split: str | None, found: Counter
) -> Dataset:
    """`found` is told how many files there are so far."""

    def load(paths: Iterable[Path]) -> Iterator[RawInput]:
        return (read_image_file(path, limits) for path in paths)

    return from_listing(sorted(_walk(folder, limits, found)), load, limits, choices, split)


def from_listing(
    files: list[File], load: Load, limits: ReaderLimits, choices: TableChoices, split: str | None
) -> Dataset:
    inputs, modality = input_files(files, _images_without_suffix(files, load))
    taken = {name for name, _ in inputs}
    others = [name for name, _ in files if name not in taken and not _TABLE_NAME.search(name)]
    wanted, notes = wanted_files([name for name, _ in inputs], split, choices.part)
    inputs = [file for file in inputs if file[0] in wanted]
    limits.check_count(len(inputs))
    if others:
        kinds = collections.Counter(_suffix(name) or "no suffix" for name in others).most_common()
        counts = listed(f"{kind}: {count:,}" for kind, count in kinds)
        notes.append(f"Passed over {counted(len(others), 'file')} ({counts}).")
        if not inputs:
            raise DataError(f"there are no images or texts in it, only other files ({counts})")

    def fetch(positions: Iterable[int]) -> Iterator[RawInput]:
        contents = load(inputs[i][1] for i in positions)
        if modality == "image":
            return contents
        return (file_text(content, choices.encoding, limits) for content in contents)

    ids = checked_ids([name for name, _ in inputs])
    dataset = Dataset(ids, None, modality, streamed(fetch), notes=tuple(notes))
    unread = [name for name in others if _suffix(name) not in _NEVER_IMAGES]
    try:
        return _labelled(dataset, _tables(files, load, limits, choices), choices, unread)
    except AmbiguousLabels as error:
        return replace(dataset, label_error=AmbiguousLabels(str(error)))  # without its frames


def input_files(files: list[File], also_images: Container[str] = ()) -> tuple[list[File], Modality]:
    """The images or, where nearly all are `.txt` files, those.

    A text that lies beside the folders of texts, such as a README, is not one of them.
    """
    images = [file for file in files if names_an_image(file[0]) or file[0] in also_images]
    texts = [file for file in files if _suffix(file[0]) == ".txt"]
    if len(texts) <= max(1, 10 * len(images)):
        return images, "image"
    top = posixpath.commonpath([name for name, _ in texts])
    nested = [file for file in texts if posixpath.dirname(file[0]) != top]
    return nested or texts, "text"


def _images_without_suffix(files: list[File], load: Load) -> set[str]:
    """Downloads often have none, or only a number."""
    bare = [file for file in files if not any(map(str.isalpha, _suffix(file[0])))]
    contents = load(handle for _, handle in bare) if bare else ()
    return {name for (name, _), raw in zip(bare, contents, strict=True) if is_image_file(raw)}


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _walk(folder: Path, limits: ReaderLimits, found: Counter) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise error

    def is_new(path: Path) -> bool:
        """Links may form loops, so each real folder is entered once."""
        return not is_hidden(path.name) and seen.setdefault(path.resolve(), path) is path

    count = 0
    seen = {path: path for path in (folder.resolve(), *folder.resolve().parents)}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(root)
        folders[:] = [name for name in sorted(folders) if is_new(here / name)]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        for name in (name for name in names if not is_hidden(name)):
            limits.check_count(count := count + (names_an_image(name) or _suffix(name) == ".txt"))
            found(count)
            spelled = os.fsencode(prefix + name).decode(errors="backslashreplace")
            yield tidy_name(spelled), here / name


def _tables(files: list[File], load: Load, limits: ReaderLimits, choices: TableChoices) -> Tables:
    """The name, the rows and the labels of each table that has labels."""
    for name, handle in files:
        if not (match := _TABLE_NAME.search(name)):
            continue
        (content,) = load([handle])
        if not isinstance(content, bytes):
            raise DataError(f"{name}: {content}")
        try:
            with tempfile.TemporaryDirectory() as folder:
                (copy := Path(folder, "table")).write_bytes(content)
                table = settled(None, _READERS[match[1].lower()](copy, limits, choices))
            has_names = table.columns.at.keys() & {"path", "id"} or table.columns.guessed == "text"
            if has_names and (labels := table.labels()) is not None:
                yield name, table, labels
        except NoInputColumn:  # a list of the classes, say
            continue
        except DataError as error:
            raise type(error)(f"{name}: {error}") from None


def _labelled(inputs: Dataset, tables: Tables, choices: TableChoices, unread: list[str]) -> Dataset:
    """Take the labels from the class folders or, failing two of those, from a table."""
    try:
        classes = folder_classes(inputs.ids, choices.label_column, unread)
    except DataError:
        if labelled := _by_tables(inputs, tables):
            return labelled
        raise
    if choices.label_column in LEVELS:
        return replace(inputs, labels=classes)
    if classes is None or len(set(classes)) < 2 or choices.label_column:
        return _by_tables(inputs, tables) or replace(inputs, labels=classes)
    given = classes
    with suppress(DataError):  # the folders are enough, whatever else the table is for
        given = (_by_tables(inputs, tables) or inputs).labels or classes
    if not len(set(zip(classes, given, strict=True))) == len(set(classes)) == len(set(given)):
        raise DataError(
            "the folders and the table of labels give different classes; "
            "name the table to use its labels, or rename it to use the folders"
        )
    return replace(inputs, labels=classes)


def _by_tables(inputs: Dataset, tables: Tables) -> Dataset | None:
    """None if the tables label no input."""
    by_name: dict[str, str] = {}
    notes = {}
    for name, table, labels in tables:
        for row, label in zip(table.rows, labels, strict=True):
            # Names without a suffix, in a column of an unusual name, look like texts.
            named = tidy_name(file_name(row) or row.get("text", ""))
            image = posixpath.join(posixpath.dirname(name), named)
            if by_name.setdefault(image := posixpath.normpath(image), label) != label:
                raise DataError(f"{name} gives {image!r} a second label")
        notes[name] = f"The labels are in {name}. {table.note('image', labelled=True)}"
    found = [by_name.get(name) or by_name.get(name.rpartition(".")[0], "") for name in inputs.ids]
    if not any(found):
        return None
    if "" in found:
        raise DataError(
            f"{inputs.ids[found.index('')]!r} has no label in {next(iter(notes))}; "
            "add it there, or name that file to read only the images that it lists"
        )
    return replace(inputs, labels=found).noting(*list(notes.values())[:3])
