"""Choosing the reader for whatever the user names."""

from pathlib import Path
from typing import Any

from reaas.data.archives import open_archive
from reaas.data.dataset import LOCAL_LIMITS, Dataset, Limits
from reaas.data.folders import read_folder, read_zip
from reaas.data.npz import is_npz, read_npz
from reaas.data.records import read_json_lines
from reaas.errors import DataError

Source = Any


def open_dataset(source: Source, limits: Limits = LOCAL_LIMITS) -> Dataset:
    path = Path(source)
    if path.is_dir():
        return read_folder(path, limits)
    return _read_file(path, limits, labelled=True)


def read_upload(path: Path, limits: Limits) -> Dataset:
    """Open an .npz, a zip of images or JSON Lines, told apart by content. Memory stays flat.

    Damage deep in an .npz shows only as its batches are read, as a DataError there.
    """
    return _read_file(Path(path), limits, labelled=False)


def _read_file(path: Path, limits: Limits, *, labelled: bool) -> Dataset:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if not is_zip:
        dataset = read_json_lines(path, limits, labelled=labelled)
    else:
        with open_archive(path, limits) as archive:
            if is_npz(archive):
                dataset = read_npz(path, archive, limits)
            else:
                dataset = read_zip(path, archive, limits, labelled=labelled)
    if not len(dataset):
        raise DataError("there are no inputs in it")
    return dataset
