"""Our own certificates under attack, in the client's pixels."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from models import ImageEncoder
from models.encoder import EncoderError
from models.image.examination import examine_graph
from models.image.f2iperturb import (
    METHODS,
    Certified,
    Queries,
    attack_radii,
    crown,
    f2iperturb,
    slopes,
)
from reaas.bounds import Flatten, Graph, Linear, ReLU
from reaas.bounds.backward import measure_neurons
from tests.bounds.random_graphs import GraphMaker, climb, jacobian, seeds

OWN_METHODS = ["lipschitz", "local", "crown"]
IMAGE_SHAPES = [(8, 8, 3), (4, 13, 1), (20, 7, 3), (6, 6, 1)]


def in_pixels(encoder, pixels):
    front = encoder.front_of(pixels)
    return encoder.graph.after(front.layers(), front.source)


def furthest_move(encoder, pixels, radius):
    graph, x = in_pixels(encoder, pixels), torch.from_numpy(pixels).permute(0, 3, 1, 2)
    start = torch.from_numpy(np.random.default_rng(0).standard_normal((6, *x.shape[1:])))
    features = graph.forward(x)
    return climb(lambda d: (graph.forward(x + d) - features).norm(dim=1), start, radius).max()


def radius_of(encoder, pixels, feature_radius, method):
    return f2iperturb(Queries(encoder, pixels, np.array([feature_radius])), method).radii[0]


def two_layers(scale=1.0):
    maker = GraphMaker(1, (3, 6, 6))
    first, second = maker.tensor(16, 108) * scale, maker.tensor(4, 16) * scale
    return ImageEncoder(Graph.chain((3, 6, 6), [Flatten(), Linear(first), ReLU(), Linear(second)]))


@pytest.fixture
def pixels():
    return np.random.default_rng(0).random((1, 6, 6, 3))


@given(seeds)
@settings(max_examples=20)
def test_no_attack_reaches_the_feature_radius_within_any_certified_radius(seed):
    maker = GraphMaker(seed)
    graph = maker.network()
    std = maker.rng.uniform(0.2, 1, graph.input_shape[0])
    encoder, facts = examine_graph(ImageEncoder(graph, (0.5,), std))
    own_shape = (*graph.input_shape[1:], graph.input_shape[0])
    pixels = maker.rng.random((1, *maker.pick(own_shape, *IMAGE_SHAPES)))
    feature_radius = maker.pick(0.003, 0.1, 1.0)
    radii = [radius_of(encoder, pixels, feature_radius, method) for method in OWN_METHODS]
    assert set(OWN_METHODS) <= set(facts.methods)
    assert min(radii) > 0
    assert furthest_move(encoder, pixels, max(radii)) < feature_radius


@pytest.mark.parametrize("method", ["local", "best"])
def test_that_attack_does_break_an_inflated_radius(method, pixels):
    encoder = two_layers()
    radius = radius_of(encoder, pixels, 1.0, method)
    assert furthest_move(encoder, pixels, radius) < 1 < furthest_move(encoder, pixels, 1.1 * radius)


@pytest.mark.parametrize("shape", IMAGE_SHAPES)
def test_a_linear_encoder_gets_the_exact_answers(shape):
    weight = GraphMaker(0).tensor(5, 3 * 8 * 8)
    encoder = ImageEncoder(Graph.chain((3, 8, 8), [Flatten(), Linear(weight)]), (0.5,), (0.25,))
    pixels = np.random.default_rng(0).random((1, *shape))
    graph = in_pixels(encoder, pixels)
    matrix = jacobian(graph.forward, graph.input_shape)
    exact, by_features = (2 / float(torch.linalg.matrix_norm(matrix, it)) for it in (2, "fro"))
    assert 0.99 * exact < radius_of(encoder, pixels, 2, "local") < exact
    assert 0.98 * by_features < radius_of(encoder, pixels, 2, "crown") < by_features
    assert exact <= attack_radii(Queries(encoder, pixels, np.array([2.0])))[0] < 1.02 * exact
    share = radius_of(encoder, pixels, 2, "lipschitz") / exact
    assert (0.9999 if shape == (8, 8, 3) else 0.3) < share < 1


def test_best_is_the_largest_of_the_others(pixels):
    radii = {it: radius_of(two_layers(), pixels, 5.0, it) for it in [*OWN_METHODS, "best"]}
    assert radii.pop("best") == pytest.approx(max(radii.values()))
    assert radii["local"] > 1.3 * max(radii["lipschitz"], radii["crown"])


def deep_network(width, outputs):
    maker = GraphMaker(0, (3, 6, 6))
    sizes = [108, *[width] * 5, outputs]
    weights = [maker.tensor(b, a) * (2 / a) ** 0.5 for a, b in pairwise(sizes)]
    layers = [it for weight in weights for it in (Linear(weight), ReLU())]
    return ImageEncoder(Graph.chain((3, 6, 6), [Flatten(), *layers[:-1]]))


@pytest.mark.parametrize(("width", "outputs", "winner"), [(40, 40, "local"), (16, 1, "crown")])
def test_on_a_deep_network_the_default_gives_what_the_better_search_does(
    width, outputs, winner, pixels
):
    encoder, facts = examine_graph(deep_network(width, outputs))
    radii = {it: radius_of(encoder, pixels, 0.1, it) for it in ("local", "crown")}
    default = radius_of(encoder, pixels, 0.1, facts.default_method)
    assert radii[winner] > 1.02 * min(radii.values())
    assert radii[winner] * (1 - 1e-3 * (winner == "local")) <= default < 1.02 * radii[winner]
    assert furthest_move(encoder, pixels, default) < 0.1


def test_the_default_follows_the_paper_s_search_past_a_bump_in_the_bound(pixels, monkeypatch):
    def distances(crown, features=None):
        radii = crown.region.radii.double().numpy()
        return radii / 40 * np.where((radii > 29) & (radii < 32), 1.4, 1)

    monkeypatch.setattr(crown, "_distances", distances)
    monkeypatch.setattr(Queries, "guesses", np.array([30.0]))
    assert radius_of(two_layers(), pixels, 1.0, "crown") < 29
    theirs = crown.bisect(lambda radius: radius < 29 or 32 < radius < 39.99)
    assert 32 < theirs <= radius_of(two_layers(), pixels, 1.0, "best") < 40


@pytest.mark.parametrize("method", ["local", "best"])
def test_estimates_that_are_far_too_hopeful_only_steer(method, pixels, monkeypatch):
    def hopeful(graph, value, signs, like, measure):
        found = measure_neurons(graph, value, signs, like, measure)
        return found if like.dtype == torch.float64 else found / 100

    for module in (slopes, crown):
        monkeypatch.setattr(module, "measure_or_estimate", hopeful)
    encoder = deep_network(8, 1)
    assert 0 < furthest_move(encoder, pixels, radius_of(encoder, pixels, 0.3, method)) < 0.3


@pytest.mark.parametrize("method", [*OWN_METHODS, "best"])
def test_each_input_of_a_batch_gets_the_radius_that_it_gets_alone(method):
    encoder, pixels = two_layers(), np.random.default_rng(0).random((3, 6, 6, 3))
    feature_radii = np.array([4.0, 0.0, 0.5])
    together = f2iperturb(Queries(encoder, pixels, feature_radii), method).radii
    alone = [radius_of(encoder, pixels[[i]], feature_radii[i], method) for i in range(3)]
    assert together.tolist() == pytest.approx(alone, rel=1e-3)
    assert together[1] == 0


@pytest.mark.parametrize("method", OWN_METHODS)
def test_a_feature_radius_within_float32_s_rounding_certifies_nothing(method, pixels):
    encoder = two_layers()
    rounding = 2.0**-22 * float(encoder.exact_features(pixels).norm())
    assert radius_of(encoder, pixels, 0.99 * rounding, method) == 0
    assert radius_of(encoder, pixels, 100 * rounding, method) > 0


@pytest.mark.parametrize("method", OWN_METHODS)
@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1.0, 1e20, 1e100, 1e200])
def test_extreme_weights_and_feature_radii_give_a_sound_number(method, scale, pixels):
    encoder = two_layers(scale)
    for feature_radius in (1.0, 1e308):
        radius = radius_of(encoder, pixels, feature_radius, method)
        assert 0 <= radius < np.inf
        assert radius == 0 or furthest_move(encoder, pixels, radius) < feature_radius


@pytest.mark.parametrize(
    ("scale", "message"), [(1e200, "too large"), (np.nan, "NaN"), (0, "do not depend")]
)
def test_registration_refuses_weights_that_nothing_can_be_proven_of(scale, message):
    with pytest.raises(EncoderError, match=message):
        examine_graph(two_layers(scale))


@pytest.mark.parametrize("overflow", [np.inf, np.nan])
def test_a_method_that_overflows_certifies_nothing(overflow, pixels, monkeypatch):
    monkeypatch.setitem(METHODS, "faulty", lambda queries: Certified(np.array([overflow])))
    assert radius_of(two_layers(), pixels, 1.0, "faulty") == 0


def test_the_attack_finds_nothing_where_the_features_cannot_move(pixels):
    dead = Graph.chain((3, 6, 6), [Flatten(), Linear(torch.zeros(2, 108)), ReLU()])
    assert attack_radii(Queries(ImageEncoder(dead), pixels, np.ones(1)))[0] == np.inf


@pytest.mark.parametrize("method", ["local", "crown"])
def test_a_cancel_stops_a_search_under_way(method, pixels):
    allowed = [None] * 3
    with pytest.raises(IndexError, match="empty list"):
        f2iperturb(Queries(two_layers(), pixels, np.ones(1), allowed.pop), method)
