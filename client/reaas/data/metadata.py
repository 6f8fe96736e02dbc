"""The labels of a folder's images, where a `metadata.csv` or the like lies among them."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from reaas.data.columns import NoInputColumn, TableChoices
from reaas.data.dataset import Limits
from reaas.data.image_files import tidy_name
from reaas.data.json_files import json_table
from reaas.data.parquet import parquet_table
from reaas.data.rows import file_name, settled
from reaas.data.tables import csv_table
from reaas.errors import DataError

_READERS = {"csv": csv_table, "tsv": csv_table, "jsonl": json_table, "parquet": parquet_table}
_NAME = re.compile(rf"(?:^|/)(?:metadata|labels)\.({'|'.join(_READERS)})$", re.IGNORECASE)


def is_metadata(name: str) -> bool:
    return _NAME.search(name) is not None


def listed_labels(
    images: list[str], tables: Iterable[tuple[str, Path]], limits: Limits, choices: TableChoices
) -> tuple[list[str] | None, list[str]]:
    """Each image's label, or None if the tables label none, and notes of the columns read.

    Names count from one folder.
    """
    listed: dict[str, str] = {}
    notes = {}
    for name, path in tables:
        try:
            table = settled(path, _READERS[name.rpartition(".")[2].lower()](path, limits, choices))
            labels = table.labels()
        except NoInputColumn:  # a list of the classes, say
            continue
        except DataError as error:
            raise type(error)(f"{name}: {error}") from None
        if labels is None:
            continue
        for row, label in zip(table.rows, labels, strict=True):
            image = posixpath.join(posixpath.dirname(name), tidy_name(file_name(row)))
            if listed.setdefault(image := posixpath.normpath(image), label) != label:
                raise DataError(f"{name} gives {image!r} a second label")
        notes[name] = f"The labels are in {name}. {table.note('image', labelled=True)}"
    found = [listed.get(image) or listed.get(image.rpartition(".")[0]) for image in images]
    if not any(found):
        return None, []
    if None in found:
        raise DataError(
            f"{images[found.index(None)]!r} has no label in {next(iter(notes))}; "
            "add it there, or name that file to read only the images that it lists"
        )
    return [label for label in found if label], [*notes.values()][:3]
