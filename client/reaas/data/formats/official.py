"""Public data sets as their authors distribute them, once unpacked."""

import gzip
import pickletools
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from math import prod
from pathlib import Path

import numpy as np

from reaas.data.columns import TableChoices
from reaas.data.dataset import MIB, Dataset, ReaderLimits
from reaas.data.formats.arrays import from_array
from reaas.data.formats.csv_files import csv_table
from reaas.data.tables import from_table
from reaas.errors import DataError, LimitError

Arrays = tuple[np.ndarray, np.ndarray | None]
_MAX_LOADED_BYTES = 2048 * MIB  # SVHN's extra set, the largest that is read whole, is 1.6 GB
# It runs in a process of its own, since a damaged file can crash scipy's reader outright.
_MAT_TO_NPY = """
import sys, numpy, scipy.io
arrays = scipy.io.loadmat(sys.argv[1], variable_names=["X", "y"])
for name in "Xy":
    numpy.save(sys.stdout.buffer, arrays[name], allow_pickle=False)
"""
_CIFAR_BYTES = 3 * 32 * 32


def _read_cifar(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    parts = [(_cifar_records if file.suffix == ".bin" else _cifar_pickle)(file) for file in files]
    images, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    return images.reshape(-1, 3, 32, 32), labels


def _cifar_records(file: Path) -> tuple[np.ndarray, np.ndarray]:
    label_bytes = 1 if "batch" in file.name else 2  # CIFAR-100 has a coarse and a fine label
    data = np.fromfile(file, np.uint8)
    if data.size % (label_bytes + _CIFAR_BYTES):
        raise DataError(f"{file.name} is not a whole number of CIFAR records")
    records = data.reshape(-1, label_bytes + _CIFAR_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _cifar_pickle(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Pick the pixels and labels out of the pickle's constants. None of its code is run."""
    labels: list[int] = []
    pixels = b""
    in_labels = last_flag = fortran_order = False
    try:
        for opcode, value, _ in pickletools.genops(file.read_bytes()):
            if opcode.name in ("NEWTRUE", "NEWFALSE"):
                last_flag = opcode.name == "NEWTRUE"
            elif opcode.name.startswith("BININT") and in_labels and isinstance(value, int):
                labels.append(value)
            elif isinstance(value, str | bytes | bytearray):
                text = value.encode("latin-1") if isinstance(value, str) else bytes(value)
                in_labels = text in (b"labels", b"fine_labels")
                if len(text) > max(len(pixels), _CIFAR_BYTES - 1):
                    pixels, fortran_order = text, last_flag
                fortran_order |= bool(pixels) and text == b"F"  # as protocol 5 says it
    except ValueError as error:
        raise DataError(f"{file.name} is not a CIFAR batch: {error}") from None
    if not labels or len(pixels) != len(labels) * _CIFAR_BYTES:
        raise DataError(f"{file.name} is not a CIFAR batch: it lacks an image for each label")
    images = np.frombuffer(pixels, np.uint8)
    return images.reshape(len(labels), -1, order="F" if fortran_order else "C"), np.array(labels)


def _read_mnist(files: list[Path]) -> Arrays:
    file = files[0]
    labels = file.with_name(file.name.replace("images", "labels").replace("idx3", "idx1"))
    return _read_idx(file, 3), _read_idx(labels, 1) if labels.exists() else None


def _read_idx(file: Path, dimensions: int) -> np.ndarray:
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            header = stream.read(4 + 4 * dimensions)
            if header[:4] != bytes([0, 0, 8, dimensions]) or len(header) < 4 + 4 * dimensions:
                raise DataError(f"{file.name} is not an IDX file of bytes")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            if (size := prod(shape)) > _MAX_LOADED_BYTES:
                raise LimitError(
                    f"{file.name} holds {size:,} values; the limit is {_MAX_LOADED_BYTES:,}"
                )
            data = bytearray()
            while len(data) <= size and (block := stream.read(MIB)):
                data += block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{file.name} is damaged: {error}") from None
    if not data or len(data) != size:
        raise DataError(f"{file.name} lacks the shape {tuple(shape)} that it claims")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _read_svhn(files: list[Path]) -> Arrays:
    from scipy.io import whosmat

    file = files[0]
    try:
        shapes = {name: shape for name, shape, _ in whosmat(file)}
    except Exception as error:  # scipy raises many types on a damaged file
        raise DataError(f"{file.name} is damaged, or not of MATLAB 7 or earlier: {error}") from None
    if len(shapes.get("X", ())) != 4 or "y" not in shapes:
        raise DataError(f"{file.name} is not SVHN's cropped digits: it needs arrays X and y")
    if prod(shapes["X"]) + prod(shapes["y"]) > _MAX_LOADED_BYTES:
        raise LimitError(f"{file.name} unpacks to more than the limit")
    with tempfile.TemporaryFile() as arrays:
        command = [sys.executable, "-P", "-c", _MAT_TO_NPY, str(file)]
        if subprocess.run(command, stdout=arrays, stderr=subprocess.DEVNULL).returncode:
            raise DataError(f"{file.name} is damaged, or too large for this machine")
        arrays.seek(0)
        images, labels = np.load(arrays), np.load(arrays)
    return images.transpose(3, 0, 1, 2), np.where(labels == 10, 0, labels)


def _read_stl10(files: list[Path]) -> Arrays:
    file = files[0]
    size = file.stat().st_size
    if size == 0 or size % (3 * 96 * 96):
        raise DataError(f"{file.name} is not a whole number of STL-10 images")
    columns_first = np.asarray(np.memmap(file, np.uint8, mode="r")).reshape(-1, 3, 96, 96)
    labels = file.with_name(file.name.replace("_X", "_y"))
    images = columns_first.transpose(0, 3, 2, 1)
    return images, np.fromfile(labels, np.uint8) if labels.exists() else None


_IDX = r"-images[-.]idx3-ubyte(\.gz)?"
# The split, the names of its files, and their reader.
_LAYOUTS: list[tuple[str, str, Callable[[list[Path]], Arrays]]] = [
    ("train", r"data_batch_\d\.bin|train\.bin", _read_cifar),
    ("test", r"test_batch\.bin|test\.bin", _read_cifar),
    ("train", r"data_batch_\d|train", _read_cifar),
    ("test", r"test_batch|test", _read_cifar),
    ("train", "train" + _IDX, _read_mnist),
    ("test", "t10k" + _IDX, _read_mnist),
    *((split, rf"{split}_32x32\.mat", _read_svhn) for split in ("train", "test", "extra")),
    *((split, rf"{split}_X\.bin", _read_stl10) for split in ("train", "test", "unlabeled")),
]
SPLITS = {split for split, _, _ in _LAYOUTS}


def read_official(path: Path, split: str | None, limits: ReaderLimits) -> Dataset | None:
    """Read a data set's folder, or one of its files. Return None for anything else."""
    if (annotations := path / "val_annotations.txt").is_file():  # Tiny-ImageNet's
        table = csv_table(annotations, limits, TableChoices(path_column="1", label_column="2"))
        return from_table(annotations, table, limits)
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    found: dict[str, tuple[list[Path], Callable[[list[Path]], Arrays]]] = {}
    for name, pattern, reader in _LAYOUTS:
        if matching := [file for file in files if re.fullmatch(pattern, file.name)]:
            found.setdefault(name, (matching, reader))
    if not found:
        return None
    if path.is_file() or (split is None and len(found) == 1):
        split = next(iter(found))
    if split is None or split not in found:
        choices = " or ".join(f"{path}:{name}" for name in found)
        raise DataError(f"choose a part of this data set: {choices}")
    matching, reader = found[split]
    return from_array(*reader(matching), None, limits)
