"""The plain head's arithmetic: left-out scores, calibration, and the test for unknown inputs."""

import numpy as np
import pytest

from reaas.certification.plain import PlainHead, chances
from reaas.certification.ridge import class_weights, fit_ridge


def clusters(count, dimension=12, shares=(0.6, 0.3, 0.1), spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    targets = random.choice(len(shares), count, p=shares)
    means = 3 + 2 * np.eye(len(shares), dimension)
    return (means[targets] + spread * random.normal(size=(count, dimension))).astype("f4"), targets


def plain_head(features, targets, unknown=0.0):
    return PlainHead.fit(fit_ridge(features, targets, 3), features, targets, unknown)


@pytest.mark.parametrize("dimension", [6, 90])
def test_left_out_scores_are_those_of_a_real_fit_without_the_row(dimension, monkeypatch):
    monkeypatch.setattr("reaas.certification.ridge._PENALTIES", [0.5])
    features, targets = clusters(40, dimension)
    weights, wanted = class_weights(targets, 3)[targets], np.eye(3)[targets]
    centred = features - np.average(features, axis=0, weights=weights)
    penalty = 0.5 * (weights @ centred**2).sum() / min(features.shape)
    design, ridge = np.c_[features, np.ones(40)], fit_ridge(features, targets, 3)

    def scores(weights):
        gram = design.T * weights @ design + np.diag([penalty] * dimension + [0])
        return design @ np.linalg.solve(gram, design.T * weights @ wanted)

    assert features @ ridge.weight.T + ridge.bias == pytest.approx(scores(weights), abs=1e-4)
    for row in range(40):
        without = scores(weights * (np.arange(40) != row))[row]
        assert ridge.left_out[row] == pytest.approx(without, abs=1e-3)


def test_confidence_is_the_chance_of_being_right_on_uneven_classes():
    plain, (features, targets) = plain_head(*clusters(1000)), clusters(20_000, seed=1)
    shares = chances(plain.logits(features))
    confidence, is_right = shares.max(axis=1), shares.argmax(axis=1) == targets
    assert 0.8 < is_right.mean() < 0.95
    for low, high in ((0.4, 0.6), (0.6, 0.8), (0.8, 0.95), (0.95, 1)):
        some = (low < confidence) & (confidence <= high)
        assert is_right[some].mean() == pytest.approx(confidence[some].mean(), abs=0.04)


def test_a_few_flawless_rows_give_no_certainty():
    features, targets = clusters(12, spread=0.01, seed=3)
    assert chances(plain_head(features, targets).logits(features)).max() < 0.99


@pytest.mark.parametrize(("count", "share"), [(2000, 0.01), (2000, 0.1), (40, 0.01)])
def test_about_the_share_asked_for_is_declined_and_strangers_are(count, share):
    plain = plain_head(*clusters(count, spread=0.3), share)
    ordinary = clusters(20_000, spread=0.3, seed=1)[0]
    least = share / 2 if count > 1 / share else 0  # with too few rows it errs towards answering
    assert least < plain.strangers(ordinary).mean() < 2 * share
    assert plain.strangers(ordinary[:, ::-1] - 2).mean() > 0.99
    assert len(plain.centres) <= max(3, count // 15)


def test_without_a_share_nothing_is_declined():
    features, targets = clusters(100)
    assert not plain_head(features, targets).strangers(-features).any()
