"""Putting, finding and deleting hosted heads, and what the service does with a hostile one."""

import hashlib
import math
from itertools import product

import numpy as np
import pytest
import torch

from db.catalog import encoders
from db.catalog.signing import current_signer
from db.database import Database
from db.operations.backup import back_up, restore
from db.schema import migrate
from kinds.predictions import examine_head
from models.hosting import load_hosted_head
from reaas import verify_certificate
from reaas.bounds import Graph, Linear, MaxMin, ReLU
from reaas.certification.head import Head
from reaas.certification.methods.edits.votes import word_offsets
from reaas.errors import DataError
from tests.hosted.conftest import embedded_only
from tests.hosted.heads import altered, file_of, head_file, host, predict, random_head, served
from tests.service.stepped import inputs, job, refusal, results, submit
from tests.support.tiny import DIMENSION


def digest_of(content):
    return hashlib.sha256(content).hexdigest()


def stored(http):
    return http.get("/v1/account").json()["stored_bytes"]


def test_a_name_means_its_newest_version_and_a_job_keeps_the_one_it_began_with(service, alice):
    first, second = head_file(service), head_file(service, seed=1)
    assert alice.put("/v1/classifiers/pets", content=first).status_code == 201
    _, before = predict(service, alice, "pets", inputs=inputs(3))
    waiting = submit(alice, "predictions", classifier="pets", inputs=inputs(3))
    host(alice, "pets", second)
    [listed] = alice.get("/v1/classifiers").json()["data"]
    assert listed["versions"] == [digest_of(second), digest_of(first)]
    assert (listed["encoder"], listed["threat"], listed["bytes"]) == ("tiny", "l2", len(second))

    def radii(rows):
        return [row["radius"] for row in rows]

    assert radii(predict(service, alice, "pets", inputs=inputs(3))[1]) != radii(before)
    assert radii(predict(service, alice, digest_of(first), inputs=inputs(3))[1]) == radii(before)
    assert radii(results(alice, waiting)) == radii(before)
    [(of_results,)] = service.rows("SELECT sum(bytes) FROM results")
    assert stored(alice) == len(first) + len(second) + of_results

    assert alice.put("/v1/classifiers/pets", content=first).status_code == 200
    assert alice.get("/v1/classifiers/pets").json()["digest"] == digest_of(first)
    assert alice.delete(f"/v1/classifiers/{digest_of(first)}").status_code == 204
    assert alice.get("/v1/classifiers/pets").json()["versions"] == [digest_of(second)]
    assert stored(alice) == len(second) + of_results


def test_a_deleted_classifier_finishes_its_jobs_and_then_leaves_nothing(service, alice):
    blobs = service.count("blobs")
    host(alice, "pets", head_file(service))
    waiting = submit(alice, "predictions", classifier="pets", inputs=inputs(2))
    assert alice.delete("/v1/classifiers/pets").status_code == 204
    again = alice.post("/v1/predictions", json={"classifier": "pets", "inputs": inputs(1)})
    refusal(again, 404, "not_found")
    service.sweep()
    service.work()
    assert job(alice, waiting)["counts"]["done"] == 2
    service.sweep()
    assert (service.count("classifiers"), service.count("blobs")) == (0, blobs)
    assert [(stored(alice),)] == service.rows("SELECT sum(bytes) FROM results")


@embedded_only
def test_no_head_reaches_an_encoder_that_its_account_may_not_see(service, alice):
    bob, content = service.http("bob"), head_file(service)
    host(alice, "pets", content)
    body = {"classifier": digest_of(content), "inputs": inputs(1)}
    refusal(bob.post("/v1/predictions", json=body), 404, "not_found")
    service.copy_encoder("tiny", "secret", accounts=["bob"])
    service.change(encoders.retire_encoder, "tiny")
    unknown = file_of(random_head(DIMENSION), "0" * 64)
    hidden, absent = (
        refusal(alice.put("/v1/classifiers/x", content=it), 422, "invalid_request")
        for it in (content, unknown)
    )
    assert hidden == absent.replace("0" * 64, served(service, "secret").digest)
    assert "not served" in refusal(alice.post("/v1/predictions", json=body), 422, "invalid_request")
    host(bob, "pets", content)


@embedded_only
def test_limits_and_misfits_are_refused_and_store_nothing(make_service, words):
    service = make_service(max_head_bytes=5000, max_classifiers=2, max_stored_bytes=4000)
    service.stack.add_encoder("words", words)
    http, digest = service.http("alice"), served(service).digest

    def put(content, name="x"):
        return http.put(f"/v1/classifiers/{name}", content=content)

    refusal(put(bytes(5001)), 413, "too_large")
    refusal(put(head_file(service, hidden=[45])), 403, "storage_full")
    for content, cause in (
        (b"", "not a head"),
        (file_of(random_head(DIMENSION + 1), digest), "takes 7 features, and tiny gives 6"),
        (head_file(service, "words", certifier="noise", settings={"sigma": 1.0}), "no noisy draws"),
        (head_file(service, certifier="edits", settings={"tokeniser": 2}), "takes texts"),
    ):
        assert cause in refusal(put(content), 422, "invalid_request")
    assert "name" in refusal(put(head_file(service), "a" * 64), 422, "invalid_request")
    assert stored(http) == 0
    for seed in range(2):
        host(http, "x", head_file(service, seed=seed))
    assert "2 versions" in refusal(put(head_file(service, seed=2)), 403, "storage_full")


def _set(*path, to):
    def change(header, tensors):
        place = tensors if path[0] == "tensors" else header
        for step in path[path[0] == "tensors" : -1]:
            place = place[step]
        place[path[-1]] = to

    return change


OFFSETS = word_offsets(["a", "b"], torch.zeros(2, 3))
HOSTILE = {
    "NaN": ({}, _set("tensors", "1.bias", to=torch.full((4,), math.nan)), "not finite"),
    "vast": ({}, _set("tensors", "1.bias", to=torch.ones(4).double() * 1e300), "not finite"),
    "broadcast": ({}, _set("tensors", "1.bias", to=torch.zeros(1)), "wrong shape"),
    "integers": ({}, _set("tensors", "1.bias", to=torch.zeros(4).long()), "not one of F16"),
    "a spare tensor": ({}, _set("tensors", "2.weight", to=torch.ones(1)), "nothing uses"),
    "a shortcut": ({}, _set("graph", "nodes", 2, "inputs", to=[1]), "a chain"),
    "another layer": ({}, _set("graph", "nodes", 1, "layer", to="Reshape"), "'Linear', 'ReLU'"),
    "an image": ({}, _set("graph", "input_shape", to=[10**9, 6]), "input_shape"),
    "too deep": ({"hidden": [2] * 8}, None, "at most 15"),
    "too wide": ({"hidden": [1025]}, None, "the limit is 1,024"),
    "odd pairs": ({"hidden": [3], "between": MaxMin}, None, "even width"),
    "one class": ({}, _set("classes", to=["a"]), "at least 2"),
    "twins": ({}, _set("classes", to=["a", "a", "b"]), "one name"),
    "a class too many": ({}, _set("classes", to=[*"abcd"]), "3 outputs for 4"),
    "a NUL": ({}, _set("classes", to=["a\0", "b", "c"]), "classes.0"),
    "half a letter": ({}, _set("classes", to=["\ud800", "b", "c"]), "classes.0"),
    "a field": ({}, _set("word_offsets", to=[]), "word_offsets"),
    "a long header": ({}, _set("settings", "x", to="x" * 2**20), "header passes"),
    "no encoder": ({}, _set("encoder_digest", to=None), "names no encoder"),
    "the baseline": ({"certifier": "seaas"}, None, "certifier"),
    "no noise": ({"certifier": "noise", "settings": {"sigma": 1e-30}}, None, "sigma"),
    "endless noise": ({"certifier": "smoothing", "settings": {"sigma": math.inf}}, None, "sigma"),
    "a tokeniser": ({"certifier": "edits", "settings": {"tokeniser": 9}}, None, "tokeniser"),
    "stray words": ({"tensors": OFFSETS}, None, "nothing uses"),
    "too many words": (
        {"certifier": "edits", "settings": {"tokeniser": 2}, "tensors": OFFSETS},
        _set("tensors", "words", to=torch.tensor([*b"a b c"], dtype=torch.uint8)),
        "do not match",
    ),
}


@pytest.mark.parametrize(("options", "change", "cause"), HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_head_is_refused_by_name(options, change, cause):
    content = file_of(random_head(DIMENSION, **{"hidden": [4]} | options), "digest")
    with pytest.raises(DataError, match=cause):
        examine_head(altered(content, change) if change else content)


def test_whatever_a_damaged_head_is_let_in_as_a_worker_can_load():
    content, random = file_of(random_head(2, hidden=[2]), "digest"), np.random.default_rng(0)
    accepted = 0
    for _ in range(1000):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.choice([*b'0123456789"-[],ex\xff'])
        try:
            facts, _ = examine_head(bytes(damaged))
        except DataError:
            continue
        accepted += 1
        assert load_hosted_head(bytes(damaged)).classes == facts.classes
    assert 50 < accepted < 500


@pytest.mark.parametrize("bias", [2.0**23, 2.0**52])
def test_a_head_that_rounds_its_noise_away_gets_no_false_radius(bias):
    """It says which side of 0.5 its feature is on. So near that edge, no radius is true."""

    def linear(weight, offsets):
        return Linear(torch.tensor(weight).double(), torch.tensor(offsets, dtype=torch.float64))

    layers = [linear([[1.0]], [bias]), ReLU(), linear([[1.0]], [-bias]), ReLU()]
    graph = Graph.chain([1], [*layers, linear([[0.0], [1.0]], [0.5, 0.0])])
    head = Head("mlp", "smoothing", ["low", "high"], graph, {"sigma": 0.05})
    found = load_hosted_head(file_of(head, "digest")).certify([[0.499], [0.501]], samples=2000)
    assert found.feature_radii.max() <= 0.001


@embedded_only
def test_extreme_weights_crash_no_worker_and_a_tie_gets_no_radius(service, alice, words):
    service.stack.add_encoder("words", words)
    settings = {"sigma": 0.5, "tokeniser": 2}
    sent = {"tiny": inputs(12), "words": [{"text": it} for it in ("good", "a bad film", "not")]}
    for certifier, factor in product(("margin", "crown", "noise", "edits"), (0, 1e-300, 1e37)):
        encoder = "words" if certifier == "edits" else "tiny"

        def scale(header, tensors, factor=factor):
            tensors |= {name: it * factor for name, it in tensors.items()}

        head = head_file(service, encoder, certifier=certifier, hidden=[4] * 7, settings=settings)
        host(alice, "odd", altered(head, scale))
        method = {"method": "lipschitz"} if certifier in ("margin", "crown") else {}
        done, rows = predict(service, alice, "odd", inputs=sent[encoder], max_draws=13, **method)
        assert done["counts"]["done"] == len(rows)
        assert all(0 <= row["radius"] < math.inf for row in rows)
        if factor == 0 and certifier != "noise":  # every class ties
            assert {row["radius"] for row in rows} == {0}


def test_a_backup_holds_the_heads_and_the_public_key(service, make_service, tmp_path):
    alice = service.http("alice")
    host(alice, "pets", head_file(service))
    _, [before] = predict(service, alice, "pets", inputs=inputs(1))
    back_up(service.database, tmp_path / "backup")
    restored = Database(f"sqlite:///{tmp_path / 'restored'}")
    migrate(restored)
    current_signer(restored)  # somebody asked the empty service for its keys
    restore(restored, tmp_path / "backup")
    restored.close()
    other = make_service(database_url=f"sqlite:///{tmp_path / 'restored'}")
    _, [after] = predict(other, other.http("alice"), "pets", inputs=inputs(1))
    assert (after["label"], after["radius"]) == (before["label"], before["radius"])
    assert after["certificate"].split(".")[0] != before["certificate"].split(".")[0]
    keys = other.http("alice").get("/.well-known/jwks.json").json()
    assert all(verify_certificate(row["certificate"], keys) for row in (before, after))
