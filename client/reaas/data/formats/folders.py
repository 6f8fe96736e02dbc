"""The files of a folder or a zip, labelled by their folders or by a table among them."""

import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reaas.data.columns import NoInputColumn, TableChoices
from reaas.data.dataset import AmbiguousLabels, Dataset, Limits, RawInput, checked_ids, streamed
from reaas.data.formats.csv_files import csv_table
from reaas.data.formats.json_files import json_table
from reaas.data.formats.layouts import folder_classes, is_hidden
from reaas.data.formats.parquet import parquet_table
from reaas.data.inputs import names_an_image, read_image_file, tidy_name
from reaas.data.tables import Table, file_name, settled
from reaas.errors import DataError
from reaas.progress import Counter

# A file's name, from the top of the data, and the handle by which `Load` reads it.
File = tuple[str, Any]
Load = Callable[[Iterable[Any]], Iterator[RawInput]]
_READERS = {"csv": csv_table, "tsv": csv_table, "jsonl": json_table, "parquet": parquet_table}
_TABLE_NAME = re.compile(rf"(?:^|/)(?:metadata|labels)\.({'|'.join(_READERS)})$", re.IGNORECASE)


def read_folder(folder: Path, limits: Limits, choices: TableChoices, found: Counter) -> Dataset:
    """`found` is told how many images there are so far."""

    def load(paths: Iterable[Path]) -> Iterator[RawInput]:
        return (read_image_file(path, limits) for path in paths)

    return from_listing(sorted(_walk(folder, limits, found)), load, limits, choices)


def from_listing(files: list[File], load: Load, limits: Limits, choices: TableChoices) -> Dataset:
    images = [(name, handle) for name, handle in files if names_an_image(name)]
    limits.check_count(len(images))
    read = streamed(lambda positions: load(images[i][1] for i in positions))
    dataset = Dataset(checked_ids([name for name, _ in images]), None, "image", read)
    try:
        return _labelled(dataset, _tables(files, load, limits, choices), choices)
    except AmbiguousLabels as error:
        return replace(dataset, label_error=error)


def _walk(folder: Path, limits: Limits, found: Counter) -> Iterator[File]:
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
            limits.check_count(count := count + names_an_image(name))
            found(count)
            spelled = os.fsencode(prefix + name).decode(errors="backslashreplace")
            yield tidy_name(spelled), here / name


def _tables(
    files: list[File], load: Load, limits: Limits, choices: TableChoices
) -> Iterator[tuple[str, Table, list[str]]]:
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
                table = settled(copy, _READERS[match[1].lower()](copy, limits, choices))
            if (labels := table.labels()) is not None:
                yield name, table, labels
        except NoInputColumn:  # a list of the classes, say
            continue
        except DataError as error:
            raise type(error)(f"{name}: {error}") from None


def _labelled(
    inputs: Dataset, tables: Iterable[tuple[str, Table, list[str]]], choices: TableChoices
) -> Dataset:
    """Take the labels from the class folders or, failing two of those, from a table."""
    names = inputs.ids
    classes = folder_classes(names) if all("/" in name for name in names) else None
    if classes is None or len(set(classes)) < 2 or choices.label_column:
        return _by_tables(inputs, tables) or replace(inputs, labels=folder_classes(names))
    listed = classes
    with suppress(DataError):  # the folders are enough, whatever else the table is for
        listed = (_by_tables(inputs, tables) or inputs).labels or classes
    if not len(set(zip(classes, listed, strict=True))) == len(set(classes)) == len(set(listed)):
        raise DataError(
            "the folders and the table of labels give different classes; "
            "name the table to use its labels, or rename it to use the folders"
        )
    return replace(inputs, labels=classes)


def _by_tables(inputs: Dataset, tables: Iterable[tuple[str, Table, list[str]]]) -> Dataset | None:
    """None if the tables label no input."""
    listed: dict[str, str] = {}
    notes = {}
    for name, table, labels in tables:
        for row, label in zip(table.rows, labels, strict=True):
            image = posixpath.join(posixpath.dirname(name), tidy_name(file_name(row)))
            if listed.setdefault(image := posixpath.normpath(image), label) != label:
                raise DataError(f"{name} gives {image!r} a second label")
        notes[name] = f"The labels are in {name}. {table.note('image', labelled=True)}"
    found = [listed.get(name) or listed.get(name.rpartition(".")[0], "") for name in inputs.ids]
    if not any(found):
        return None
    if "" in found:
        raise DataError(
            f"{inputs.ids[found.index('')]!r} has no label in {next(iter(notes))}; "
            "add it there, or name that file to read only the images that it lists"
        )
    return replace(inputs, labels=found, notes=(*inputs.notes, *list(notes.values())[:3]))
