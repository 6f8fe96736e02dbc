from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binom, norm

from reaas.bounds import Graph, Linear, MaxMin, ReLU
from reaas.certification.methods.bounds.head import FeatureHead
from reaas.certification.methods.bounds.smoothing import Smoothed, smoothed_radii
from reaas.errors import ReaasError
from tests.heads.conftest import PAIRS


def linear(weight, bias):
    return Linear(torch.tensor(weight).double(), torch.tensor(bias).double())


def changed_by_attack(head, features, radii):
    """Push each row towards every other class, on the sphere of its radius."""
    classes = len(head.classes)
    start = torch.tensor(features).double().repeat_interleave(classes, dim=0)
    reach = torch.tensor(radii).repeat_interleave(classes)[:, None]
    targets = torch.arange(classes).repeat(len(features))[:, None]
    winners = head.graph.forward(start).argmax(dim=1, keepdim=True)
    change, changed = torch.zeros_like(start), torch.zeros(len(start), dtype=torch.bool)
    for _ in range(30):
        logits = head.graph.forward(start + change.requires_grad_())
        changed |= logits.argmax(dim=1) != winners[:, 0]
        lead = logits.gather(1, targets) - logits.gather(1, winners)
        step = torch.nn.functional.normalize(torch.autograd.grad(lead.sum(), change)[0])
        change = reach * torch.nn.functional.normalize(change.detach() + 0.5 * reach * step)
    return int(changed.view(-1, classes).any(dim=1).sum())


@pytest.mark.parametrize(("pair", "inflation"), [(PAIRS[0], 1.5), (PAIRS[1], 1.001), (PAIRS[2], 3)])
def test_an_attack_fails_inside_the_radii_and_succeeds_once_they_are_inflated(
    heads, digits, pair, inflation
):
    found = heads[pair].certify(digits[2])
    assert found.failure_probability == 0
    assert changed_by_attack(heads[pair], digits[2], found.feature_radii) == 0
    assert changed_by_attack(heads[pair], digits[2], inflation * found.feature_radii) > 30


def test_a_linear_heads_radius_is_the_distance_to_its_nearest_boundary():
    graph = Graph.chain([2], [linear([[3, 4], [0, 0], [-30, 0]], [0, 0, 0])])
    found = FeatureHead("linear", "margin", ["a", "b", "c"], graph).certify(
        [[3.0, 4.0], [0.0, 0.0]]
    )
    assert found.predictions[0] == "a"
    assert found.feature_radii.tolist() == pytest.approx([115 / np.hypot(33, 4), 0], rel=1e-8)


def test_hidden_layers_are_not_assumed_to_be_orthogonal():
    layers = [linear([[7, 0], [0, 1]], [0, 0]), MaxMin(), linear([[1, 0], [0, 0]], [0, 7])]
    found = FeatureHead("lipschitz", "margin", ["a", "b"], Graph.chain([2], layers)).certify(
        [[3.0, 0]]
    )
    assert found.feature_radii[0] == pytest.approx(2)
    assert found.feature_radii[0] < 2


def test_two_identical_classes_get_radius_zero_and_no_nan():
    graph = Graph.chain([1], [linear([[1], [1]], [0, 0])])
    assert FeatureHead("linear", "margin", ["a", "b"], graph).certify([[1.0]]).feature_radii[0] == 0


def threshold_head(sigma):
    """Says whether x > 0, so that the smoothed head's true radius is |x|."""
    layers = [linear([[1], [-1]], [0, 0]), ReLU(), linear([[1, 0], [0, 1]], [0, 0])]
    return FeatureHead("mlp", "smoothing", ["+", "-"], Graph.chain([1], layers), {"sigma": sigma})


def test_smoothing_comes_near_the_true_radius_from_below_and_abstains_on_the_boundary():
    found = threshold_head(0.5).certify([[0.4], [-1.0], [0.0]], seed=0)
    assert found.predictions == ["+", "-", None]
    assert 0.38 < found.feature_radii[0] < 0.4
    assert 0.97 < found.feature_radii[1] < 1
    assert found.feature_radii[2] == 0
    assert found.failure_probability == 0.001


def test_smoothing_overstates_a_radius_no_more_often_than_alpha():
    head = threshold_head(1.0)
    radii = [head.certify([[0.8]], samples=200, alpha=0.1, seed=seed) for seed in range(400)]
    overstated = sum(found.feature_radii[0] > 0.8 for found in radii)
    assert 10 < overstated < binom.ppf(0.999, 400, 0.1)


def test_the_bound_is_the_one_sided_clopper_pearson_bound():
    radii = smoothed_radii(np.array([1000, 900, 520, 0]), 1000, 2.0, 0.001)
    assert radii[0] == pytest.approx(2 * norm.ppf(0.001 ** (1 / 1000)))
    assert binom.sf(899, 1000, norm.cdf(radii[1] / 2)) == pytest.approx(0.001, rel=1e-5)
    assert radii[2:].tolist() == [0, 0]


def test_shared_noise_casts_the_votes_of_the_plain_float64_loop(heads, digits):
    graph, rows = heads["mlp", "smoothing"].graph, torch.tensor(digits[2][:5]).double()
    votes = Smoothed(graph, 0.6, np.random.default_rng(1)).votes(rows, 3000)
    noise = torch.from_numpy(np.random.default_rng(1).normal(0, 0.6, (3000, 64)))
    plain = torch.stack(
        [graph.forward(row + noise).argmax(1).bincount(minlength=10) for row in rows]
    )
    assert (votes <= plain).all()
    assert (plain - votes).sum() < 15
    assert (plain > 0).sum() > 15


def test_a_tie_casts_no_vote():
    tied = Graph.chain([1], [linear([[1]], [0]), ReLU(), linear([[1], [1]], [0, 0])])
    assert replace(threshold_head(1), graph=tied).certify([[5.0]]).predictions == [None]


def test_samples_that_can_never_certify_are_refused_with_the_least_that_can():
    with pytest.raises(ReaasError, match=r"9 samples can never certify.*at least 10"):
        threshold_head(1).certify([[9.0]], samples=9)
    assert threshold_head(1).certify([[9.0]], samples=10).feature_radii[0] > 0


def test_a_smoothing_head_abstains_where_its_vote_is_a_tie():
    def linear(*rows):
        return Linear(torch.tensor(rows).double(), torch.zeros(len(rows)).double())

    graph = Graph.chain((1,), [linear([1], [-1]), ReLU(), linear([1, 0], [0, 1])])
    head = FeatureHead("mlp", "smoothing", ["above", "below"], graph, {"sigma": 1.0})
    assert None in [head.predict([[0.0]])[0] for _ in range(3)]
    assert head.predict([[1.0], [0.0], [-1.0]], alpha=1e-9) == ["above", None, "below"]
