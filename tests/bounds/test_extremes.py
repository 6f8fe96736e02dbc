"""The soundness benchmark's attacks, on a few of its networks of each extreme kind."""

import numpy as np
import pytest
import torch

from benchmarks.soundness import trials
from benchmarks.soundness.certificates import Tally
from benchmarks.soundness.extremes import ODDITIES, ExtremeMaker
from reaas.bounds import Graph, Linear
from reaas.bounds.lowering import lower
from reaas.certification.methods.bounds.head import FeatureHead


@pytest.mark.parametrize("oddity", ODDITIES)
def test_no_certificate_of_an_extreme_network_breaks(oddity, monkeypatch):
    monkeypatch.setattr(trials, "METHODS", {"lipschitz": 20, "crown": 6, "local": 1})
    monkeypatch.setattr(trials, "VERIFIERS", {"lipschitz": 2, "crown": 1})
    found = [it for seed in range(2) for it in trials.Trial(seed, oddity).all().values()]
    total = sum(found, Tally())
    assert total.broken == 0 < total.attacked


def test_the_same_attacks_break_every_tight_radius_once_it_is_inflated():
    for prover, tally in trials.tight(trials.INFLATION).items():
        assert tally.broken == tally.attacked > 0, prover
    assert not any(tally.broken for tally in trials.tight(1).values())


@pytest.mark.parametrize(
    "oddity", ["padding", "mask", "absorbed", "far ends", "steep leak", "masked branch"]
)
def test_lowering_keeps_every_digit(oddity):
    for seed in range(10):
        maker = ExtremeMaker(seed, oddity)
        graph, x = maker.network(), maker.tensor(4, *maker.input_shape)
        assert torch.equal(lower(graph, "cpu", torch.float64).graph.forward(x), graph.forward(x))


@pytest.mark.parametrize("certifier", ["margin", "crown"])
@pytest.mark.parametrize("scale", [1e-170, 1e-162, 1.0, 1e170])
def test_a_head_s_radius_does_not_depend_on_the_scale_of_its_logits(certifier, scale):
    weight = torch.tensor([[2.7, 0.0], [0.0, 0.0]], dtype=torch.float64) * scale
    head = FeatureHead("linear", certifier, ["a", "b"], Graph.chain((2,), [Linear(weight)]))
    assert 0.49 < head.certify(np.array([[0.5, 0.0]])).feature_radii[0] < 0.5


@pytest.mark.parametrize("certifier", ["margin", "crown"])
def test_a_head_whose_logits_round_to_steps_gets_no_radius_within_a_step(certifier):
    layer = Linear(torch.tensor([[0.0], [1.0]]).double(), torch.full((2,), 2.0**50).double())
    head = FeatureHead("linear", certifier, ["a", "b"], Graph.chain((1,), [layer]))
    assert head.predict([[0.13], [0.12]]) == ["b", "a"]
    assert head.certify([[0.13]]).feature_radii[0] < 0.01
