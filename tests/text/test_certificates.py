import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models.runners import ChunkRequest, run_chunk
from models.text.lstm_bounds import Interval, tanh_band
from models.text.pooled import PooledEncoder
from reaas.data import ReaderLimits
from reaas.errors import InputError
from reaas.words.lexicon import Lexicon
from tests.text.encoders import furthest_moves, random_encoder

both = pytest.mark.parametrize("architecture", ["pooled", "lstm"])
TEXTS = [
    "A very GOOD film, but the naïve plot isn't bad",
    "good<br />good😀good'good zzyzx nai\u0308ve",
    "ХОРОШО, simple",
    "bad",
]


def certify(encoder, texts, feature_radii):
    request = ChunkRequest(texts, range(len(texts)), arguments=feature_radii)
    return run_chunk("f2iperturb", encoder, request).values


@both
@pytest.mark.parametrize("spread", [0.05, 0.5, 3])
@pytest.mark.parametrize("seed", range(3))
def test_no_substitution_within_the_radius_moves_the_features_by_the_feature_radius(
    architecture, spread, seed
):
    encoder = random_encoder(architecture, seed, spread)
    seen = set()
    for text in TEXTS:
        furthest = furthest_moves(encoder, text)
        # The hardest feature radii are those that some substitution reaches exactly.
        feature_radii = [*furthest, *(furthest[-1] * 1.3 ** np.arange(-12, 30))]
        results = certify(encoder, [text] * len(feature_radii), feature_radii)
        for result, feature_radius in zip(results, feature_radii, strict=True):
            assert result["replaceable_words"] == len(furthest)
            assert all(distance < feature_radius for distance in furthest[: result["radius"]])
            seen.add(result["radius"])
    assert {0, 1, 6} <= seen


@both
def test_replacing_words_past_the_cut_changes_nothing_and_they_are_not_counted(architecture):
    encoder = random_encoder(architecture, max_words=3)
    text = "good plot, bad film, very nice"
    furthest = furthest_moves(encoder, text)
    assert furthest[1:] == [furthest[1]] * 4
    (result,) = certify(encoder, [text], [1e9])
    assert result == {
        "radius": 2,
        "replaceable_words": 2,
        "all_replaceable": True,
        "words": 3,
        "cut_short": True,
        "method": encoder.method,
        "failure_probability": 0,
    }


def test_the_direct_bound_is_the_one_worked_out_on_paper():
    lexicon = Lexicon([], {"a": ["b"], "c": ["d"]}, 9)
    # a -> b moves by (3, 4), and c -> d by (-3, 0).
    vectors = torch.tensor([[0.0, 0], [0, 0], [3, 4], [3, 1], [0, 1]])
    encoder = PooledEncoder(lexicon, {"vectors": vectors})
    ((features, bounds),) = encoder.bound_movement([lexicon.read("a c a zzyzx").rows])
    assert features.tolist() == [3 / 4, 1 / 4]
    # The third replacement pulls the other way, so it adds nothing; its length would add 3.
    assert bounds.tolist() == [5 / 4, 10 / 4, 10 / 4]

    vectors[4] = torch.tensor([3, -4])
    vectors[2] = torch.tensor([5, 0])
    encoder = PooledEncoder(lexicon, {"vectors": vectors})
    ((_, bounds),) = encoder.bound_movement([lexicon.read("a c").rows])
    # One replacement moves along one axis only, where the box's corner is 5 * sqrt(2) away.
    assert bounds.tolist() == pytest.approx([5 / 2, math.hypot(5, 5) / 2])


def test_the_lstm_computes_what_torchs_own_does():
    encoder = random_encoder("lstm")
    reference = torch.nn.LSTM(3, 4).double()
    names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
    reference.load_state_dict(dict(zip(names, [*encoder.cell, torch.zeros(16)], strict=True)))
    for text, features in zip(TEXTS, encoder.features(TEXTS), strict=True):
        hidden, _ = reference(encoder.vectors[encoder.lexicon.read(text).rows])
        expected = encoder.output_weight @ hidden.detach().mean(0)
        np.testing.assert_allclose(features, expected, rtol=1e-6)


@given(st.floats(-40, 40), st.sampled_from([0, 1e-14, 1e-9, 1e-4]) | st.floats(0, 80))
def test_tanh_stays_inside_its_band_and_touches_both_edges(lower, width):
    points = torch.linspace(lower, lower + width, 4001, dtype=torch.float64)
    band = tanh_band(Interval(points[0], points[-1]))
    error = points.tanh() - band.slope * points - band.offset
    assert band.width - 1e-4 <= error.max() <= band.width + 1e-13
    assert band.width - 1e-4 <= -error.min() <= band.width + 1e-13


@both
def test_a_text_is_answered_the_same_alone_and_among_others(architecture, monkeypatch):
    monkeypatch.setattr("models.text.lstm.WORDS_PER_PASS", 24)
    encoder = random_encoder(architecture)
    texts = [encoder.lexicon.read(text).rows for text in ["bad", "", *TEXTS, "good film " * 20]]
    for rows, together in zip(texts, encoder.bound_movement(texts), strict=True):
        torch.testing.assert_close(together, encoder.bound_movement([rows])[0])
        torch.testing.assert_close(together[0], encoder.encode([rows])[0])


@both
@pytest.mark.parametrize("text", ["", "😀 <br /> !", "the plot", "zzyzx 很好"])
def test_a_text_with_nothing_to_replace_has_radius_zero_and_says_why(architecture, text):
    (result,) = certify(random_encoder(architecture), [text], [1.0])
    assert (result["radius"], result["replaceable_words"], result["all_replaceable"]) == (
        0,
        0,
        True,
    )


@both
def test_a_text_without_words_has_zero_features(architecture):
    assert not random_encoder(architecture).features(["", "😀 <br />"]).any()


@both
def test_a_feature_radius_of_zero_certifies_nothing(architecture):
    (result,) = certify(random_encoder(architecture), ["good film"], [0.0])
    assert (result["radius"], result["all_replaceable"]) == (0, False)


@both
@pytest.mark.parametrize("kind", ["features", "f2iperturb"])
def test_a_bad_input_fails_alone(architecture, kind, monkeypatch):
    monkeypatch.setattr("models.text.runners.WORDS_PER_BLOCK", 1)
    encoder = random_encoder(architecture)
    inputs = ["good film", b"image", InputError("known bad"), "a,b,c,d", "bad"]
    request = ChunkRequest(inputs, range(5), arguments=[1e9] * 5, limits=ReaderLimits(max_words=3))
    result = run_chunk(kind, encoder, request)
    assert result.errors == [
        None,
        "this encoder takes texts, not images",
        "known bad",
        "the text has more than 3 words",
        None,
    ]
    assert [values.get("words") for values in result.values] == [2, None, None, None, 1]
    if kind == "features":
        assert (result.features[[0, 4]] == encoder.features(["good film", "bad"])).all()


def test_a_bad_feature_radius_fails_alone():
    results = certify(random_encoder("pooled"), ["bad"] * 4, [math.nan, -1, math.inf, 1e300])
    assert [result.get("radius") for result in results] == [None, None, None, 1]
