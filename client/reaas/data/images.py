"""One image, from a file's bytes or an array, as the pixels that a certificate speaks of."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from reaas.data.dataset import Dataset, RawInput, ReaderLimits, counted
from reaas.data.full_depth import full_depth, stored_mode
from reaas.errors import InputError, machine_fault

# Pillow knows more formats, and runs an outside program for some of them.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
pi_heif.register_heif_opener()
# What undoes each of EXIF's orientations.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIGNED, _WHITE_IS_ZERO = (2,), 0  # a TIFF's sample format, and its photometric interpretation


class OffScaleError(InputError):
    """Floats outside [0, 1]: in most of a data set, the sign of another scale."""


def to_pixels(raw: RawInput, max_pixels: int = ReaderLimits.max_pixels) -> np.ndarray:
    """Return height x width x (1 or 3) values: uint8, or floats in [0, 1]."""
    if isinstance(raw, bytes):
        with _opened(raw, max_pixels) as image:
            raw = _file_pixels(raw, image, max_pixels)
    pixels = _as_image_array(raw, max_pixels)
    return checked_values(pixels)


def image_shape(raw: RawInput, max_pixels: int = ReaderLimits.max_pixels) -> tuple[int, int, int]:
    """Return (height, width, channels) from the header alone, before any EXIF rotation."""
    if isinstance(raw, bytes):
        with _opened(raw, max_pixels) as image:
            return image.height, image.width, 1 if _is_grey(image) else 3
    height, width, channels = _as_image_array(raw, max_pixels).shape
    return height, width, channels


def is_image_file(file: Path | RawInput) -> bool:
    if not isinstance(file, Path | bytes):
        return False
    source = io.BytesIO(file) if isinstance(file, bytes) else file
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source, formats=FORMATS):
            return True
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        return isinstance(error, Image.DecompressionBombError)


def image_notes(files: Dataset, max_pixels: int) -> list[str]:
    """What a user should know of how these image files are read."""
    notes, paged = [], 0
    for file in (raw for raw in files if isinstance(raw, bytes)):
        with suppress(InputError), _opened(file, max_pixels) as image:
            # A photograph's second frame is its preview or its depth.
            paged += image.format != "MPO" and getattr(image, "is_animated", False)
    if paged:
        notes.append(
            f"Of {counted(len(files), 'image')} looked at, {paged:,} had several pages or frames. "
            "Only the first of each file is read."
        )
    if brightest := _brightest_if_dark(files, max_pixels):
        times = 2 ** int(-math.log2(brightest))
        share = {4: "a quarter", 8: "an eighth", 16: "a sixteenth"}.get(times, f"1/{times:,}")
        notes.append(
            f"The images looked at use only {share} of their range, as a sensor's fewer bits in a "
            f"16-bit file do. A radius is on the whole range, so expect radii {times:,} times "
            "smaller than if you scale them to fill it."
        )
    return notes


def _brightest_if_dark(files: Dataset, max_pixels: int) -> float | None:
    """Of deep images that all keep to a quarter of their range. The first other one ends it."""
    brightest = 0.0
    for file in files:
        with suppress(InputError):
            pixels = to_pixels(file, max_pixels)
            if pixels.dtype == np.uint8 or (brightest := max(brightest, pixels.max())) > 1 / 4:
                return None
    return float(brightest)


def _file_pixels(file: bytes, image: Image.Image, max_pixels: int) -> np.ndarray:
    if (samples := full_depth(file, image)) is None:
        return upright_pixels(image)
    if samples.values.shape[2] > 2:  # as floats, each pixel takes up to 32 bytes
        check_size(image.height, image.width, max_pixels // 2, "pixels in deep colour")
    if (turn := _turn(image)) is not None:
        planes = map(Image.fromarray, samples.values.astype(np.uint16).transpose(2, 0, 1))
        turned = np.dstack([np.asarray(plane.transpose(turn)) for plane in planes])
        samples = replace(samples, values=turned)
    return samples.on_white()


def upright_pixels(image: Image.Image) -> np.ndarray:
    """Turn the image as its EXIF says, draw it on white, and keep deep grey at full depth."""
    image.load()  # which turns a TIFF, and removes its tag
    tags, is_pgm = getattr(image, "tag_v2", {}), image.format == "PPM"
    if (turn := _turn(image)) is not None:
        image = image.transpose(turn)
    if image.mode == "L" and tags.get(ExifTags.Base.SampleFormat) == _SIGNED:
        return np.asarray(image).view(np.int8)
    if image.mode != "F" and not image.mode.startswith("I"):
        return np.asarray(_on_white(image))
    values = stored = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and is_pgm):
        values = stored / (2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1)
        if "transparency" in image.info:
            values[stored == image.info["transparency"]] = 1
    elif image.mode == "I":  # signed or 32 bits: nothing says what is white, as in an array
        return values
    # Pillow inverts only images of up to 8 bits.
    is_inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    return 1 - values if is_inverted else values


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Read the one tag. `exif_transpose` writes all the others back, and fails on a bad one."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers too show an image with unreadable EXIF as it is stored
        return None


def _on_white(image: Image.Image) -> Image.Image:
    mode = "L" if _is_grey(image) else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    image = image.convert(mode + "A")
    paper = Image.new(mode, image.size, "white")
    paper.paste(image, mask=image)
    return paper


def checked_values(pixels: np.ndarray) -> np.ndarray:
    """Return one image or many as uint8, or as native floats in [0, 1]."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"pixels must be numbers, not {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind in "iu":
        if low < 0 or high > 255:
            raise InputError(f"whole-number pixels must lie in 0 to 255, not {low} to {high}")
        return pixels.astype(np.uint8)
    if not (np.isfinite(low) and np.isfinite(high)):
        raise InputError("the pixels include NaN or infinity")
    if low < 0 or high > 1:
        raise OffScaleError(f"pixels must lie in [0, 1], and these run from {low:g} to {high:g}")
    return pixels.astype(np.float32 if pixels.itemsize <= 4 else np.float64, copy=False)


def check_size(height: int, width: int, max_pixels: int, unit: str = "pixels") -> None:
    if height < 1 or width < 1:
        raise InputError("the image has no pixels")
    if height * width > max_pixels:
        raise InputError(f"the image is {width} x {height}; the limit is {max_pixels:,} {unit}")


def _as_image_array(raw: RawInput, max_pixels: int) -> np.ndarray:
    if isinstance(raw, InputError):
        raise raw
    if not isinstance(raw, np.ndarray):
        raise InputError("this is a text, and an image is needed")
    pixels = raw[..., None] if raw.ndim == 2 else raw
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3):
        raise InputError(f"pixels must be height x width x 1 or 3 channels, not {raw.shape}")
    check_size(pixels.shape[0], pixels.shape[1], max_pixels)
    return pixels


def _is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L" or stored_mode(image) == "LA;16B"


@contextmanager
def _opened(file: bytes, max_pixels: int) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(file), formats=FORMATS) as image,
        ):
            check_size(image.height, image.width, max_pixels)
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"the image passes the limit of {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"the image does not decode as any of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        if machine_fault(error):
            raise
        raise InputError(f"the image does not decode: {error}") from None
