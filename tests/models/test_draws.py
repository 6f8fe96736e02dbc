"""Noisy draws, seen through an encoder whose features are its pixels."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from models import ImageEncoder
from models.image.draws import fresh_draws, gaussian, random_words
from models.runners import ChunkRequest, run_chunk
from reaas.bounds import Flatten, Graph

MEAN, STD = 0.5, 0.25
PIXELS = ImageEncoder(Graph.chain((3, 4, 4), [Flatten()]), [MEAN], [STD])


def draw(inputs, counts, sigma=0.5):
    request = ChunkRequest(inputs, range(len(inputs)), {"sigma": sigma}, counts)
    return run_chunk("samples", PIXELS, request)


def test_the_noise_is_fresh_unclipped_gaussian_on_a_grid_and_comes_before_mean_and_std():
    image = np.full((1, 4, 4, 3), 0.9)
    noisy, again = (draw(image, [1000]).features * STD + MEAN for _ in range(2))
    assert noisy.mean() == pytest.approx(0.9, abs=0.02)
    assert noisy.std() == pytest.approx(0.5, rel=0.03)
    assert abs(np.corrcoef(np.hstack([noisy, again]).T) - np.eye(96)).max() < 0.22
    np.testing.assert_allclose(255 * noisy, np.rint(255 * noisy), atol=1e-3)


@pytest.mark.parametrize("shape", [(4, 4, 3), (4, 4, 1), (8, 8, 3), (9, 3, 3), (2, 7, 1)])
def test_scale_is_one_over_the_most_that_a_change_to_the_image_can_grow(shape):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    matrix = PIXELS.exact_features(units) * STD + MEAN
    scale = draw(units[:1], [1]).values[0]["scale"]
    assert 1 - 1e-6 < scale * float(torch.linalg.matrix_norm(matrix, 2)) < 1


def test_rows_follow_the_inputs_across_sizes_and_a_bad_input_has_none():
    inputs = [
        np.full((4, 4, 3), 0.2),
        np.full((6, 5, 1), 0.4),
        b"no image",
        np.full((4, 4, 3), 0.8),
    ]
    result = draw(inputs, [2, 3, 5, 1], sigma=1e-4)
    assert (result.features * STD + MEAN).mean(axis=1) == pytest.approx(
        [0.2] * 2 + [0.4] * 3 + [0.8]
    )
    assert [values.get("draws") for values in result.values] == [2, 3, None, 1]
    assert "does not decode" in result.errors[2]


GREY = np.random.default_rng(0).integers(0, 256, (4, 4), np.uint8)


def keyed(inputs, numbers, secret=b"one", sigma=0.5):
    request = ChunkRequest(inputs, range(len(inputs)), {"sigma": sigma}, numbers, secret=secret)
    return run_chunk("keyed_samples", PIXELS, request).features * STD + MEAN


def saved(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def test_a_picture_has_one_stream_however_it_is_stored():
    colour = np.stack([GREY] * 3, axis=-1)
    forms = [GREY, colour, colour / 255, np.float32(GREY / 255), saved(colour, "BMP")]
    forms += [saved(it, "PNG") for it in (GREY, colour, 257 * GREY.astype(np.uint16))]
    first, *others = np.split(keyed(forms, [range(5)] * len(forms)), len(forms))
    assert all(np.array_equal(first, other) for other in others)


def test_a_keyed_draw_depends_on_its_number_and_not_on_its_round_or_company():
    whole = keyed([GREY], [range(9)])
    np.testing.assert_array_equal(
        keyed([255 - GREY, GREY], [range(2), range(4, 7)])[2:], whole[4:7]
    )


def test_keyed_noise_is_gaussian_and_new_for_each_draw_secret_sigma_picture_and_shape():
    flat, numbers = np.zeros((4, 4, 3)), [range(1000)]
    dotted = flat.copy()
    dotted[3, 3, 2] = 1e-4
    noises = [keyed([it], numbers) for it in (flat, dotted, flat.reshape(2, 8, 3))]
    noises += [keyed([flat], numbers, secret=b"two"), keyed([flat], numbers, sigma=0.501)]
    noises += [keyed([flat], [range(1, 1001)])]
    assert np.std(noises) == pytest.approx(0.5, rel=0.01)
    assert abs(np.corrcoef(np.hstack(noises).T) - np.eye(6 * 48)).max() < 0.2


def test_samples_stay_fresh_though_the_worker_holds_the_secret():
    request = ChunkRequest([GREY], [0], {"sigma": 0.5}, [3], secret=b"one")
    first, second = (run_chunk("samples", PIXELS, request).features for _ in range(2))
    assert (first != second).mean() > 0.9


def test_keyed_draws_are_refused_without_a_secret():
    with pytest.raises(ValueError, match="there is no secret"):
        keyed([GREY], [range(1)], secret=b"")


def test_a_draw_s_bits_are_aes_256_under_all_of_its_key():
    keys = [bytes(32), b"\1" + bytes(31), bytes(31) + b"\1"]
    words = random_words(keys, 5).numpy()
    # The published first block of AES-256 on zeros, under a key of zeros.
    assert words[0, :2].tobytes().hex() == "dc95c078a2408989ad48a21492842087"
    assert len(np.unique(words)) == words.size
    assert {len(key) for key in fresh_draws(2)} == {32}


def test_each_word_becomes_its_own_gaussian_quantile_to_the_far_ends_of_both_tails():
    shares = 2 ** np.arange(52) - 1  # how many of the 2^53 lie beyond
    wanted = stats.norm.isf((shares + 0.5) / 2**53)
    words = torch.from_numpy(np.iinfo(np.int64).max - (shares << 11))
    np.testing.assert_allclose(gaussian(words), wanted, rtol=1e-9)
    assert torch.equal(gaussian(~words), -gaussian(words)) and wanted[0] > 8.29


def test_the_noise_as_a_whole_is_gaussian():
    noise = gaussian(random_words([bytes([number] * 32) for number in range(4)], 50_001))
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
