import json

import numpy as np
import pytest
import torch

from benchmarks.rvcl.networks import tiny_encoder
from models.image.encoder import ImageEncoder
from models.image.rvcl import attack, runner
from models.runners import ChunkRequest, run_chunk
from reaas.bounds import Flatten, Graph, Linear, ReLU
from reaas.errors import InputError
from reaas.schemas import VerificationRequest

ENCODER = tiny_encoder("convolutional")
IMAGES = list(np.random.default_rng(0).integers(0, 256, (6, 6, 6, 3), np.uint8))


def run(inputs, indices=None, encoder=ENCODER, arguments=(), **fields):
    indices = range(len(inputs)) if indices is None else indices
    body = VerificationRequest(upload="u", **{"verifier": "crown", "negatives": 9} | fields)
    options = body.model_dump(mode="json")
    request = ChunkRequest(
        [inputs[index] for index in indices],
        indices,
        options | {"count": len(inputs)},
        arguments,
        fetch=lambda wanted: [(f"i{index}", inputs[index]) for index in wanted],
    )
    result = run_chunk("verifications", encoder, request)
    json.dumps(result.values, allow_nan=False)
    return result


def test_negatives_depend_on_the_seed_and_the_index_and_not_on_the_chunk():
    whole, alone = run(IMAGES, negatives=3).values[4], run(IMAGES, [4], negatives=3).values[0]
    assert whole["negative_ids"] == alone["negative_ids"]
    assert whole["radii"] == pytest.approx(alone["radii"], rel=1e-9)
    assert len(set(alone["negative_ids"]) - {"i4"}) == 3
    assert alone["radius"] == pytest.approx(np.mean(alone["radii"])) and min(alone["radii"]) > 0
    assert run(IMAGES, [4], negatives=3, seed=1).values[0]["negative_ids"] != alone["negative_ids"]


@pytest.mark.parametrize(
    "fields",
    [
        {"attack": True},
        {"attack": True, "verifier": "lipschitz", "negatives": "adversarial"},
        {"epsilon": 0.06, "counterexamples": False},
    ],
)
def test_each_image_of_a_block_gets_the_answer_that_it_gets_alone(fields, monkeypatch):
    larger = np.random.default_rng(1).integers(0, 256, (2, 9, 7, 1), np.uint8)
    inputs, fields = [*IMAGES[:2], b"bad", IMAGES[2], *larger], {"negatives": 2} | fields
    monkeypatch.setattr(attack, "_RADIUS_STEPS", 10)
    monkeypatch.setattr(runner, "_NEGATIVE_STEPS", 10)
    sizes, answer = [], runner._Job.answer
    monkeypatch.setattr(runner._Job, "answer", lambda *it: sizes.append(len(it[1])) or answer(*it))
    together = run(inputs, **fields)
    monkeypatch.setattr(runner, "_LONGEST_BLOCK", 1)
    alone = run(inputs, **fields)
    assert sizes == [3, 2, 1, 1, 1, 1, 1] and together.errors == alone.errors
    for found, expected in zip(together.values, alone.values, strict=True):
        for name in {"radius", "radii", "attack_radii"} & expected.keys():
            radii = (np.array(it.pop(name), float) for it in (found, expected))
            np.testing.assert_allclose(*radii, rtol=1e-3)
        assert found == expected
    if "epsilon" in fields:
        assert len({it for values in alone.values for it in values.get("verdicts", ())}) == 3


def test_a_bad_input_fails_alone_and_is_passed_over_as_a_negative():
    result = run([IMAGES[0], b"not an image", InputError("ragged"), IMAGES[1]], negatives=1)
    assert [error is None for error in result.errors] == [True, False, False, True]
    assert [result.values[at]["negative_ids"] for at in (0, 3)] == [["i3"], ["i0"]]
    assert "no negative" in run([IMAGES[0], b"bad"]).errors[0]


def test_a_bad_negative_given_by_the_client_fails_its_own_input():
    result = run([*IMAGES[:2], b"bad"], [0], arguments=[{"negatives": [1, 3]}])
    assert result.errors[0].startswith("negative 1: the image does not decode")


@pytest.mark.parametrize("verifier", ["lipschitz", "crown", "beta-crown"])
def test_a_duplicate_has_radius_zero_and_is_broken_by_the_image_itself(verifier):
    twins = [IMAGES[0], IMAGES[0] / 255]
    values = run(twins, [0], verifier=verifier, attack=True).values[0]
    assert (values["radii"], values["attack_radii"]) == ([0], [0])
    assert "negative i1 point the same way" in values["note"]
    values = run(twins, [0], verifier=verifier, epsilon=0).values[0]
    assert values["verdicts"] == ["broken"]
    assert np.allclose(values["counterexamples"][0]["pixels"], twins[1], rtol=0, atol=1e-15)


def test_zero_features_give_radius_zero_and_say_so():
    layers = [Flatten(), Linear(torch.eye(4)), ReLU()]
    encoder = ImageEncoder(Graph.chain((1, 2, 2), layers))
    black, grey = run([np.zeros((2, 2, 1)), np.full((2, 2, 1), 0.5)], encoder=encoder).values
    assert black["radii"] == grey["radii"] == [0]
    assert "the image's features are all 0" in black["note"]
    assert "negative i0 are all 0" in grey["note"]


def test_an_adversarial_negative_is_near_its_image_and_comes_with_a_counterexample():
    fields = {"negatives": "adversarial", "negative_epsilon": 0.05, "epsilon": 0.05}
    values = run(IMAGES[:1], **fields).values[0]
    assert (values["verdicts"], values["negative_ids"]) == (["broken"], ["adversarial"])
    negative = np.array(values["adversarial_negative"]["pixels"])
    assert np.abs(negative - IMAGES[0] / 255).max() == pytest.approx(0.05, abs=1e-6)


def test_a_classifier_s_radius_is_that_of_its_nearest_class_and_zero_when_it_is_wrong():
    encoder = ImageEncoder(Graph.chain((1, 1, 2), [Flatten(), Linear(torch.eye(2))]))
    images = [np.array([[[0.7], [0.3]]]), np.array([[[0.2], [0.6]]])]
    classifier = {"weights": [[1, 0], [0, 1], [0, 0]], "biases": [0, 0, 0.6]}
    given = {"encoder": encoder, "arguments": [{"label": 0}] * 2, "classifier": classifier}
    right, wrong = run(images, **given, labels=[0, 0]).values
    assert (right["prediction"], wrong["classifier_radius"]) == (0, 0)
    assert 0.1 - 2e-6 < right["classifier_radius"] < 0.1
    for epsilon, verdict in ((0.09, "certified"), (0.11, "broken")):
        right, wrong = run(images, **given, labels=[0, 0], epsilon=epsilon).values
        assert (right["classifier_verdict"], wrong["classifier_verdict"]) == (verdict, "broken")


def test_an_image_too_large_to_attack_is_refused_and_still_serves_as_a_negative():
    result = run([np.zeros((1200, 1200, 3), np.uint8), IMAGES[0]], epsilon=0.001)
    assert "pass the limit of 4,194,304" in result.errors[0]
    assert result.values[1]["negative_ids"] == ["i0"]
