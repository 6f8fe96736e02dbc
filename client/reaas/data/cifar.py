"""CIFAR-10 and CIFAR-100, in the binary version and the Python one."""

import pickletools
from pathlib import Path

import numpy as np

from reaas.errors import DataError

_IMAGE_BYTES = 3 * 32 * 32


def read_cifar(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    parts = [(_read_binary if file.suffix == ".bin" else _read_pickled)(file) for file in files]
    images, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    return images.reshape(-1, 3, 32, 32), labels


def _read_binary(file: Path) -> tuple[np.ndarray, np.ndarray]:
    label_bytes = 1 if "batch" in file.name else 2  # CIFAR-100 has a coarse and a fine label
    data = np.fromfile(file, np.uint8)
    if data.size % (label_bytes + _IMAGE_BYTES):
        raise DataError(f"{file.name} is not a whole number of CIFAR records")
    records = data.reshape(-1, label_bytes + _IMAGE_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _read_pickled(file: Path) -> tuple[np.ndarray, np.ndarray]:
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
                if len(text) > max(len(pixels), _IMAGE_BYTES - 1):
                    pixels, fortran_order = text, last_flag
                fortran_order |= bool(pixels) and text == b"F"  # as protocol 5 says it
    except ValueError as error:
        raise DataError(f"{file.name} is not a CIFAR batch: {error}") from None
    if not labels or len(pixels) != len(labels) * _IMAGE_BYTES:
        raise DataError(f"{file.name} is not a CIFAR batch: it lacks an image for each label")
    images = np.frombuffer(pixels, np.uint8)
    return images.reshape(len(labels), -1, order="F" if fortran_order else "C"), np.array(labels)
