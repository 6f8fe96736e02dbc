"""Every sticker lies under a mask, and no view under that mask can tell that it is there."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest

from models.files import load_encoder
from models.runners import ChunkRequest, run_chunk
from reaas.certification.methods.masks import LEAST_MASKS, MOST_MASKS
from reaas.certification.methods.masks.grid import Grid
from reaas.schemas.views import ViewsRequest, hidden_pixels
from tests.support.tiny import save_tiny_encoder

SIDES = range(LEAST_MASKS, MOST_MASKS + 1)
RADII = [1e-9, 0.01, 0.1, 0.14, 0.25, 1 / 3, 0.5, 0.999999999, *np.random.default_rng(0).random(4)]
SIZES = [(1, 1), (2, 3), (7, 5), (50, 100), (113, 97), (224, 224), (1, 9001), (4032, 3024)]


def longest(radius, length):
    return math.floor(Fraction(repr(float(radius))) * length)


def as_served(grid, width, height):
    return np.array([hidden_pixels(b, width, height) for b in json.loads(json.dumps(grid.masks))])


def leaves_a_sticker_bare(grid, radius, width, height):
    """Tries every place of the largest sticker, which holds every smaller one."""
    masks, under = as_served(grid, width, height), []
    for axis, length in enumerate((width, height)):
        extent = max(1, longest(radius, length))
        starts = np.arange(length - extent + 1)[:, None]
        fits = (masks[:, axis] <= starts) & (starts + extent <= masks[:, axis + 2])
        under.append(np.unique(fits, axis=0).astype(int))
    return not (under[0] @ under[1].T).all()


@pytest.mark.parametrize("side", SIDES)
def test_every_rectangle_lies_under_a_mask(side):
    random = np.random.default_rng(side)
    for radius in RADII:
        for width, height in [*SIZES, *random.integers(1, 400, (4, 2)).tolist()]:
            assert not leaves_a_sticker_bare(Grid(radius, side, False), radius, width, height)


@pytest.mark.parametrize("side", SIDES)
def test_the_masks_are_no_larger_than_they_must_be(side):
    assert leaves_a_sticker_bare(Grid(0.14, side, False), 0.145, 1000, 1000)


def test_the_most_views_fit_in_one_request():
    grid = Grid(0.14, MOST_MASKS, True)
    views = [grid.boxes(view) for view in grid.views]
    assert len(ViewsRequest(views=views, upload="u").views) == 666


@pytest.mark.parametrize(("width", "height"), [(8, 8), (37, 23), (9, 700), (1201, 803)])
def test_a_sticker_moves_no_bit_of_the_views_that_hide_it(width, height, tmp_path):
    encoder = load_encoder(save_tiny_encoder(tmp_path / "tiny").read_bytes())
    grid, random = Grid(0.14, 3, True), np.random.default_rng(width)
    image = random.integers(0, 256, (height, width, 3), np.uint8)
    across, down = longest(0.14, width), longest(0.14, height)
    places = random.integers([width - across + 1, height - down + 1], size=(3, 2))
    images = [image, *(image.copy() for _ in places)]
    for changed, (left, top) in zip(images[1:], places, strict=True):
        changed[top : top + down, left : left + across] ^= 0x80
    options = {"views": [grid.boxes(view) for view in grid.views]}
    features = run_chunk("views", encoder, ChunkRequest(images, range(4), options)).features
    clean, *stickered = features.reshape(4, len(grid.views), -1)
    masks = as_served(grid, width, height)
    for found, place in zip(stickered, places, strict=True):
        hides = (masks[:, :2] <= place).all(1) & (
            np.add(place, (across, down)) <= masks[:, 2:]
        ).all(1)
        hidden = np.array([hides[list(view)].any() for view in grid.views])
        assert hidden.sum() >= len(masks)
        assert found[hidden].tobytes() == clean[hidden].tobytes()
        assert not np.array_equal(found[~hidden], clean[~hidden])
