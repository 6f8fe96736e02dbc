"""One input: from a file or a JSON object, and the digest that ties a certificate to it."""

import base64
import hashlib
import re
import unicodedata
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from reaas.data.dataset import RawInput, ReaderLimits
from reaas.data.images import to_pixels
from reaas.errors import InputError

# The last does not decode. It is listed so that such files fail by name and do not go missing.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".jxl"),
)
FIELDS = ("image", "pixels", "text")
_DATA_URI = re.compile(r"\s*data:[^,]{0,200};base64,", re.IGNORECASE)


def names_an_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def tidy_name(name: str) -> str:
    """Spell a name as every system does: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name.removeprefix("./"))


def read_image_file(path: Path, limits: ReaderLimits) -> RawInput:
    try:
        if not path.is_file():
            return InputError("there is no such file")
        return oversized(path.stat().st_size, limits) or path.read_bytes()
    except OSError as error:
        return InputError(f"the file cannot be read: {error.strerror}")


def oversized(size: int, limits: ReaderLimits) -> InputError | None:
    if size > limits.max_file_bytes:
        return InputError(f"the file has {size:,} bytes; the limit is {limits.max_file_bytes:,}")
    return None


def parse_input(record: Mapping[str, Any], limits: ReaderLimits) -> RawInput:
    """Turn `{"image": base64}`, `{"pixels": [...]}` or `{"text": ...}` into an input."""
    given = [field for field in FIELDS if record.get(field) is not None]
    if len(given) != 1:
        return InputError("an input has exactly one of 'image', 'pixels' and 'text'")
    value = record[given[0]]
    if given == ["pixels"]:
        return _parse_pixels(value, limits)
    if not isinstance(value, str):
        return InputError(f"{given[0]!r} must be a string")
    if given == ["text"]:
        return checked_text(value, limits)
    start = prefix.end() if (prefix := _DATA_URI.match(value)) else 0
    try:
        return base64.b64decode("".join(value[start:].split()), validate=True)
    except ValueError:
        return InputError("'image' is not base64")


def checked_text(text: str, limits: ReaderLimits) -> RawInput:
    try:
        text.encode()
    except UnicodeEncodeError:
        return InputError("the text is not valid Unicode")
    if len(text.split(maxsplit=limits.max_words)) > limits.max_words:
        return InputError(f"the text has more than {limits.max_words:,} words, the limit")
    return text


def _parse_pixels(value: object, limits: ReaderLimits) -> RawInput:
    problem = InputError("'pixels' must be numbers, as height x width x channels")
    try:
        # As objects, since numpy would pad every number to the length of a string among them.
        pixels = np.array(value, object)
        types = set(map(type, pixels.ravel()))
        if types == {bool} or not all(issubclass(kind, Real) for kind in types):
            return problem
        return to_pixels(pixels.astype(np.float64), limits.max_pixels)
    except (ValueError, OverflowError):
        return problem
    except InputError as error:
        return error


def input_sha256(raw: RawInput) -> str:
    """Of a file, a text's UTF-8, or an array's one spelling, whichever way it travelled."""
    if isinstance(raw, InputError):
        raise raw
    if isinstance(raw, np.ndarray):
        raw = netpbm_file(raw) if raw.dtype == np.uint8 else _float_file(raw)
    return hashlib.sha256(raw.encode() if isinstance(raw, str) else raw).hexdigest()


def netpbm_file(pixels: np.ndarray) -> bytes:
    """uint8 pixels as a binary PPM or PGM file. Unlike a PNG's, its bytes follow from them."""
    height, width, channels = pixels.shape
    return f"P{5 if channels == 1 else 6}\n{width} {height}\n255\n".encode() + pixels.tobytes()


def _float_file(pixels: np.ndarray) -> bytes:
    """No image format begins like this, so no file that decodes has an array's digest."""
    height, width, channels = pixels.shape
    return f"F64\n{width} {height} {channels}\n".encode() + pixels.astype("<f8").tobytes()
