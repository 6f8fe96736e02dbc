"""No step between a file and the encoder makes a change larger than it is in the file."""

import base64
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from reaas.data import ReaderLimits, image_shape, open_dataset, read_upload, to_pixels
from reaas.data.preparing import resized
from reaas.errors import InputError
from tests.client.files import encoded, noise, write_folder

VALUES = np.random.default_rng(0).integers(0, 65536, (6, 5, 4), dtype=np.uint16)
RGB, SHARES = VALUES[..., :3].copy(), VALUES / 65535
COLOUR, LAST = SHARES[..., :3], SHARES[..., 3:]
ON_WHITE = COLOUR * LAST + 1 - LAST
PREMULTIPLIED = np.dstack([RGB * LAST, VALUES[..., 3]]).astype(np.uint16)
PALETTE, INDICES = np.resize(RGB, (256, 3)), noise(1, channels=1)[0, ..., 0]
# 8 x 8 pixels of 511 in 1,023, without loss. The decoder's package cannot encode.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAX5tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABogABAAAAAAAAAEQAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA/mlwcnAAAADeaXBjbwAAAHdodmNDAQQIAAAAnDgAAAAA//AA/P/6+gAADwNgAAEA"
    "F0ABDAH//wQIAAADAJw4AAADAAD/ugJAYQABACpCAQEECAAAAwCcOAAAAwAA/5AEECCbLdVdNc3AQ0ABAAADABkAAAMA"
    "AQhiAAEACEQBwXAwYLEgAAAAE2NvbHJuY2x4AAEADQAAgAAAABRpc3BlAAAAAAAAAEAAAABAAAAAKGNsYXAAAAAIAAAA"
    "AQAAAAgAAAAB////yAAAAAL////IAAAAAgAAABBwaXhpAAAAAAMKCgoAAAAYaXBtYQAAAAAAAAABAAEFgQIDBYQAAABM"
    "bWRhdAAAAEAoAa8FshoRxoAvBdiBf76Ld//8Qv+9C1f/Vf/sDjTDpxcLPoHY1wGSbs6AX+BhothaY0BivwX/IAtgT+Dr"
    "8icM"
)


def tiff(values, photometric="rgb", **settings):
    tifffile.imwrite(file := io.BytesIO(), values, photometric=photometric, **settings)
    return file.getvalue()


def avif(values, bits):
    return imagecodecs.avif_encode(values >> (16 - bits), level=100, bitspersample=bits)


def with_chunk(png, kind, body):
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return png[:33] + chunk + png[33:]


def bmp_of_5_bits(red, green, blue):
    header = struct.pack("<2sI4xI3I2H24x", b"BM", 58, 54, 40, 1, 1, 1, 16)
    return header + struct.pack("<H2x", red << 10 | green << 5 | blue)


PNG = imagecodecs.png_encode(RGB)
FILES = {
    "png": (PNG, COLOUR),
    "png-alpha": (imagecodecs.png_encode(VALUES), ON_WHITE),
    "png-grey-alpha": (imagecodecs.png_encode(VALUES[..., 2:].copy()), ON_WHITE[..., 2:]),
    "png-gamma": (with_chunk(PNG, b"gAMA", struct.pack(">I", 100_000)), COLOUR),
    "png-transparent-colour": (
        with_chunk(PNG, b"tRNS", RGB[0, 0].astype(">u2").tobytes()),
        np.where((RGB[0, 0] == RGB).all(axis=2, keepdims=True), 1, COLOUR),
    ),
    "tiff": (tiff(RGB), COLOUR),
    "tiff-lzw": (tiff(RGB, compression="lzw", byteorder=">", predictor=True), COLOUR),
    "tiff-planes": (tiff(RGB.transpose(2, 0, 1), planarconfig="separate"), COLOUR),
    "tiff-tiles": (tiff(RGB, tile=(16, 16)), COLOUR),
    "tiff-pages": (tiff(np.stack([RGB, RGB // 2])), COLOUR),
    "tiff-alpha": (tiff(VALUES, extrasamples=[2]), ON_WHITE),
    "tiff-premultiplied": (
        tiff(PREMULTIPLIED, extrasamples=[1]),
        PREMULTIPLIED[..., :3] / 65535 + 1 - LAST,
    ),
    "tiff-spare-channel": (tiff(VALUES, extrasamples=[0]), COLOUR),
    "tiff-cmyk": (tiff(VALUES, "separated"), (1 - COLOUR) * (1 - LAST)),
    "tiff-palette": (tiff(INDICES, "palette", colormap=PALETTE.T), PALETTE[INDICES] / 65535),
    "ppm": (b"P6 5 6 65535 " + RGB.astype(">u2").tobytes(), COLOUR),
    "ppm-of-100": (b"P6 1 1 100 \1\2\3", [[[0.01, 0.02, 0.03]]]),
    "ppm-plain": (b"P3 1 1 1000 1 # red\n2 3\n", [[[0.001, 0.002, 0.003]]]),
    "bmp": (bmp_of_5_bits(4, 5, 31), [[[4 / 31, 5 / 31, 1]]]),
    "avif-10": (avif(RGB, 10), (RGB >> 6) / 1023),
    "avif-12": (avif(RGB, 12), (RGB >> 4) / 4095),
    "avif-grey": (avif(RGB[..., 0].copy(), 10), (RGB[..., :1] >> 6) / 1023),
    "heic-10": (HEIC, np.full((8, 8, 3), 511 / 1023)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_every_bit_that_it_has_also_once_uploaded(tmp_path, name):
    file, expected = FILES[name]
    (tmp_path / "upload").write_bytes(file)
    (raw,) = read_upload(tmp_path / "upload", ReaderLimits())
    np.testing.assert_allclose(to_pixels(raw), expected, rtol=0, atol=1e-15)
    assert image_shape(raw) == np.shape(expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_as_its_exif_says(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tag = {"extratags": [(0x0112, "H", 1, orientation)]}
    for file, stored in [
        (with_chunk(PNG, b"eXIf", exif.tobytes()[6:]), COLOUR),
        (tiff(RGB, **tag), COLOUR),
        (tiff(INDICES, "palette", colormap=PALETTE.T, **tag), PALETTE[INDICES] / 65535),
    ]:
        shown = stored.transpose(1, 0, 2) if orientation > 4 else stored
        shown = np.flip(shown, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
        np.testing.assert_array_equal(to_pixels(file), shown)


def test_the_service_encodes_a_deep_file_as_it_does_its_exact_values(client, tmp_path):
    levels = [np.full((8, 8, 3), level, np.uint16) for level in (0x7FFF, 0x8000)] * 40
    files = {f"{i:02}.png": imagecodecs.png_encode(image) for i, image in enumerate(levels)}
    exact = client.features(np.stack(levels[:2]) / 65535)
    uploaded = client.features(write_folder(tmp_path, files))
    inline = client.features(list(files.values())[:2])
    np.testing.assert_allclose([uploaded[:2], inline], [exact, exact], rtol=0, atol=1e-6)


def test_deep_colour_may_have_half_as_many_pixels():
    assert to_pixels(PNG, max_pixels=60).shape == (6, 5, 3)
    with pytest.raises(InputError, match="the limit is 29 pixels in deep colour"):
        to_pixels(PNG, max_pixels=59)


def test_drawing_on_white_never_magnifies_a_change_of_colour():
    colour, alpha = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    image = np.dstack([colour, colour, colour, alpha])
    for raw in open_dataset([encoded(image), image]):
        assert np.abs(np.diff(to_pixels(raw).astype(int), axis=1)).max() == 1


def test_shrinking_an_image_shrinks_every_change_to_it():
    (image,) = noise(1, 16, 16, 1) // 2
    changed = image + np.eye(256, dtype=np.uint8).reshape(256, 16, 16, 1)
    small, *others = resized(open_dataset([image, *changed]), 4)
    assert max(np.linalg.norm(other.astype(float) - small) for other in others) < 0.1 / 255
