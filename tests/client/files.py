"""Small data sets, written out in the forms that users have."""

import csv
import io
import zipfile
from unittest.mock import patch

import numpy as np
import openpyxl
import pyarrow.parquet
from PIL import Image

from reaas.data import to_pixels


def noise(count, height=6, width=5, channels=3, seed=0):
    shape = (count, height, width, channels)
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encoded(image, form="PNG", **settings):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    image.save(file := io.BytesIO(), form, **settings)
    return file.getvalue()


def on_white(colour, alpha):
    return np.round(colour * (alpha / 255) + 255 - alpha)


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def as_zip64(files):
    """As if every size and offset had passed 4 GiB."""
    with patch("zipfile.ZIP64_LIMIT", 0):
        return write_zip(io.BytesIO(), files).getvalue()


def write_npz(path, **arrays):
    np.savez(path, **arrays)
    return path


def as_parquet(columns, **settings):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO(), **settings)
    return file.getvalue()


def as_workbook(sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, columns in sheets.items():
        sheet = book.create_sheet(name)
        for row in [columns, *zip(*columns.values(), strict=True)]:
            sheet.append([str(cell) if isinstance(cell, list) else cell for cell in row])
    book.save(file := io.BytesIO())
    return file.getvalue()


def pixels_of(dataset):
    return np.stack([to_pixels(raw) for raw in dataset])


def read_results(folder):
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
