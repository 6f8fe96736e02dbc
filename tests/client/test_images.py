import struct

import numpy as np
import pytest
from PIL import Image

from reaas.data import ReaderLimits, image_shape, open_dataset, read_upload, to_pixels
from reaas.errors import DataError, InputError
from tests.client.files import encoded, noise, on_white

COLOUR, GREY = noise(1)[0], noise(1, channels=1)[0]
PALETTE = Image.fromarray(COLOUR).quantize(30)
CMYK = Image.frombytes("CMYK", (5, 6), np.dstack([255 - COLOUR, 0 * GREY]).tobytes())
DEEP = GREY[..., 0].astype(np.uint16) * 256 + 7


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (encoded(COLOUR), COLOUR),
        (encoded(COLOUR, "BMP"), COLOUR),
        (encoded(COLOUR, "WEBP", lossless=True), COLOUR),
        (encoded(GREY), GREY),
        (encoded(np.dstack([COLOUR, GREY])), on_white(COLOUR, GREY)),
        (encoded(np.dstack([GREY, 255 - GREY])), on_white(GREY, 255 - GREY)),
        (encoded(PALETTE), np.reshape(PALETTE.getpalette(), (-1, 3))[np.asarray(PALETTE)]),
        (encoded(CMYK, "TIFF"), COLOUR),
        (encoded(DEEP), DEEP[..., None] / 65535),
        (encoded(DEEP, "PPM"), DEEP[..., None] / 65535),
        (encoded(GREY > 127), 255 * (GREY > 127)),
    ],
    ids=["rgb", "bmp", "webp", "grey", "rgba", "la", "palette", "cmyk", "16", "pgm16", "1-bit"],
)
def test_each_kind_of_image_file_gives_the_documented_pixels(file, expected):
    np.testing.assert_array_equal(to_pixels(file), expected)
    assert image_shape(file) == expected.shape


def retagged(tiff, tag, old, new):
    """Pillow writes few of the TIFFs that it reads."""
    before, after = (struct.pack("<2HIH", tag, 3, 1, value) for value in (old, new))
    assert tiff.count(before) == 1
    return tiff.replace(before, after)


@pytest.mark.parametrize(
    ("file", "value"),
    [
        (encoded(np.int32([[51, 51]]), "TIFF"), 0.2),
        (encoded(np.float32([[0.2, 0.2]]), "TIFF"), 0.2),
        (encoded(np.array([[13107, 13107]], ">u2"), "TIFF"), 0.2),
        (retagged(encoded(np.uint16([[0x3333, 0x3333]]), "TIFF"), 258, 16, 12), 0.2),
        (retagged(encoded(np.uint16([[13107, 13107]]), "TIFF"), 262, 1, 0), 0.8),
        (retagged(encoded(np.float32([[0.2, 0.2]]), "TIFF"), 262, 1, 0), 0.8),
        (b"P5 1 1 1000 " + struct.pack(">H", 200), 0.2),
    ],
    ids=["int32", "float", "big-endian", "12-bit", "inverted", "inverted-float", "pgm-of-1000"],
)
def test_deep_grey_keeps_its_brightness(file, value):
    np.testing.assert_allclose(brightness(file), value, rtol=1e-6)


def brightness(raw):
    pixels = to_pixels(raw)
    return pixels / 255 if pixels.dtype == np.uint8 else pixels


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_of_pillow_gives_the_same_grey(mode):
    if mode.startswith(("I", "F")):
        image = Image.new(mode, (2, 2), {"I": 51, "F": 0.2}.get(mode, 13107))
    else:
        start = Image.new("L", (2, 2), 255 if mode == "1" else 51)
        image = start.convert({"La": "LA", "PA": "P", "1": "L"}.get(mode, "RGB")).convert(mode)
    (raw,) = open_dataset([image])
    np.testing.assert_allclose(brightness(raw), 1 if mode == "1" else 0.2, atol=0.01)


@pytest.mark.parametrize(
    ("image", "form", "settings"),
    [
        (np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]]), "PNG", {}),
        (np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]]), "TIFF", {}),
        (np.uint8([[[0, 0, 0], [1, 2, 3]]]), "PNG", {"transparency": (1, 2, 3)}),
        (np.uint8([[0, 1]]), "PNG", {"transparency": 1}),
        (np.uint16([[0, 1]]), "PNG", {"transparency": 1}),
        (Image.fromarray(np.uint8([[0, 1]])).convert("P"), "GIF", {"transparency": 1}),
    ],
)
def test_ink_on_a_transparent_ground_is_drawn_on_white(image, form, settings):
    assert brightness(encoded(image, form, **settings)).mean(axis=2).tolist() == [[0, 1]]


def test_an_avif_decodes():
    flat = np.full((8, 8, 3), [200, 100, 50], np.uint8)
    np.testing.assert_allclose(to_pixels(encoded(flat, "AVIF")).astype(int), flat, atol=4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["PNG", "TIFF", "JPEG", "AVIF"])
def test_an_image_is_turned_as_its_exif_says(form, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = to_pixels(encoded(COLOUR, form))
    shown = stored.transpose(1, 0, 2) if orientation > 4 else stored
    shown = np.flip(shown, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
    np.testing.assert_array_equal(to_pixels(encoded(COLOUR, form, exif=exif)), shown)


def test_a_bad_exif_tag_spoils_neither_the_image_nor_its_turn():
    turn = struct.pack("<2H2I", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<2HI4s", 0x011A, 2, 4, b"big")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + resolution_as_text + bytes(4)
    stored = to_pixels(encoded(COLOUR, "JPEG"))
    np.testing.assert_array_equal(
        to_pixels(encoded(COLOUR, "JPEG", exif=exif)), np.rot90(stored, -1)
    )


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_an_image_with_unreadable_exif_is_read_as_stored(form):
    file = encoded(COLOUR, form, exif=b"Exif\0\0not a directory")
    np.testing.assert_array_equal(to_pixels(file), to_pixels(encoded(COLOUR, form)))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"])
def test_an_upload_may_be_one_image(tmp_path, form):
    (tmp_path / "upload").write_bytes(file := encoded(COLOUR, form))
    dataset = read_upload(tmp_path / "upload", ReaderLimits())
    assert (dataset.modality, dataset.ids, list(dataset)) == ("image", ["0"], [file])


@pytest.mark.parametrize("content", [b"\xff\xd8\xff\n" * 9, b"some words\n", b"[1]"])
def test_an_upload_of_another_kind_is_told_the_kinds(tmp_path, content):
    (tmp_path / "upload").write_bytes(content)
    with pytest.raises(DataError, match=r"not an \.npz, a zip, an image"):
        read_upload(tmp_path / "upload", ReaderLimits(max_inputs=5))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "does not decode"),
        (encoded(noise(1, 64, 64)[0])[:-200], "does not decode"),
        (encoded(COLOUR, "EPS"), "does not decode as any of"),
        (np.zeros((4, 4, 2)), "1 or 3 channels"),
        (np.zeros((0, 4, 3)), "no pixels"),
        (np.full((4, 4), 300), "0 to 255"),
        (encoded(np.int32([[0, 2**30]]), "TIFF"), "0 to 255"),
        (encoded(np.int32([[-5, 5]]), "TIFF"), "0 to 255"),
        (encoded(np.uint8([[200]]), "TIFF", tiffinfo={339: 2}), "not -56"),
        (encoded(np.float32([[0, 255]]), "TIFF"), "run from 0 to 255"),
        ("a text", "an image is needed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_names_its_cause(raw, cause):
    with pytest.raises(InputError, match=cause):
        to_pixels(raw)
