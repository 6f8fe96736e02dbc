import numpy as np
import pytest
from PIL import Image

from reaas.data import image_shape, to_pixels
from reaas.errors import InputError
from tests.client.files import encoded, noise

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
        (encoded(np.dstack([COLOUR, GREY])), COLOUR),
        (encoded(np.dstack([GREY, 255 - GREY])), GREY),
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


@pytest.mark.parametrize("form", ["PNG", "TIFF", "JPEG"])
def test_an_image_is_turned_as_its_exif_says(form):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    stored = to_pixels(encoded(COLOUR, form))
    np.testing.assert_array_equal(to_pixels(encoded(COLOUR, form, exif=exif)), np.rot90(stored, -1))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "does not decode"),
        (encoded(noise(1, 64, 64)[0])[:-200], "does not decode"),
        (encoded(COLOUR, "EPS"), "does not decode as any of"),
        (np.zeros((4, 4, 2)), "1 or 3 channels"),
        (np.zeros((0, 4, 3)), "no pixels"),
        (np.full((4, 4), 300), "0 to 255"),
        ("a text", "an image is needed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_names_its_cause(raw, cause):
    with pytest.raises(InputError, match=cause):
        to_pixels(raw)
