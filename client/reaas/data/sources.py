"""Choosing the reader for whatever the user names."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from reaas.data.columns import NO_CHOICES, NoInputColumn, TableChoices
from reaas.data.dataset import LOCAL_LIMITS, Dataset, ReaderLimits, checked_ids, one_by_one, quoted
from reaas.data.formats.arrays import from_memory
from reaas.data.formats.csv_files import csv_table
from reaas.data.formats.folders import read_folder
from reaas.data.formats.json_files import opening, read_json, read_json_lines
from reaas.data.formats.layouts import folder_of_split, names_a_split, part_note
from reaas.data.formats.official import SPLITS, read_official
from reaas.data.formats.parquet import read_parquet
from reaas.data.formats.workbooks import read_workbook
from reaas.data.formats.zips import read_uploaded_zip, read_zip
from reaas.data.images import FORMATS, OffScaleError, image_notes, is_image_file
from reaas.data.inputs import IMAGE_SUFFIXES, read_image_file
from reaas.data.tables import from_table
from reaas.errors import DataError, LimitError
from reaas.progress import Counter, Progress

# A path, a Dataset, or anything that `from_memory` takes.
Source = Any
_SCALE_SAMPLE = _NOTES_SAMPLE = 32
_WORKBOOKS = (".xlsx", ".xlsm")


class ChosenPath(str):
    """A path as the user gave it, with what they said of any table there."""

    choices = NO_CHOICES

    @classmethod
    def of(cls, path: str | os.PathLike[str], choices: TableChoices) -> "ChosenPath":
        chosen = cls(os.fspath(path))
        chosen.choices = choices
        return chosen


def open_dataset(
    source: Source,
    limits: ReaderLimits = LOCAL_LIMITS,
    *,
    split: str | None = None,
    progress: Progress | None = None,
    **table_choices: str | None,
) -> Dataset:
    """Open data lazily. `split`, or `PATH:split`, chooses between train and test.

    `text_column`, `label_column`, `path_column`, `id_column` and `encoding` say how to read a
    table. `progress` shows a long search of a folder, and then the data set's `notes`.
    """
    carried = source.choices if isinstance(source, ChosenPath) else NO_CHOICES
    choices = replace(carried, **table_choices)
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return _checked(from_memory(source, limits))
    path = Path(source).expanduser()
    name, progress = _name_of(path), progress or Progress(shown=False)
    folder, _, part = str(path).rpartition(":")
    try:
        if folder and part and not path.exists() and (part in SPLITS or _has_parts(Path(folder))):
            path = Path(folder)
            if part in SPLITS and path.suffix.lower() not in _WORKBOOKS:
                split = part
            else:
                choices = replace(choices, part=part)
        dataset = _read_path(path, split, limits, choices, progress.counter(f"Reading {name}"))
        dataset = _with_image_notes(_checked(dataset), limits)
    except DataError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror}") from None
    notes = tuple(f"{name}: {note}" for note in (_summary(dataset), *dataset.notes))
    for note in notes:
        progress.say(note)
    return replace(dataset, name=name, notes=notes)


def _summary(dataset: Dataset) -> str:
    if dataset.labels is not None:
        return f"{dataset.contents()}: {quoted(sorted(set(dataset.labels)))}."
    if dataset.label_error is not None:
        return f"{dataset.contents()}: {dataset.label_error}."
    return f"{dataset.contents()}."


def _name_of(path: Path) -> str:
    """`flowers.npz`, or `flowers/test`. A report is passed on, so it has no more of the path."""
    whole = Path(os.path.normpath(path.absolute()))  # a link keeps the name that it was given
    name = f"{whole.parent.name}/{whole.name}" if names_a_split(whole.stem) else whole.name
    return os.fsencode(name).decode(errors="backslashreplace")


def read_upload(
    path: Path, limits: ReaderLimits, name: str | None = None, choices: TableChoices = NO_CHOICES
) -> Dataset:
    """Open an .npz, a zip, one image, JSON Lines or a CSV of texts, told apart by content.

    `name` is that of the sender's file.
    """
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        split = choices.part if choices.part in SPLITS else None
        choices = replace(choices, part=None) if split else choices
        dataset = read_uploaded_zip(path, name or "", limits, choices, split)
    elif path.stat().st_size <= limits.max_file_bytes and is_image_file(path):
        dataset = _one_image(path, "0", limits)
    else:
        dataset = _read_uploaded_lines(path, limits, choices)
    if not len(dataset):
        raise DataError("the upload holds no inputs")
    return replace(dataset, name=name, notes=(_summary(dataset), *dataset.notes))


def _read_uploaded_lines(path: Path, limits: ReaderLimits, choices: TableChoices) -> Dataset:
    first = opening(path)
    try:
        if first in ("{", "[", ""):
            return read_json_lines(path, limits)
        return from_table(None, csv_table(path, limits, choices), limits)
    except DataError as error:
        is_table = first not in ("[", "\ufffd") and not isinstance(error, NoInputColumn)
        if isinstance(error, LimitError) or first == "{" or is_table:
            raise
        forms = f"an .npz, a zip, an image ({', '.join(FORMATS)}), JSON Lines or a CSV of texts"
        raise DataError(f"the upload is not {forms}: {error}") from None


def _read_path(
    path: Path, split: str | None, limits: ReaderLimits, choices: TableChoices, found: Counter
) -> Dataset:
    path.stat()  # names a missing path as such, whatever its suffix
    inner = folder_of_split(path, split) if split and path.is_dir() else path
    dataset = None if choices.part else read_official(inner, split, limits)
    if dataset is None and path.is_dir():
        dataset = read_folder(inner, limits, choices, split, found)
    if dataset is not None:
        part = inner.relative_to(path).as_posix()
        return dataset if inner == path else dataset.noting(part_note(part, split))
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        return read_workbook(path, limits, choices, split)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise DataError("save this workbook as .xlsx or as CSV")
    if suffix in (".npz", ".zip"):
        return read_zip(path, limits, choices, split)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_json(path, limits, choices)
    if suffix == ".parquet":
        return read_parquet(path, limits, choices)
    if suffix in (".csv", ".tsv", ".txt"):
        return from_table(path, csv_table(path, limits, choices), limits)
    if suffix in IMAGE_SUFFIXES:
        return _one_image(path, path.name, limits)
    if suffix in (".gz", ".tgz", ".tar", ".7z", ".rar"):
        raise DataError("unpack this archive first")
    raise DataError("this is not an .npz, a folder or zip, CSV, TSV, .xlsx, JSON or Parquet")


def _has_parts(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".zip", *_WORKBOOKS)


def _with_image_notes(dataset: Dataset, limits: ReaderLimits) -> Dataset:
    if not any(isinstance(raw, bytes) for raw in dataset.first(2)):
        return dataset
    sample = dataset.sample(_NOTES_SAMPLE)
    return dataset.noting(*image_notes(sample, limits.max_pixels))


def _one_image(path: Path, name: str, limits: ReaderLimits) -> Dataset:
    read = one_by_one(lambda _: read_image_file(path, limits))
    return Dataset(checked_ids([name]), None, "image", read)


def _checked(dataset: Dataset) -> Dataset:
    """Refuse an empty set, and one whose pixels are on another scale than [0, 1] throughout."""
    if not len(dataset):
        raise DataError("there are no images or texts in it")
    sample = dataset.first(_SCALE_SAMPLE)
    off_scale = [raw for raw in sample if isinstance(raw, OffScaleError)]
    if len(off_scale) > 0.75 * len(sample):
        raise DataError(
            f"{off_scale[0]}; divide by 255, undo any normalisation, or save them as uint8"
        )
    return dataset
