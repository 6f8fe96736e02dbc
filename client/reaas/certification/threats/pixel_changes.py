"""Changes to an image that show how large an L2 radius is.

A large photograph is never held whole as floats: it is sampled, or measured in strips.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from reaas.data import Dataset, RawInput, to_pixels
from reaas.errors import InputError

_MEASURED_IMAGES = 100
_MEASURED_VALUES = 100_000_000  # or one image, if that has more
_STRIP_ROWS = 256  # whole blocks of a JPEG
_JPEG_SIDE = 65_500  # the format's limit
_DRAWN_SIDE, _CLOSE_UP = 1024, 16


@dataclass(frozen=True)
class ChangedImage:
    """One image, changed in two ways by the same L2 norm. Of a large one, every nth pixel."""

    original: np.ndarray
    spread: np.ndarray
    levels: float  # of 255, by which `spread` moves every value
    spot: np.ndarray
    spot_side: int
    close_up: np.ndarray | None  # of the spot, where that is too small to see


def changed_image(raw: RawInput, radius: float) -> ChangedImage | None:
    """None if the image cannot be read, or has no room for so large a change."""
    if (pixels := _readable(raw)) is None or (step := radius / math.sqrt(pixels.size)) > 0.5:
        return None
    stride = math.ceil(max(pixels.shape) / _DRAWN_SIDE)
    drawn = [np.arange(0, length, stride) for length in pixels.shape[:2]]
    image = _values(pixels[::stride, ::stride])
    coins = np.random.default_rng(0).integers(2, size=image.shape, dtype=bool)
    goes_up = (image < step) | (coins & (image <= 1 - step))
    spread = (image + np.where(goes_up, step, -step)).clip(0, 1)
    side, patch = _spot(pixels, radius)

    def with_spot(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        part, (down, across) = _values(pixels[np.ix_(rows, columns)]), _middle(pixels, side)
        inside = np.ix_(np.isin(rows, down), np.isin(columns, across))
        part[inside] = patch[np.ix_(np.isin(down, rows), np.isin(across, columns))]
        return part

    is_tiny = min(pixels.shape[:2]) > 4 * _CLOSE_UP and side < _CLOSE_UP / 2
    close_up = with_spot(*_middle(pixels, _CLOSE_UP)) if is_tiny else None
    return ChangedImage(image, spread, 255 * step, with_spot(*drawn), side, close_up)


def _spot(pixels: np.ndarray, radius: float) -> tuple[int, np.ndarray]:
    """The smallest square in the middle that will do, pushed towards its opposite colour."""
    # No value can move by more than 1, so no smaller square will do.
    side = max(1, int(radius / math.sqrt(pixels.shape[2])))
    while True:
        square = _values(pixels[np.ix_(*_middle(pixels, side))])
        room = (square < 0.5) - square
        if (norm := math.sqrt(_energy(room))) >= radius or side >= max(pixels.shape[:2]):
            return side, (square + room * min(1, radius / norm)).clip(0, 1)
        side += 1 + side // 20


def _middle(pixels: np.ndarray, side: int) -> list[np.ndarray]:
    """The rows and the columns of a square."""
    return [np.arange(length)[max(0, (length - side) // 2) :][:side] for length in pixels.shape[:2]]


def _as_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    levels = np.rint(image * 255).astype(np.uint8)
    picture = Image.fromarray(levels[..., 0] if image.shape[2] == 1 else levels)
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return _values(to_pixels(file.getvalue()))


EVERYDAY_CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Brighter by one grey level of 255": lambda image: np.minimum(image + 1 / 255, 1),
    "Saved as a JPEG of quality 95": lambda image: _as_jpeg(image, 95),
    "Saved as a JPEG of quality 75": lambda image: _as_jpeg(image, 75),
    "Shifted sideways by one pixel": lambda image: np.hstack([image[:, :1], image[:, :-1]]),
}


def everyday_sizes_of(pixels: np.ndarray) -> dict[str, float]:
    """The L2 norm of each everyday change to a whole image, unless it is too wide for a JPEG."""
    if pixels.shape[1] > _JPEG_SIDE:
        return {}
    energies = dict.fromkeys(EVERYDAY_CHANGES, 0.0)
    for strip in map(_values, np.split(pixels, range(_STRIP_ROWS, len(pixels), _STRIP_ROWS))):
        for name, change in EVERYDAY_CHANGES.items():
            energies[name] += _energy(change(strip) - strip)
    return {name: math.sqrt(energy) for name, energy in energies.items()}


def everyday_sizes(images: Dataset) -> dict[str, np.ndarray]:
    """The L2 norm of each everyday change, on each image of a sample."""
    sizes, values, count = [], 0, _MEASURED_IMAGES
    # The first image says how many fit. A sample, as the start of a folder is all of one class.
    if (first := _readable(next(iter(images)))) is not None:
        count = min(count, 1 + _MEASURED_VALUES // first.size)
    for raw in images.sample(count):
        if (pixels := _readable(raw)) is None or not (own := everyday_sizes_of(pixels)):
            continue
        sizes.append([*own.values()])
        if (values := values + pixels.size) > _MEASURED_VALUES:
            break
    return dict(zip(EVERYDAY_CHANGES, np.array(sizes).T, strict=True)) if sizes else {}


def _readable(raw: RawInput) -> np.ndarray | None:
    try:
        return to_pixels(raw)
    except InputError:
        return None


def _values(pixels: np.ndarray) -> np.ndarray:
    """A copy, in float32 and [0, 1]."""
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels.astype(np.float32)


def _energy(change: np.ndarray) -> float:
    return float(np.square(change).sum(dtype=np.float64))
