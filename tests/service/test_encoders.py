"""What encoders offer, who sees them, and how their files are stored and loaded."""

import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from db import tables
from db.catalog import encoders
from db.errors import Refusal
from db.storage import encoder_files
from kinds.facts import EncoderFacts
from kinds.registry import KINDS
from models import files
from reaas.schemas import JOB_KINDS
from tasks.workplace import LoadedEncoders
from tests.service.stepped import inputs, job, refusal, submit
from tests.support.tiny import save_tiny_encoder

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
FEATURES_ONLY = {"methods": [], "default_method": "", "costs": {"features": 0.1}}


def listing(http):
    return {row["name"]: row for row in http.get("/v1/encoders").json()["data"]}


def default(http):
    return job(http, submit(http, inputs=inputs(1)))["encoder"]


@embedded_only
def test_an_encoder_offers_what_its_facts_allow(service, alice):
    facts = {"lipschitz_constant": None, "noise": (0.25, 1.0), "warnings": ["odd"]}
    service.copy_encoder("tiny", "photo", **FEATURES_ONLY, **facts)
    tiny, photo = listing(alice).values()
    everywhere = ["features", "predictions", "samples", "trainings", "views"]
    assert tiny["kinds"] == sorted([*everywhere, "f2iperturb", "verifications"])
    assert sorted(KINDS) == sorted(JOB_KINDS) == tiny["kinds"]
    assert (photo["kinds"], photo["verifiers"]) == (everywhere, [])
    assert (photo["noise"], photo["warnings"], tiny["noise"]) == ([0.25, 1.0], ["odd"], None)
    for route, more in {"f2iperturb": {"feature_radii": [1, 1]}, "verifications": {}}.items():
        response = alice.post(
            f"/v1/{route}", json={"encoder": "photo", "inputs": inputs(2), **more}
        )
        assert "it offers features, predictions, samples" in refusal(
            response, 422, "invalid_request"
        )


@embedded_only
def test_a_pretrained_text_encoder_has_no_synonyms_and_costs_by_the_word(service, alice):
    facts = EncoderFacts(dimension=384, max_words=250, **FEATURES_ONLY)
    service.change(encoders.add_encoder, "mini", "digest", b"never read", facts)
    assert "no table" in refusal(alice.get("/v1/synonyms?word=a"), 422, "invalid_request")
    drawn = alice.post("/v1/samples", json={"inputs": [{"text": "a"}], "sigma": 1, "count": 1})
    assert "does not offer samples" in refusal(drawn, 422, "invalid_request")
    submit(alice, inputs=[{"text": "words"}] * 5000)
    submit(alice, inputs=[{"text": "word " * 1000}] * 20)
    sizes = [len(claim.chunk) for claim in iter(service.claim, None)]
    assert (sizes[0], sizes[-2]) == (2496, 8)  # of 2,500 and 10 that fit, whole blocks


def test_a_private_encoder_does_not_exist_for_other_accounts(service, alice, tmp_path):
    bob = service.http("bob")
    service.stack.add_encoder("own", save_tiny_encoder(tmp_path / "own", seed=1))
    digest = listing(bob)["own"]["digest"]
    with pytest.raises(Refusal, match="no account 'alicia'"):
        service.copy_encoder("own", "own", ["alice", "alicia"])
    service.copy_encoder("own", "own", ["alice"])
    job_id = submit(alice, inputs=inputs(1), encoder=digest)
    service.work()
    assert job(alice, job_id)["status"] == "succeeded" and "own" in listing(alice)

    def answers(name):
        body = {"encoder": name, "inputs": inputs(1)}
        return [
            response.text.replace(name, "NAME")
            for response in (
                bob.get("/v1/encoders"),
                bob.get("/v1/models"),
                bob.get(f"/v1/models/{name}"),
                bob.get("/v1/synonyms", params={"word": "a", "encoder": name}),
                bob.post("/v1/features", json=body),
                bob.post("/v1/embeddings", json={"model": name, "input": "a"}),
            )
        ]

    assert answers(digest) == answers("absent") and digest not in str(answers("absent"))
    assert answers("own")[2:] == answers("absent")[2:] and '"own"' not in str(answers("absent"))
    service.copy_encoder("own", "own", ["bob"])
    assert ("own" in listing(alice), "own" in listing(bob)) == (False, True)


@embedded_only
def test_no_private_or_pretrained_encoder_takes_the_defaults_place(service, alice):
    service.copy_encoder("tiny", "own", ["alice"])
    service.copy_encoder("tiny", "photo", **FEATURES_ONLY)
    service.copy_encoder("tiny", "later")
    assert default(alice) == "tiny"
    with pytest.raises(Refusal, match="private"):
        service.change(encoders.make_default, "own")
    service.change(encoders.retire_encoder, "tiny")
    service.copy_encoder("own", "own")  # now for everyone
    assert default(alice) == "later"
    service.change(encoders.make_default, "photo")
    assert default(alice) == "photo"


def test_a_refresh_changes_facts_and_file_but_not_the_digest(service, alice, tmp_path):
    service.copy_encoder("tiny", "own", ["alice"])
    old, _ = service.change(encoders.served_encoders)
    loaded = service.workplace.encoders.get(old.digest, "cpu")
    content = save_tiny_encoder(tmp_path / "new").read_bytes()
    staged = encoder_files.stage_file(service.database, content)
    encoder_files.stage_file(service.database, b"abandoned")
    service.sweep()
    service.change(encoders.refresh_encoder, old.digest, staged, replace(old.facts, version=2))
    renewed = service.change(encoders.served_encoders)
    assert [(it.facts.version, it.accounts) for it in renewed] == [(2, []), (2, ["alice"])]
    assert service.workplace.encoders.get(old.digest, "cpu") is not loaded
    service.backdate(tables.loose_files.c.expires_at)
    service.sweep()
    assert service.change(encoders.read_encoder_file, old.digest) == content
    assert (service.count("blobs"), service.count("loose_files")) == (1, 0)


def test_a_large_file_is_written_read_and_removed_in_pieces(service, monkeypatch):
    monkeypatch.setattr("db.storage.encoder_files.PIECE_BYTES", 1 << 16)
    monkeypatch.setattr("db.operations.retention.PIECE_BYTES", 1 << 16)
    monkeypatch.setattr("db.operations.retention.BYTES_A_STEP", 1 << 20)
    content = np.random.default_rng(0).bytes(8_000_001)
    facts = EncoderFacts(dimension=1, **FEATURES_ONLY)
    tracemalloc.start()
    try:
        service.change(encoders.add_encoder, "large", "digest", content, facts)
        writing = tracemalloc.get_traced_memory()[1]
        assert service.change(encoders.read_encoder_file, "digest") == content
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert writing < 0.3 * len(content) and reading < 1.4 * len(content)
    service.change(encoders.refresh_encoder, "digest", b"small", facts)
    service.backdate(tables.loose_files.c.expires_at)
    service.sweep()
    assert service.count("blobs") == 2


@embedded_only
def test_a_worker_drops_its_least_recent_encoders_before_it_loads_another(service, monkeypatch):
    class Network:
        dimension = 1

        def __init__(self, content, device):
            loads.append((content[:1].decode(), "".join(sorted(alive))))
            alive[content[:1].decode()] = self.itself = self

    alive, loads = weakref.WeakValueDictionary(), []
    monkeypatch.setattr(files, "load_encoder", Network)
    facts = EncoderFacts(dimension=1, **FEATURES_ONLY)
    for name, size in {"a": 40, "b": 40, "c": 40, "z": 500}.items():
        service.change(encoders.add_encoder, name, name, name.encode() * size, facts)
    loaded = LoadedEncoders(service.database, 100)
    for name in "abacazzb":
        loaded.get(name, "cpu")
    assert loads == [("a", ""), ("b", "a"), ("c", "a"), ("z", ""), ("b", "")]
