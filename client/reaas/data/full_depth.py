"""The images whose values Pillow would round to 8 bits.

Rounding magnifies a change: two 16-bit files one level apart may be read 257 levels apart, and a
radius would then say nothing of the files.
"""

import io
import re
from dataclasses import dataclass
from typing import Any, Literal

import imagecodecs
import numpy as np
import pi_heif
import tifffile
from PIL import ExifTags, Image

_PREMULTIPLIED = (1,)  # a TIFF's extra sample
_BMP_TOPS = {"BGR;15": (31, 31, 31), "BGR;16": (31, 63, 31)}
_AV1_HIGH_DEPTH, _AV1_TWELVE_BITS = 0x40, 0x20


@dataclass(frozen=True)
class Samples:
    """Height x width x channels, as the file stores them, from 0 to `top`."""

    values: np.ndarray
    top: int | tuple[int, ...]
    last: Literal["alpha", "premultiplied alpha", "black ink"] = "alpha"  # of 2 or 4 channels

    def on_white(self) -> np.ndarray:
        """Grey or RGB in [0, 1]."""
        values = self.values / self.top
        if values.shape[2] in (1, 3):
            return values
        colour, last = values[..., :-1], values[..., -1:]
        if self.last == "black ink":
            return (1 - colour) * (1 - last)
        if self.last == "alpha":
            colour *= last
        colour += 1 - last
        return colour.clip(0, 1, out=colour)


def full_depth(file: bytes, image: Image.Image) -> Samples | None:
    """None where Pillow loses nothing. `image` is the file opened, and not yet loaded."""
    read = _READERS.get(image.format or "")
    return read(file, image) if read else None


def stored_mode(image: Image.Image) -> Any:
    """What Pillow tells its decoder, such as `RGB;16B`."""
    tiles = getattr(image, "tile", None)
    return tiles[0].args if tiles else None


def _png(file: bytes, image: Image.Image) -> Samples | None:
    if stored_mode(image) not in ("LA;16B", "RGB;16B", "RGBA;16B"):
        return None
    return Samples(imagecodecs.png_decode(file), 65535)  # a transparent colour comes as alpha


def _tiff(file: bytes, image: Any) -> Samples | None:
    tags = image.tag_v2
    if image.mode == "P":  # whose colours always have 16 bits
        colours = np.array(tags[ExifTags.Base.ColorMap], np.uint16).reshape(3, -1).T
        return Samples(colours[np.asarray(image)], 65535)
    bits = tags.get(ExifTags.Base.BitsPerSample, (1,))[0]
    is_premultiplied = tags.get(ExifTags.Base.ExtraSamples, ())[:1] == _PREMULTIPLIED
    if image.mode not in ("RGB", "RGBA", "CMYK") or (bits <= 8 and not is_premultiplied):
        return None
    with tifffile.TiffFile(io.BytesIO(file)) as tiff:
        page = tiff.pages.first
        # Only Pillow's reading of the header was held to the limits.
        if page.size > 8 * image.height * image.width or page.bitspersample != bits:
            raise ValueError("its header gives two sizes")
        values = np.moveaxis(page.asarray(maxworkers=1), page.axes.index("S"), -1)
    values = values[..., : len(image.mode)]
    if image.mode == "CMYK":
        return Samples(values, 2**bits - 1, "black ink")
    return Samples(values, 2**bits - 1, "premultiplied alpha" if is_premultiplied else "alpha")


def _netpbm(file: bytes, image: Any) -> Samples | None:
    decoder, _, offset, settings = image.tile[0]
    if decoder == "raw" or image.mode == "1" or (top := settings[-1]) == 255:
        return None
    count = image.height * image.width * len(image.getbands())
    if decoder == "ppm_plain":
        numbers = re.sub(rb"#[^\r\n]*", b" ", file[offset:])
        values = np.fromstring(numbers, np.int64, sep=" ")[:count]
    else:
        values = np.frombuffer(file, ">u2" if top > 255 else "u1", count, offset)
    return Samples(
        values.clip(0, top).reshape(image.height, image.width, len(image.getbands())), top
    )


def _bmp(file: bytes, image: Image.Image) -> Samples | None:
    """Pillow spreads 5 or 6 bits over 8 in uneven steps, which can be undone."""
    tops = _BMP_TOPS.get(stored_mode(image)[0])
    return Samples(np.rint(np.asarray(image) / 255 * tops), tops) if tops else None


def _avif(file: bytes, image: Image.Image) -> Samples | None:
    """Neither library tells the depth. It is in the third byte of each `av1C` box."""
    flags = [found[0] for found in re.findall(rb"\0\0\0.av1C\x81.(.)", file, re.DOTALL)]
    if not any(flag & _AV1_HIGH_DEPTH for flag in flags):
        return None
    values = np.atleast_3d(imagecodecs.avif_decode(file, index=0, numthreads=1))
    if values.dtype == np.uint8:  # it was a thumbnail's or a gain map's box
        return None
    if values.shape[2] == 2:  # to Pillow, and so to `image_shape`, grey with alpha is RGBA
        values = values[..., [0, 0, 0, 1]]
    return Samples(values, 4095 if any(flag & _AV1_TWELVE_BITS for flag in flags) else 1023)


def _heif(file: bytes, image: Image.Image) -> Samples | None:
    if (bits := image.info["bit_depth"]) <= 8:
        return None
    deep = pi_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    last: Any = "premultiplied alpha" if deep.premultiplied_alpha else "alpha"
    return Samples(np.atleast_3d(np.array(deep)), 2**bits - 1, last)


_READERS = {"PNG": _png, "TIFF": _tiff, "PPM": _netpbm, "BMP": _bmp, "AVIF": _avif, "HEIF": _heif}
