"""The changes that a report shows beside a radius have the sizes that it says."""

import io

import numpy as np
import pytest
from PIL import Image

from reaas.certification.threats import THREATS
from reaas.certification.threats.pixel_changes import changed_image, everyday_sizes
from reaas.data import open_dataset
from reaas.words import split_words

PHOTO = np.random.default_rng(0).integers(255, size=(70, 90, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    "image", [PHOTO, PHOTO[:1, :, :1], np.zeros((8, 8, 1)), np.ones((8, 8, 3))]
)
@pytest.mark.parametrize("radius", [0.01, 0.5, 3.9])
def test_both_pictures_are_changed_by_the_radius_and_stay_images(image, radius):
    found = changed_image(image, radius)
    for changed in (found.spread, found.spot):
        assert np.linalg.norm(changed - found.original) == pytest.approx(radius, rel=1e-3)
        assert changed.min() >= 0 and changed.max() <= 1
    assert np.abs(found.spread - found.original) * 255 == pytest.approx(found.levels, rel=1e-2)


def test_a_large_image_is_sampled_for_its_pictures_and_measured_whole():
    tall = np.tile(PHOTO, (30, 1, 1))
    found, middle = changed_image(tall, 2.0), tall[1042:1058, 37:53] / 255
    assert found.spot.shape == (700, 30, 3) and found.levels == pytest.approx(510 / tall.size**0.5)
    assert np.linalg.norm(found.close_up - middle) == pytest.approx(2.0, rel=1e-4)
    shifted = everyday_sizes(open_dataset([tall]))["Shifted sideways by one pixel"]
    assert shifted == pytest.approx([np.linalg.norm(np.diff(tall / 255, axis=1))], rel=1e-4)


def test_no_picture_is_made_of_a_change_that_does_not_fit():
    assert changed_image(np.full((8, 8, 1), 0.5), 4.1) is changed_image(b"broken", 1) is None


def test_everyday_changes_are_measured_on_the_images_themselves():
    sizes = everyday_sizes(open_dataset([b"broken", PHOTO, np.zeros((1, 70_000, 1))]))
    Image.fromarray(PHOTO).save(file := io.BytesIO(), "JPEG", quality=75)
    values = PHOTO / 255
    expected = {
        "Brighter by one grey level of 255": PHOTO.size**0.5 / 255,
        "Saved as a JPEG of quality 75": np.linalg.norm(np.array(Image.open(file)) / 255 - values),
        "Shifted sideways by one pixel": np.linalg.norm(np.diff(values, axis=1)),
    }
    for name, size in expected.items():
        assert sizes[name] == pytest.approx([size], rel=1e-4)


@pytest.mark.parametrize("text", ["Don't <br> stop, naïve 東京 x", "one", "word " * 500])
def test_a_misspelt_text_differs_in_as_many_words_as_the_radius(text):
    pieces = THREATS["edits"].changed(text, 2)
    before, after = "".join(old for old, _ in pieces), "".join(new or old for old, new in pieces)
    pairs = list(zip(split_words(before), split_words(after), strict=True))
    assert text.startswith(before.removesuffix(" …"))
    assert sum(old != new for old, new in pairs) == min(2, len(pairs))
