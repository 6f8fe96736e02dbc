import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from reaas import load_head, train_head
from reaas.certification.methods.bounds.training import best_tradeoff
from reaas.errors import ReaasError
from tests.heads.conftest import PAIRS


@pytest.mark.parametrize("pair", PAIRS)
def test_every_head_learns_and_survives_its_file(heads, digits, pair, tmp_path):
    head, (*_, features, labels) = heads[pair], digits
    assert np.mean(np.array(head.predict(features)) == labels.astype(str)) >= 0.85
    head.save(tmp_path / "head", encoder_digest="abc")
    loaded = load_head(tmp_path / "head")
    before, after = (it.certify(features[:8], samples=500, seed=0) for it in (head, loaded))
    assert (loaded.encoder_digest, loaded.digest) == ("abc", head.digest)
    assert after.predictions == before.predictions
    assert after.feature_radii == pytest.approx(before.feature_radii, rel=1e-12)
    assert after.feature_radii.mean() > 0.1


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_radii_are_in_the_units_of_the_features_whatever_their_scale(heads, digits, scale):
    train, labels, test, _ = digits
    moved = train_head((train + 5) * scale, labels, head="linear", tradeoff=0.05)
    expected = heads["linear", "margin"].certify(test).feature_radii * scale
    assert moved.certify((test + 5) * scale).feature_radii.mean() == pytest.approx(
        expected.mean(), rel=0.03
    )


def test_a_larger_tradeoff_gives_larger_radii(digits):
    low, high = (train_head(*digits[:2], head="linear", tradeoff=it) for it in (0.005, 0.2))
    radii = [head.certify(digits[0]).feature_radii.mean() for head in (low, high)]
    assert radii[1] > 1.1 * radii[0]


def test_the_tradeoff_is_chosen_on_held_out_rows_and_progress_reaches_its_total(digits):
    ticks = []
    head = train_head(*digits[:2], head="linear", progress=lambda *tick: ticks.append(tick))
    assert head.validation["count"] == 160
    assert head.validation["accuracy"] > 0.9
    assert ticks == [(done, len(ticks)) for done in range(1, len(ticks) + 1)]


@pytest.mark.parametrize(
    ("worths", "expected"),
    [([1, 2, 1, 0], 0.025), ([0, 2, 2, 0], 0.025 * 2**0.5), ([0, 1, 2, 3], 0.1), ([1] * 4, 0.0125)],
)
def test_the_best_tradeoff_is_interpolated_and_stays_among_the_trials(worths, expected):
    assert best_tradeoff(worths) == pytest.approx(expected)


@pytest.mark.parametrize("pair", PAIRS)
def test_four_rows_of_collinear_and_constant_features_are_enough(pair):
    features = np.array([[value, -value, 7] for value in (0.01, 0.02, 0.08, 0.09)])
    labels = ["<b>", "<b>", "é", "é"]
    head = train_head(features, labels, head=pair[0], certifier=pair[1])
    assert head.certify(features, samples=200).predictions == labels


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        ([[0.0], [1.0]], [0], {}, "1 labels for 2 rows"),
        ([[0.0], [1.0]], [3, "3"], {}, "two classes"),
        ([[0.0], [np.nan]], [0, 1], {}, "input 1 are not finite"),
        ([[2.0], [2.0]], [0, 1], {}, "the same features"),
        ([0.0, 1.0], [0, 1], {}, "one row an input"),
        ([[0.0], [1.0]], [0, 1], {"head": "tree"}, "lipschitz, linear, mlp"),
        ([[0.0], [1.0]], [0, 1], {"certifier": "crown"}, "certified by margin"),
        ([[0.0], [1.0]], [0, 1], {"tradeoff": float("nan")}, "above 0"),
        ([[0.0], [1.0]], [0, 1], {"head": "mlp", "tradeoff": 0.1}, "no tradeoff"),
    ],
)
def test_bad_training_input_is_refused_by_its_cause(features, labels, options, message):
    with pytest.raises(ReaasError, match=message):
        train_head(features, labels, **options)


def test_features_of_another_encoder_are_refused(heads):
    with pytest.raises(ReaasError, match="takes 64 features an input, not 3"):
        heads["linear", "margin"].certify(np.zeros((1, 3)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 2}, "format version 2"), ({"certifier": "new"}, "no certifier 'new'")],
)
def test_a_pickle_or_a_later_format_is_refused(heads, tmp_path, change, cause):
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickle")
    with pytest.raises(ReaasError, match="not a saved head"):
        load_head(tmp_path / "pickle")
    heads["linear", "margin"].save(tmp_path / "head")
    with safe_open(tmp_path / "head", "pt") as file:
        header = json.loads(file.metadata()["reaas_head"]) | change
    save_file(load_file(tmp_path / "head"), tmp_path / "later", {"reaas_head": json.dumps(header)})
    with pytest.raises(ReaasError, match=cause):
        load_head(tmp_path / "later")


def test_training_takes_one_thread_and_gives_the_others_back():
    before, seen = torch.get_num_threads(), set()
    torch.set_num_threads(2)
    try:
        train_head(
            np.eye(2), [0, 1], head="linear", progress=lambda *_: seen.add(torch.get_num_threads())
        )
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_a_linear_head_puts_no_weight_where_no_input_varies():
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=2000)
    labels = evidence + rng.normal(size=2000) > 0
    features = np.stack([evidence, -evidence + 1e-7 * rng.normal(size=2000)], axis=1)
    head = train_head(features, labels, head="linear", tradeoff=0.1)
    rows = head.graph.nodes[0].layer.weight
    assert rows.sum(dim=1).abs().max() < 1e-4 * rows.abs().max()
