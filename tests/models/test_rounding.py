"""Networks on which floating point loses digits, each with its true radius worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.rvcl.networks import certified_radii
from benchmarks.soundness.attacks import served
from benchmarks.soundness.extremes import LOWEST, constant
from benchmarks.soundness.trials import methods
from models import ImageEncoder, load_encoder
from models.files import encoder_bytes, encoder_digest
from models.image.encoder import Proof
from models.image.examination import examine_graph
from models.image.f2iperturb import Queries, f2iperturb
from models.image.rvcl.claims import Claims
from models.image.rvcl.search import Budget
from models.image.rvcl.verifiers import VERIFIERS, Trial, verdicts
from models.registration import prepare_encoder
from reaas.bounds import Add, Flatten, Graph, Linear, Node, ReLU, Scale, lowering
from tests.models.onnx_files import OnnxMaker
from tests.text.encoders import furthest_moves, random_encoder

GREY = np.full((1, 2, 2, 1), 0.5)
EYE, ONES = torch.eye(4).double(), torch.ones(4).double()
OWN_METHODS = ["lipschitz", "local", "crown", "best"]


def radius_of(encoder, feature_radius, method, pixels=GREY):
    return f2iperturb(Queries(encoder, pixels, np.array([feature_radius])), method).radii[0]


def registered(*layers, **front):
    graph = Graph.chain((1, 2, 2), [Flatten(), *layers])
    return examine_graph(ImageEncoder(graph, **front))[0]


def claim(encoder, row, offset):
    return Claims(encoder, GREY[0], constant([row]), constant([offset]))


def verdict(claims, epsilon, verifier):
    return verdicts(Trial(claims, epsilon, Budget().within(5)), VERIFIERS[verifier], None)[0].name


@pytest.fixture
def padded_pool(tmp_path):
    """Its one feature is the lower left pixel less 0.9, as long as that is above -0.87."""
    maker = OnnxMaker(1, 2, 2, batch=1)
    x = maker.Add(maker.Mul("x", [[0.03, 0.03], [1, 0.03]]), [[-0.9, -0.9], [-0.9, -2]])
    x = maker.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1], LOWEST)
    maker.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2])
    return load_encoder(
        prepare_encoder(maker.save(tmp_path / "pool.onnx"), shape=(1, 2, 2)).content
    )


@pytest.mark.parametrize("method", OWN_METHODS)
def test_padding_with_the_lowest_float_costs_max_pooling_nothing(method, padded_pool):
    least = 0.0049 if method == "lipschitz" else 0.0097
    assert least < radius_of(padded_pool, 0.01, method) <= 0.01


@pytest.mark.parametrize("verifier", ["crown", "alpha-crown", "beta-crown"])
def test_a_claim_on_padded_max_pooling_is_proven_as_far_as_it_holds(verifier, padded_pool):
    below = claim(padded_pool, [-1.0], -0.39)
    assert verdict(below, 0.0099, verifier) == "certified"
    assert verdict(below, 0.0101, verifier) != "certified"


def test_a_rewriting_that_loses_digits_is_noticed(padded_pool, monkeypatch):
    monkeypatch.setattr(lowering._Builder, "computed_by", lambda self, value, *_: value)
    encoder = replace(padded_pool)
    assert radius_of(encoder, 0.01, "crown") == 0
    assert radius_of(encoder, 0.01, "local") == radius_of(encoder, 0.01, "lipschitz")
    for verifier in ("crown", "alpha-crown", "beta-crown"):
        assert verdict(claim(encoder, [1.0], 0.41), 0.1, verifier) == "unknown"


@pytest.mark.parametrize("method", [*OWN_METHODS, *{"auto_lirpa"} & {*methods()}])
def test_a_served_graph_that_rounds_to_steps_gets_no_radius_below_a_step(method):
    encoder = registered(Linear(EYE, ONES * 2.0**50), ReLU(), Linear(EYE, ONES * -(2.0**50)))
    edge = GREY + 0.1249
    assert (served(encoder, edge + 0.0002) - served(encoder, edge)).norm() == 0.5
    assert radius_of(encoder, 0.1, method, edge) == 0


@pytest.mark.parametrize("verifier", VERIFIERS)
def test_nor_is_a_claim_on_it_proven(verifier):
    encoder = registered(Linear(EYE, ONES * 2.0**50), ReLU(), Linear(EYE, ONES * -(2.0**50)))
    assert served(encoder, GREY + 0.13)[0, 0] == 0.75
    assert verdict(claim(encoder, [-1.0, 0, 0, 0], 0.7), 0.13, verifier) != "certified"


@pytest.mark.parametrize("method", OWN_METHODS)
def test_errors_that_are_0_at_the_image_and_grow_with_the_change_count_too(method):
    # (g x - g x) + x in exact arithmetic, and the served graph agrees. A bound's row does not.
    zero, gain = constant(0), constant(1e20)
    layers = [Flatten(), Scale(gain, zero), Scale(-gain, zero), Add(), Add()]
    nodes = map(Node, layers, [(0,), (1,), (1,), (2, 3), (4, 1)])
    encoder = ImageEncoder(Graph((1, 2, 2), tuple(nodes)))
    assert radius_of(encoder, 0.1, method, 0 * GREY) <= 0.1


@pytest.mark.parametrize("method", OWN_METHODS)
@pytest.mark.parametrize("scale", [1e-170, 1e-161, 1e170])
def test_weights_whose_squares_leave_float64_keep_their_radius(method, scale):
    encoder = registered(Linear(EYE * scale, ONES * -0.6 * scale), ReLU(), Linear(EYE / scale))
    assert 0.099 < radius_of(encoder, 0.1, method) <= 0.2


@pytest.mark.parametrize("method", OWN_METHODS)
@pytest.mark.parametrize("shape", [(2, 2), (1, 1)])
def test_a_huge_std_keeps_its_radius(method, shape):
    encoder = registered(Linear(EYE * 1e170), std=(1e170,))
    true = 0.1 * np.prod(shape) ** 0.5 / 2
    assert 0.45 * true < radius_of(encoder, 0.1, method, np.full((1, *shape, 1), 0.5)) <= true


@pytest.mark.parametrize("method", OWN_METHODS)
def test_a_stored_proof_that_underflowed_is_not_believed(method):
    # The product of the norms rounds down to the least float64.
    gains = [1e-200, 7e-124, 1e200, 1e124]
    layers = [Flatten(), *(Scale(constant(it), constant(0)) for it in gains)]
    graph, products = Graph.chain((1, 2, 2), layers), [1.0, 1.0]
    for gain in gains:
        products.append(products[-1] * gain)
    encoder = ImageEncoder(graph, stored_proof=Proof(products, products[-1]))
    loaded = load_encoder(encoder_bytes(encoder))
    assert products[-1] < 7 <= loaded.proof.constant
    assert encoder_digest(loaded) == encoder_digest(ImageEncoder(graph))
    assert (served(loaded, GREY - 0.15) - served(loaded, GREY)).abs().min() > 4
    assert radius_of(loaded, 4, method) < 0.15


def test_a_loose_constant_costs_crown_only_its_rounding_errors():
    unused = torch.diag(constant([1, 1e12, 1, 1]))
    encoder = registered(Linear(unused), Linear(EYE[:1]))
    assert 0.9 < radius_of(encoder, 1, "crown") < 1


def test_an_ordinary_stored_proof_stands_even_with_a_branch_of_zeros():
    layers = [Flatten(), Linear(0 * EYE), Add()]
    graph = Graph((1, 2, 2), tuple(map(Node, layers, [(0,), (1,), (1, 2)])))
    proof = Proof([1, 1, 0, 1], 0.9, 1e-13)
    assert ImageEncoder(graph, stored_proof=proof).proof == proof


@pytest.mark.parametrize("verifier", VERIFIERS)
def test_a_claim_is_proven_only_where_it_holds_on_float32_features(verifier):
    # Near 2^20, float32 has steps of 1/8: a pixel of 0.57 is served as 0.625.
    encoder = registered(Linear(EYE[:1], constant([2.0**20])))
    below = claim(encoder, [-1.0], 2.0**20 + 0.62)
    assert served(encoder, GREY + 0.063) == 2**20 + 0.625
    assert certified_radii(below, [[0]], VERIFIERS[verifier], Budget().within(1), [0.2])[0] < 0.0625
    assert verdict(claim(encoder, [-1.0], 2.0**20 + 0.9), 0.05, verifier) == "certified"


def test_a_counterexample_fails_on_float32_features():
    encoder = registered(Linear(EYE[:1], constant([2.0**20])))
    point = torch.ones(1, 2, 2)
    assert claim(encoder, [-1.0], 2.0**20 + 0.52).refutation(0, point, 0.05) is None
    assert claim(encoder, [-1.0], 2.0**20 + 0.62).refutation(0, point, 0.07) is not None


def test_a_pair_s_direction_comes_from_the_served_features():
    encoder = registered(Linear(EYE, ONES * 2.0**20))
    images = np.random.default_rng(0).random((2, 2, 2, 1))
    own, other = (it / it.norm() for it in served(encoder, images))
    pair = Claims.of_pairs(encoder, images[0], encoder.exact_features(images[1:]))
    torch.testing.assert_close(pair.rows[0], own - other, rtol=1e-6, atol=0)


def test_a_loose_constant_costs_crown_s_claims_nothing():
    unused = torch.diag(constant([1, 1e6, 1, 1]))
    below = claim(registered(Linear(unused), Linear(EYE[:1])), [-1.0], 0.6)
    assert 0.0999 < certified_radii(below, [[0]], VERIFIERS["crown"], Budget())[0] < 0.1


@pytest.mark.parametrize("architecture", ["pooled", "lstm"])
def test_words_that_cancel_take_no_text_s_radius_too_far(architecture):
    # Beside 2^19, float64 has steps of 2^-33. "good" and its synonyms lie across a half step.
    encoder = random_encoder(architecture)
    rows, vectors = encoder.lexicon.rows, torch.zeros_like(encoder.vectors)
    vectors[[rows[it] for it in ("fine", "nice", "decent")], 0] = 0.5001 * 2.0**-33
    vectors[rows["good"], 0] = 0.4999 * 2.0**-33
    weights = {name: 0 * it.double() for name, it in encoder.weights.items()} | {"vectors": vectors}
    if architecture == "pooled":
        vectors[rows["a"], 0], vectors[rows["the"], 0] = 2.0**19, -(2.0**19)
    else:
        vectors[rows["a"], 1] = vectors[rows["the"], 1] = 2.0**19
        vectors[[rows[it] for it in ("good", "fine", "nice", "decent")], 1] = 2.0**19
        weights["input_weight"][8, :2], weights["bias"][8] = 1, -(2.0**19)
        weights["output_weight"][0, 0] = 1
    encoder, text = type(encoder)(encoder.lexicon, weights), "a good the"
    (furthest,) = furthest_moves(encoder, text)
    assert furthest > 1e-12
    assert encoder.certify([encoder.lexicon.read(text).rows], [furthest])[0].radius == 0
