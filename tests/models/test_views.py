"""Views: which pixels a box hides, and that none of them reaches a view's features."""

from fractions import Fraction

import numpy as np
import pytest

from models.files import load_encoder
from models.image.encoder import ImageEncoder
from models.registration import prepare_encoder
from models.runners import ChunkRequest, run_chunk
from reaas.bounds import Flatten, Graph
from reaas.schemas.views import hidden_pixels
from tests.models.onnx_files import OnnxMaker
from tests.pretrained.folders import image_folder
from tests.support.tiny import save_tiny_encoder

SHAPES = [(37, 53, 3), (53, 37, 1), (16, 16, 3), (1, 301, 3), (301, 2, 3), (3, 5, 3), (1, 1, 1)]


def views_of(encoder, inputs, views, choices=()):
    request = ChunkRequest(inputs, range(len(inputs)), {"views": views}, choices)
    return run_chunk("views", encoder, request)


def random_view(random, boxes):
    corners = np.sort(random.random((boxes, 2, 2)), axis=1)
    return corners.reshape(-1, 4).tolist()


def mask_of(view, shape):
    mask = np.zeros(shape, bool)
    for box in view:
        left, top, right, bottom = hidden_pixels(box, shape[1], shape[0])
        mask[top:bottom, left:right] = True
    return mask


def test_a_box_hides_exactly_the_pixels_that_it_touches():
    for side in 1, 3, 10, 49, 100:
        for start in range(100):
            for stop in range(start + 1, 101, 7):
                touched = [
                    pixel
                    for pixel in range(side)
                    if Fraction(pixel, side) < Fraction(stop, 100)
                    and Fraction(pixel + 1, side) > Fraction(start, 100)
                ]
                box = [start / 100, 0, stop / 100, 1]
                assert hidden_pixels(box, side, 7) == (touched[0], 0, touched[-1] + 1, 7)
    assert hidden_pixels([0, 0.5, 5e-324, 0.5 + 2e-16], 65_535, 2) == (0, 1, 1, 2)


@pytest.mark.parametrize("shape", [*SHAPES, (900, 1200, 3)])
@pytest.mark.parametrize("network_shape", [(3, 6, 9), (1, 20, 20)])
def test_a_view_is_the_image_greyed_first_and_resized_after(shape, network_shape):
    encoder = ImageEncoder(Graph.chain(network_shape, [Flatten()]), [0.4], [0.5])
    random = np.random.default_rng(0)
    views = [[[0, 0, 1, 1]], *(random_view(random, boxes) for boxes in (0, 1, 2, 16))]
    image = random.integers(256, size=shape, dtype=np.uint8)
    greyed = np.stack([np.where(mask_of(view, shape), 0.5, image / 255) for view in views])
    for sent in image, image / 255:
        found = views_of(encoder, [sent], views).features
        np.testing.assert_allclose(found, encoder.features(greyed), atol=1e-4)


@pytest.fixture(scope="module", params=["graph", "bfloat16", "float32", "resnet", "onnxruntime"])
def content(request, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("views"), request.param
    if name == "graph":
        return save_tiny_encoder(folder / "tiny").read_bytes()
    if name == "onnxruntime":
        (maker := OnnxMaker(1, 4, 4)).Erf("x")
        return prepare_encoder(maker.save(folder / "a.onnx")).content
    if name == "resnet":
        return prepare_encoder(image_folder(folder, name)).content
    settings = {"precision": name, "layers": [1, 2], "pooling": "cls+mean+max"}
    return prepare_encoder(image_folder(folder), **settings).content


def test_no_hidden_pixel_and_no_neighbour_moves_one_bit_of_a_view(content):
    encoder, another_worker = load_encoder(content), load_encoder(content)
    random = np.random.default_rng(1)
    for shape in SHAPES:
        views = [random_view(random, number % 4) for number in range(37)]
        for image in random.integers(256, size=shape, dtype=np.uint8), random.random(shape):
            clean = views_of(encoder, [image], views).features
            number, white = 4 * int(random.integers(9)) + 2, 255 if image.dtype == np.uint8 else 1
            stickers = [0, white, random.integers(2, size=shape) * white]
            hidden = mask_of(views[number], shape)
            changed = [np.where(hidden, sticker, image).astype(image.dtype) for sticker in stickers]
            others = [random_view(random, 2), views[number]]
            found = views_of(another_worker, changed, others, [[1], [0, 0, 1], [1]]).features
            assert found[[0, 3, 4]].tobytes() == clean[[number] * 3].tobytes()


def test_the_sums_stay_exact_on_the_longest_side_and_the_widest_range():
    encoder = ImageEncoder(Graph.chain((1, 1, 1), [Flatten()]))
    random, view = np.random.default_rng(2), [[0.001, 0, 0.999, 1]]
    image = random.random((1, 3, 65_535, 1))
    hidden = mask_of(view, image.shape[1:])
    found = [
        views_of(encoder, np.where(hidden, sticker, image), [view]).features.tobytes()
        for sticker in (image, 0.0, 1.0, 1e300, -1e300, 5e-324)
    ]
    assert len(set(found)) == 1


def test_rows_follow_the_inputs_across_sizes_and_a_bad_input_has_none():
    encoder = ImageEncoder(Graph.chain((1, 2, 2), [Flatten()]))
    inputs = [np.full((4, 4, 1), 0.2), np.full((6, 5, 1), 0.4), b"no image", np.ones((4, 4, 1))]
    result = views_of(encoder, inputs, [[], [[0, 0, 1, 1]]], [2, [0], 2, [1, 0]])
    assert result.features.mean(axis=1) == pytest.approx([0.2, 0.5, 0.4, 0.5, 1], abs=1e-4)
    assert [values.get("view_count") for values in result.values] == [2, 1, None, 2]
    assert "does not decode" in result.errors[2]
