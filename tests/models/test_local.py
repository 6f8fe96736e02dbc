"""Each step of the argument for `local`, checked alone."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from scipy.stats import chi

from models import ImageEncoder
from models.image.f2iperturb import Queries, small_gain
from models.image.f2iperturb.lipschitz import global_constant, proven_radii
from models.image.f2iperturb.slopes import Slopes, local_slopes
from models.image.f2iperturb.small_gain import Multipliers, SmallGain
from reaas.bounds import Flatten, Graph, Linear, ReLU
from tests.bounds.random_graphs import GraphMaker, climb, jacobian, seeds


def random_query(maker):
    encoder = ImageEncoder(maker.network(), (0.5,), (0.3,))
    pixels = maker.rng.random((1, *maker.pick((7, 7, 3), (4, 12, 1))))
    return Queries(encoder, pixels, np.ones(1))


def test_the_slopes_are_those_of_the_chords_from_the_image_s_own_value():
    z, move = torch.tensor([[1.0, -1, 3, -3, 0, 0, 1], [4, 4, 2, 2, 1, 0, math.nan]])
    slopes = Slopes.within(z, move)
    assert (slopes.centre - slopes.half_width).tolist() == [0.25, 0, 1, 0, 0, 0, 0]
    assert (slopes.centre + slopes.half_width).tolist() == [1, 0.75, 1, 0, 1, 0, 1]


@given(seeds)
@settings(max_examples=25)
def test_no_attack_takes_a_relu_s_slope_out_of_its_range(seed):
    maker = GraphMaker(seed)
    query, radius = random_query(maker), maker.pick(0.05, 0.5)
    graph = query.encoder.lowered(torch.float64).graph
    centres = graph.values(query.centres)
    for relu, slopes in list(local_slopes(query, np.array([radius]), torch.float64).items())[-3:]:
        (source,) = graph.nodes[relu - 1].inputs
        neurons = torch.from_numpy(maker.rng.integers(graph.sizes[relu], size=24))
        z, centre, half = (
            it.flatten()[neurons] for it in (centres[source], slopes.centre, slopes.half_width)
        )
        inward = torch.where(z > 0, -1, 1)

        def move(step, source=source, neurons=neurons, z=z, inward=inward):
            values = graph.values(query.centres + query.front.stretch(step))[source]
            return (values.flatten(1)[range(24), neurons] - z) * inward

        dz = inward * climb(move, maker.tensor(24, *graph.input_shape), radius, steps=8)
        assert (((z + dz).relu() - z.relu() - centre * dz).abs() <= half * dz.abs() + 1e-11).all()


@given(seeds)
@settings(max_examples=30)
def test_the_slopes_hold_all_over_a_disc_wherever_the_promise_does(seed):
    # With two pixels and few neurons, every bound is sometimes met, and a grid finds where.
    maker = GraphMaker(seed)
    sizes = [2, *maker.rng.integers(1, 5, size=5).tolist()]
    linear = (Linear(maker.tensor(b, a), maker.tensor(b) / 2) for a, b in pairwise(sizes))
    layers = [Flatten(), *(it for layer in linear for it in (layer, ReLU()))]
    encoder, radii = ImageEncoder(Graph.chain((1, 1, 2), layers)), np.array([0.2, 1.0])
    queries = Queries(encoder, maker.rng.random((2, 1, 2, 1)), np.ones(2))
    graph, relus = encoder.graph, encoder.lowered(torch.float64).origins
    promised = {at: maker.tensor(2, graph.sizes[at]).exp() for at in relus}
    found = local_slopes(queries, radii, torch.float64, promised)
    angles, lengths = torch.linspace(0, 2 * math.pi, 200).double(), torch.linspace(0, 1, 20)
    disc = torch.view_as_real(torch.polar(lengths.double()[:, None], angles)).view(-1, 1, 1, 2)
    for image, radius in enumerate(radii):
        values = graph.values(queries.centres[image] + radius * disc)
        kept = torch.ones(len(disc), dtype=torch.bool)
        for at, slopes in found.items():
            dz, dy = (values[it] - values[it][0] for it in (at - 1, at))
            centre, half = slopes.centre[image], slopes.half_width[image]
            assert ((dy - centre * dz).abs() <= half * dz.abs() + 1e-12)[kept].all()
            kept &= (promised[at][image] * half.sqrt() * dz).norm(dim=1) <= radius


@pytest.mark.parametrize("t", [1.0, 100.0])
def test_a_false_promise_costs_the_radius_whether_or_not_the_multipliers_keep_it(t):
    # relu(relu(x) - 1) from x = 0. On the promise, the second ReLU seems dead within 1.9.
    one = torch.ones(1, 1).double()
    layers = [Flatten(), ReLU(), Linear(one, -one[0]), ReLU()]
    encoder, radii = ImageEncoder(Graph.chain((1, 1, 1), layers)), np.array([1.9])
    query = Queries(encoder, np.zeros((1, 1, 1, 1)), np.array([0.01]))
    slopes = local_slopes(query, radii, torch.float64, {2: 100 * one, 4: one})
    promised, tuned = ({2: it * one[None], 4: one[None]} for it in (100, t))
    assert slopes[4].centre == 0
    assert (
        0 < proven_radii(query, radii, slopes, promised, Multipliers(tuned, 1e12 * one[None])) < 1
    )


@given(seeds)
@settings(max_examples=20)
def test_m_reproduces_the_network_and_any_multipliers_are_sound(seed):
    maker = GraphMaker(seed)
    query = random_query(maker)
    graph = query.encoder.lowered(torch.float64).graph
    slopes = local_slopes(query, np.array([0.5]), torch.float64)
    test = SmallGain(graph, slopes, query.centres, query.front.stretch)
    t = {at: maker.tensor(1, 1, graph.sizes[at]).exp() for at in slopes}
    multipliers = Multipliers(t, maker.tensor(1, 1, 1).exp())
    step = maker.tensor(1, *graph.input_shape)
    step *= 0.5 / step.norm()
    before, after = (graph.values(query.centres + it * query.front.stretch(step)) for it in (0, 1))
    changes = [test.flat(b - a) for a, b in zip(before, after, strict=True)]
    x, y = [test.flat(step)], [multipliers.g * changes[-1]]
    for at, h in test.half_widths.items():
        dz = changes[graph.nodes[at - 1].inputs[0]]
        x.append(torch.where(h > 0, (changes[at] - test.centres[at] * dz) * t[at] / h.sqrt(), 0))
        y.append(t[at] * h.sqrt() * dz)
        assert (x[-1].abs() <= y[-1].abs() + 1e-9).all()

    gram, vector = test.gram(multipliers), torch.cat(x, dim=2)
    torch.testing.assert_close((vector * gram(vector)).sum(), torch.cat(y, dim=2).square().sum())
    u, v = maker.tensor(2, *vector.shape)
    torch.testing.assert_close((gram(u) * v).sum(), (u * gram(v)).sum())
    gains = test.proven_gains(multipliers)
    assert gains.features[0] * changes[-1].norm() <= 0.5
    assert all(gains.layers[0] * q.norm() <= 0.5 for q in y[1:])


def test_a_norm_above_one_counts_once_for_every_relu_layer():
    # This chain stretches by 3^4. Dividing by |M| only once would claim far less.
    triple = Linear(torch.tensor([[3.0]]).double())
    graph = Graph.chain((1,), [triple, ReLU()] * 3 + [triple])
    half = torch.full((1, 1), 0.5).double()
    test = SmallGain(graph, {relu: Slopes(half, half) for relu in (2, 4, 6)}, half)
    t, g = {2 * k: half[None] ** k for k in (1, 2, 3)}, half[None] ** 4
    gram = test.gram(Multipliers(t, g))
    norm = torch.linalg.matrix_norm(jacobian(lambda x: gram(x[None])[0], (4,)), 2).sqrt()
    gains = test.proven_gains(Multipliers(t, g))
    assert gains.features[0] <= 3**-4 < g / norm
    assert gains.layers[0] <= 1 / (t[6] * 0.5**0.5 * 3**3) < 1 / norm


def test_the_global_constant_beats_the_product_of_norms_and_holds():
    # relu(x) - relu(-x) is x, though its layers' norms multiply to 2.
    split, join = Linear(torch.tensor([[1.0], [-1.0]])), Linear(torch.tensor([[1.0, 1.0]]))
    encoder = ImageEncoder(Graph.chain((1, 1, 1), [Flatten(), split, ReLU(), join]))
    assert encoder.proof.constant == pytest.approx(2)
    assert 1 <= global_constant(encoder) < 1.05


def proven_norms(values):
    return small_gain.proven_norms(lambda x: x * values[:, None], *values.shape, values.device)


@pytest.mark.parametrize("size", [1, 50, 20_000])
def test_lanczos_finds_a_lone_top_eigenvalue_of_each_operator(size):
    values = torch.stack(
        [torch.linspace(0, 3.9, size), torch.full((size,), 3.9), torch.zeros(size)]
    )
    values[:, size // 2] = 4
    norms = proven_norms(values.double() * torch.tensor([[1], [4], [9]])) / [1, 2, 3]
    assert 2 <= norms.min() <= norms.max() < 2.011


@pytest.mark.parametrize("rest", ["spread", "crowded", "flat"])
@pytest.mark.parametrize("top", [1.0102, 1.02, 1.5])
def test_lanczos_finds_an_eigenvector_that_its_start_has_the_least_allowed_share_of(rest, top):
    spread = torch.linspace(0, 1, 2000).double()
    values = {"spread": spread, "crowded": (spread * math.pi / 2).sin() ** 2, "flat": spread**0}[
        rest
    ]
    start = GraphMaker(0).tensor(1, small_gain.STARTS, 2000)
    values[0], start[0, :, 0] = top, small_gain.LEAST_SHARE / small_gain.STARTS**0.5
    assert top <= small_gain.eigenvalue_bounds(lambda x: x * values, start)[0] < 1.011 * top


def test_a_start_has_less_than_that_share_no_more_often_than_is_reported():
    assert (
        chi(small_gain.STARTS).cdf(small_gain.LEAST_SHARE) < 1.001 * small_gain.FAILURE_PROBABILITY
    )


def test_lanczos_survives_any_scale_and_an_overflow_beside_it():
    scales = np.array([1e-200, 1e200, np.inf, np.nan, 0])
    norms = proven_norms(torch.linspace(0, 4, 50).double() * torch.from_numpy(scales)[:, None])
    assert norms[:2] / scales[:2] ** 0.5 == pytest.approx(2.0055, abs=0.0055)
    assert norms[2] == norms[3] == np.inf > norms[4] > 0
