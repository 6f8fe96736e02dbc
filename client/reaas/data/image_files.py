"""Image files on disk, each read only when it is asked for."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from reaas.data.dataset import Dataset, Limits, RawInput, checked_ids, one_by_one
from reaas.errors import InputError

# The last does not decode. It is listed so that such files fail by name and do not go missing.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jxl"),
)


def names_an_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def tidy_name(name: str) -> str:
    """Spell a name as every system does: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.removeprefix("./"))


def from_files(
    paths: Sequence[Path], ids: Sequence[str | None], labels: list[str] | None, limits: Limits
) -> Dataset:
    read = one_by_one(lambda position: read_image_file(paths[position], limits))
    return Dataset(checked_ids(ids), labels, "image", read)


def read_image_file(path: Path, limits: Limits) -> RawInput:
    try:
        if not path.is_file():
            return InputError("there is no such file")
        return oversized(path.stat().st_size, limits) or path.read_bytes()
    except OSError as error:
        return InputError(f"the file cannot be read: {error.strerror}")


def oversized(size: int, limits: Limits) -> InputError | None:
    if size > limits.max_file_bytes:
        return InputError(f"the file has {size:,} bytes; the limit is {limits.max_file_bytes:,}")
    return None
