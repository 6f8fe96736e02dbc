import io
import json
import math
import subprocess
import sys
from itertools import groupby

import numpy as np
import pytest
import torch
from PIL import Image

from models import ImageEncoder
from models.runners import ChunkRequest, run_chunk
from reaas.bounds import Flatten, Graph, Linear
from reaas.data import ReaderLimits
from reaas.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(5, 4, 4, 3), dtype=np.uint8)
LIPSCHITZ = {"method": "lipschitz"}


def scaling(factor=2.0):
    return ImageEncoder(
        Graph.chain((3, 4, 4), [Flatten(), Linear(factor * torch.eye(48).double())])
    )


def run(kind, inputs, encoder=None, **fields):
    return run_chunk(kind, encoder or scaling(), ChunkRequest(inputs, range(len(inputs)), **fields))


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("kind", ["features", "f2iperturb"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"not an image", "does not decode"),
        ("a text", "an image is needed"),
        (InputError("known to be bad"), "known to be bad"),
        (np.full((4, 4, 3), np.nan), "NaN"),
        (np.full((4, 4, 3), 1.5), "[0, 1]"),
        (np.zeros((1, 70_000, 1), np.uint8), "side of more than"),
    ],
)
def test_a_bad_image_fails_alone(kind, bad, message):
    good = [PIXELS[0], png(PIXELS[1, :3]), PIXELS[2] / 255]
    result = run(kind, [good[0], bad, *good[1:], bad], options=LIPSCHITZ, arguments=[1.0] * 5)
    expected = run(kind, good, options=LIPSCHITZ, arguments=[1.0] * 3)
    assert [error and message in error for error in result.errors] == [None, True, None, None, True]
    assert result.values == [expected.values[0], {}, *expected.values[1:], {}]
    if kind == "features":
        assert np.array_equal(result.features[[0, 2, 3]], expected.features)


def test_features_are_computed_in_float64_and_rounded_once():
    expected = (PIXELS.transpose(0, 3, 1, 2).reshape(5, -1) / 255 * 0.1).astype(np.float32)
    assert np.array_equal(run("features", PIXELS, scaling(0.1)).features, expected)


def test_an_array_of_images_past_the_limit_fails_every_one():
    assert all(
        "limit" in it for it in run("features", PIXELS, limits=ReaderLimits(max_pixels=15)).errors
    )


def test_features_that_overflow_are_an_error():
    result = run("features", np.stack([PIXELS[0], PIXELS[0] * 0]), scaling(1e50))
    assert result.errors == ["the features of this image overflow", None]


def test_a_bad_feature_radius_fails_alone_and_zero_gives_zero():
    result = run("f2iperturb", PIXELS, options=LIPSCHITZ, arguments=[-1, math.inf, math.nan, 0, 1])
    assert [error is None for error in result.errors] == [False, False, False, True, True]
    assert [it["radius"] for it in result.values[3:]] == [0, pytest.approx(0.5, rel=1e-5)]


def test_a_radius_is_in_the_client_s_own_pixels():
    # Grey to colour stretches by sqrt(3); doubling the height, by sqrt(2).
    options = LIPSCHITZ | {"attack": True}
    (values,) = run("f2iperturb", [PIXELS[0, :2, :, :1]], options=options, arguments=[1.0]).values
    radius = 0.5 / math.sqrt(6)
    assert json.loads(json.dumps(values, allow_nan=False)) == {
        "radius": pytest.approx(radius, rel=1e-5),
        "radius_l1": values["radius"],
        "radius_linf": pytest.approx(radius / math.sqrt(8), rel=1e-5),
        "attack_radius": pytest.approx(radius, rel=0.01),
        "method": "lipschitz",
        "failure_probability": 0,
        "width": 4,
        "height": 2,
    }


@pytest.mark.parametrize("kind", ["features", "samples"])
def test_images_of_all_sizes_share_blocks_with_a_checkpoint_before_each(kind, monkeypatch):
    events, forward = [], ImageEncoder.forward
    monkeypatch.setattr(ImageEncoder, "block_size", 2)
    monkeypatch.setattr(
        ImageEncoder, "forward", lambda *both: events.append("block") or forward(*both)
    )
    fields = {"options": {"sigma": 0.1}, "arguments": [1] * 4}
    for inputs in PIXELS[:4], [PIXELS[0, :rows] for rows in (1, 2, 3, 4)]:
        events.clear()
        run(kind, inputs, checkpoint=lambda: events.append("checkpoint"), **fields)
        assert [event for event, _ in groupby(events)] == ["checkpoint", "block"] * 2
        assert events.count("block") == 2


def exhaust_device():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("exhaust", [exhaust_device, lambda: torch.empty(2**60, dtype=torch.uint8)])
@pytest.mark.parametrize("room", [0, 2])
def test_a_chunk_that_runs_out_of_memory_is_halved_until_it_fits(exhaust, room, monkeypatch):
    expected, forward = run("features", PIXELS), ImageEncoder.forward

    def cramped(self, inputs):
        return forward(self, inputs) if len(inputs) <= room else exhaust()

    monkeypatch.setattr(ImageEncoder, "forward", cramped)
    if not room:
        with pytest.raises(RuntimeError):
            run("features", PIXELS)
        return
    result = run("features", PIXELS)
    assert np.array_equal(result.features, expected.features)
    assert (result.errors, result.values) == (expected.errors, expected.values)


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("models.runners, models.encoder", {"torch"}),
        ("models.image.examination", {"PIL", "pydantic", "onnx", "auto_LiRPA"}),
    ],
)
def test_modules_load_only_what_they_promise(modules, absent):
    command = [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert absent & set(loaded) == set()
