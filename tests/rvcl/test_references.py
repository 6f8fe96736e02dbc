"""On the authors' encoders and the competition's networks."""

import csv
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from benchmarks.rvcl.networks import certified_radii, steps
from benchmarks.rvcl.references import Oracle, authors_encoder, read_property
from models.image.rvcl.claims import Claims, unit_pixels
from models.image.rvcl.search import Budget
from models.image.rvcl.verifiers import VERIFIERS, Trial, verdicts


@pytest.fixture(scope="module")
def base_pairs(shared_data):
    encoder = authors_encoder("cifar10-base-adv4")
    images = unit_pixels(np.load(shared_data("cifar10-test"))["images"][:4])
    return Claims.of_pairs(encoder, images[0], encoder.exact_features(images[1:]))


def test_crown_gives_the_margins_of_auto_lirpa(base_pairs, require):
    require(find_spec("auto_LiRPA"), "auto_LiRPA is not installed")
    oracle = Oracle(base_pairs.encoder)
    for epsilon in (0.004, 0.03):
        ours = Trial(base_pairs, epsilon, Budget()).crown_margins()
        assert torch.allclose(ours, oracle.margins(base_pairs, epsilon), rtol=1e-3, atol=1e-3)


def test_beta_crown_proves_a_pair_well_past_the_reach_of_tuned_slopes(base_pairs):
    pair = base_pairs.select([0])
    (radius,) = certified_radii(pair, [[0]], VERIFIERS["crown"], Budget())
    trial = Trial(pair, 1.15 * radius, steps(2000))
    assert verdicts(trial, VERIFIERS["alpha-crown"])[0].name == "unknown"
    assert verdicts(trial, VERIFIERS["beta-crown"])[0].name == "certified"


def test_no_sat_property_is_proved_even_with_the_attack_off(shared):
    with (shared / "encoders" / "properties" / "expected.csv").open() as file:
        properties = [row[:2] for row in csv.reader(file) if row[2] == "sat"]
    assert len(properties) == 4
    for network, name in properties:
        trial = Trial(read_property(network, name), 0.5, steps(200))
        found = verdicts(trial, VERIFIERS["beta-crown"], seed=None)
        assert {verdict.name for verdict in found} != {"certified"}
