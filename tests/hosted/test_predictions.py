"""What a prediction says, what it costs, and what is signed."""

import csv
import hashlib
import io
import json
from base64 import b64decode, b64encode, urlsafe_b64encode
from dataclasses import replace

import httpx
import pytest
import torch
from joserfc import jws
from joserfc.errors import BadSignatureError
from joserfc.jwk import KeySet
from PIL import ExifTags, Image

from db.catalog import signing
from db.catalog.classifiers import read_noise_secret
from db.customers import accounts
from db.operations.backup import back_up
from db.queue import leases
from models.runners import run_chunk
from reaas.bounds import Graph, Linear
from tests.client.files import encoded
from tests.hosted.conftest import embedded_only
from tests.hosted.heads import CLASSES, file_of, head_file, host, predict, random_head, served
from tests.operations.history import HOOK
from tests.service.stepped import arrays, inputs, job, quota, refusal, results, submit
from tests.support.tiny import DIMENSION

pytestmark = pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
NOISE = {"certifier": "noise", "settings": {"sigma": 0.05, "radius": 0.02}}
EDITS = {"certifier": "edits", "settings": {"tokeniser": 2}}


def published_keys(service):
    with httpx.Client(transport=httpx.WSGITransport(service.app), base_url="http://x") as stranger:
        return stranger.get("/.well-known/jwks.json").json()


def claims_of(token, keys):
    """By joserfc, which the product does not use."""
    found = jws.deserialize_compact(token, KeySet.import_key_set(keys), algorithms=["EdDSA"])
    return json.loads(found.payload)


def test_each_stated_label_is_signed_with_its_own_input_and_costs_nothing(service, alice):
    host(alice, "pets", head_file(service))
    labels = ["7", "=café 🐈", "a\\b'\""]
    done, rows = predict(service, alice, "pets", inputs=inputs(3), stated_labels=labels)
    keys = published_keys(service)
    assert [claims_of(row["certificate"], keys)["stated_label"] for row in rows] == labels
    _, unstated = predict(service, alice, "pets", inputs=inputs(3))
    assert [row["label"] for row in rows] == [row["label"] for row in unstated]
    assert 2 * done["queries"] == quota(alice)["used"]


def test_another_library_verifies_a_certificate_from_the_published_keys_alone(service, alice):
    content, [image] = head_file(service), inputs(1)
    host(alice, "pets", content)
    sent = [{"image": "AAAA"}, image | {"id": "photo"}]
    done, [bad, row] = predict(service, alice, "pets", inputs=sent, reference="case 7")
    assert "certificate" not in bad and (done["queries"], quota(alice)["used"]) == (2, 2)
    keys = published_keys(service)
    claims = claims_of(row["certificate"], keys)
    assert abs(claims.pop("iat") - served(service).created_at.timestamp()) < 300
    assert claims == {
        **{name: row[name] for name in ("label", "radius", "method", "failure_probability")},
        **{"kind": "predictions", "job": done["id"], "index": 1, "count": 2, "input_id": "photo"},
        **{"encoder": "tiny", "encoder_digest": served(service).digest, "reference": "case 7"},
        **{"certifier": "margin", "threat": "l2", "draws": 0},
        **{"guess": row["label"], "confidence": None, "declined": None},
        **{"version": 1, "width": 8, "height": 8, "channels": 3, "precision": "float32"},
        "input_sha256": hashlib.sha256(b64decode(image["image"])).hexdigest(),
        "classifier": "pets",
        "classifier_digest": hashlib.sha256(content).hexdigest(),
    }
    assert row["label"] in CLASSES and row["radius"] > 0
    [key] = KeySet.import_key_set(keys).keys
    assert key.thumbprint() == key.kid and not key.is_private
    header, _, signature = row["certificate"].split(".")
    forged = urlsafe_b64encode(json.dumps(claims | {"radius": 9}).encode()).decode().rstrip("=")
    with pytest.raises(BadSignatureError):
        claims_of(f"{header}.{forged}.{signature}", keys)

    saved = arrays(alice, done["id"])
    assert saved["certificate"].tolist() == ["", row["certificate"]] and "offsets" not in saved
    table = alice.get(f"/v1/jobs/{done['id']}/results?format=csv").text
    assert float([*csv.DictReader(io.StringIO(table))][1]["radius"]) == row["radius"]


def test_rotating_keeps_old_certificates_valid_and_erases_the_old_private_key(
    service, alice, capsys
):
    host(alice, "pets", head_file(service))
    _, [old] = predict(service, alice, "pets", inputs=inputs(1))
    [(secret,)] = service.rows("SELECT private_key FROM signing_keys")
    shown = repr(signing.current_signer(service.database)) + str(published_keys(service))
    new_id = service.change(signing.rotate_key)
    _, [new] = predict(service, alice, "pets", inputs=inputs(1))
    keys = published_keys(service)
    assert [claims_of(it["certificate"], keys)["label"] for it in (old, new)] == [old["label"]] * 2
    assert jws.extract_compact(new["certificate"].encode()).headers()["kid"] == new_id
    assert keys["keys"][0]["kid"] == new_id != keys["keys"][1]["kid"]
    assert service.rows("SELECT id FROM signing_keys WHERE private_key IS NOT NULL") == [(new_id,)]
    shown += "".join(capsys.readouterr())
    spellings = secret.hex(), urlsafe_b64encode(secret).decode()[:40], repr(secret)[2:-1]
    assert not [it for it in spellings if it in shown]


@embedded_only
def test_f2iperturb_signs_only_when_asked(service, alice, words):
    service.stack.add_encoder("words", words)
    text = {"inputs": [{"text": "a naïve film"}], "feature_radii": [0.25], "sign": True}
    images = {"inputs": inputs(2), "feature_radii": [None, 0.5]}
    bodies = text, images, images | {"sign": True}
    of_text, plain, signed = (submit(alice, "f2iperturb", **body) for body in bodies)
    service.work()
    assert "certificate" not in {*results(alice, plain)[1], *arrays(alice, plain)}
    skipped, row = results(alice, signed)
    claims = claims_of(row["certificate"], published_keys(service))
    assert (claims["feature_radius"], claims["radius"]) == (0.5, row["radius"])
    assert (claims["kind"], claims["label"], claims["threat"]) == ("f2iperturb", None, "l2")
    assert [claims[name] for name in ("version", "width", "height", "channels")] == [1, 8, 8, 3]
    assert claims["precision"] == "float32"
    assert "certificate" not in skipped and arrays(alice, signed)["certificate"][1]
    claims = claims_of(results(alice, of_text)[0]["certificate"], published_keys(service))
    assert claims["input_sha256"] == hashlib.sha256("a naïve film".encode()).hexdigest()
    assert (claims["threat"], claims["tokeniser"]) == ("synonyms", 2) and "width" not in claims


@embedded_only
def test_a_certificate_says_what_its_radius_is_measured_in(service, alice, words):
    service.stack.add_encoder("words", words)
    host(alice, "noisy", head_file(service, **NOISE))
    host(alice, "topics", head_file(service, "words", **EDITS))
    on_its_side = Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    file = encoded(Image.new("L", (9, 5), 90), exif=on_its_side)
    images = [{"image": b64encode(file).decode()}]

    def signed(classifier, **body):
        _, [row] = predict(service, alice, classifier, **body)
        return claims_of(row["certificate"], published_keys(service))

    claims = signed("noisy", inputs=images, radius=0.01)
    assert (claims["width"], claims["height"], claims["channels"]) == (5, 9, 1)
    assert (claims["sigma"], claims["requested_radius"]) == (0.05, 0.01)
    assert signed("noisy", inputs=images)["requested_radius"] == 0.02
    claims = signed("topics", inputs=[{"text": "a good film"}])
    assert claims["tokeniser"] == 2 and not {"sigma", "width", "requested_radius"} & {*claims}


def test_noise_reserves_the_most_and_bills_the_draws_made_once(service, alice):
    host(alice, "noisy", head_file(service, **NOISE))
    body = {"classifier": "noisy", "inputs": [*inputs(3), {"image": "AAAA"}], "max_draws": 200}
    service.change(accounts.set_quotas, "alice", queries=799)
    refusal(alice.post("/v1/predictions", json=body), 403, "quota_exceeded")
    service.change(accounts.set_quotas, "alice", queries=800)
    job_id = submit(alice, "predictions", **body)
    assert quota(alice)["reserved"] == 800
    lost = service.claim()
    service.change(leases.give_back, lost.chunk, leases.LOST)
    service.work()
    service.run(lost)  # it draws again, and too late
    *rows, bad = results(alice, job_id)
    draws = [row["draws"] for row in rows]
    assert "error" in bad and all(0 < it <= 200 for it in draws) and sum(draws) < 600
    assert job(alice, job_id)["queries"] == quota(alice)["used"] == sum(draws)
    assert quota(alice)["reserved"] == 0
    assert {(row["failure_probability"], row["method"]) for row in rows} == {(0.001, "noise")}
    assert max(row["radius"] for row in rows) > 0.02


@embedded_only
def test_a_cancelled_job_keeps_and_bills_what_was_signed_and_sends_its_webhook(make_service):
    service = make_service(chunk_seconds=1e-9)
    http = service.http("alice")
    host(http, "pets", head_file(service))
    job_id = submit(http, "predictions", classifier="pets", inputs=inputs(3), webhook_url=HOOK)
    service.run(service.claim())
    running = service.claim()
    http.post(f"/v1/jobs/{job_id}/cancel")
    http.delete("/v1/classifiers/pets")
    service.run(running)
    [row] = results(http, job_id)
    assert claims_of(row["certificate"], published_keys(service))["count"] == 3
    assert (quota(http)["used"], quota(http)["reserved"]) == (2, 0)
    assert [it["type"] for it in http.get("/v1/webhooks/deliveries").json()["data"]] == [
        "job.cancelled"
    ]


def test_a_job_pays_for_each_distinct_word_once_however_it_is_cut(make_service, words):
    service = make_service(chunk_seconds=1e-9, max_words=50)
    service.stack.add_encoder("words", words)
    http = service.http("alice")
    host(http, "topics", head_file(service, "words", **EDITS))
    texts = ["a good good film", "A bad film", "", "x" * 101, "good", "a," * 51]
    sent = [{"text": text} for text in texts]
    job_id = submit(http, "predictions", classifier="topics", inputs=sent)
    service.work()
    assert service.count("results") == len(texts)
    rows = results(http, job_id)
    assert [row.get("queries") for row in rows] == [3, 1, 0, 0, 0, None]
    assert (rows[2]["label"], rows[2]["radius"]) == (None, 0) and "50 words" in rows[5]["error"]
    assert (quota(http)["used"], quota(http)["reserved"], service.count("charges")) == (4, 0, 0)


@embedded_only
def test_an_abstention_is_signed_as_one_and_costs_one_query(service, alice):
    tie = Linear(torch.zeros(3, 2).double(), torch.zeros(3).double())
    head = random_head(DIMENSION, "smoothing", [2], settings={"sigma": 1.0})
    head = replace(
        head, graph=Graph.chain([DIMENSION], [*(n.layer for n in head.graph.nodes[:2]), tie])
    )
    host(alice, "unsure", file_of(head, served(service).digest))
    done, [row] = predict(service, alice, "unsure", inputs=inputs(1))
    claims = claims_of(row["certificate"], published_keys(service))
    assert (row["label"], claims["label"], claims["radius"], done["queries"]) == (None, None, 0, 1)


@embedded_only
def test_a_request_that_cannot_be_answered_names_its_field_and_costs_nothing(make_service, words):
    service = make_service(max_input_seconds=0.5)
    service.stack.add_encoder("words", words)
    http = service.http("alice")
    host(http, "pets", head_file(service))
    host(http, "noisy", head_file(service, **NOISE))
    host(http, "topics", head_file(service, "words", **EDITS))
    host(http, "slow", head_file(service, certifier="crown", hidden=[1000, 1000]))
    text = {"inputs": [{"text": "good"}]}
    for name, more, cause in (
        ("pets", text, "classifier: 'pets' takes image"),
        ("pets", {"encoder": "words"}, "encoder: 'pets' was trained on tiny"),
        ("pets", {"method": "noise"}, "method: "),
        ("noisy", {"method": "crown"}, "method: "),
        ("noisy", {"max_draws": 5}, "max_draws: it must be at least 13"),
        ("noisy", {"max_draws": 10_000}, "max_draws: an input would take"),
        ("slow", {}, "classifier: an input would take"),
        ("topics", text | {"radius": 1.5}, "radius: it counts edits"),
    ):
        body = {"classifier": name, "inputs": inputs(1)} | more
        assert cause in refusal(http.post("/v1/predictions", json=body), 422, "invalid_request")
    for name in ("pets", "noisy"):
        done, rows = predict(service, http, name, inputs=[{"image": "AAAA"}, {"image": "!"}])
        assert done["status"] == "failed" and rows[0]["error"] != rows[1]["error"]
    assert quota(http)["used"] == 0


def test_only_a_predictions_runner_is_told_the_secret_and_nothing_shows_it(
    service, alice, monkeypatch, capsys, tmp_path
):
    def run_and_note(kind, encoder, request):
        requests[kind] = request
        return run_chunk(kind, encoder, request)

    requests, secret = {}, service.change(read_noise_secret)
    monkeypatch.setattr("tasks.answers.run_chunk", run_and_note)
    host(alice, "pets", head_file(service))
    submit(alice, inputs=inputs(1))
    answer = predict(service, alice, "pets", inputs=inputs(1))
    assert (requests["predictions"].secret, requests["features"].secret) == (secret, b"")
    back_up(service.database, tmp_path / "backup")
    shown = repr([requests, answer, service.rows("SELECT * FROM jobs"), capsys.readouterr()])
    spellings = secret.hex(), urlsafe_b64encode(secret).decode()[:40], repr(secret)[2:-1]
    assert not [spelling for spelling in spellings if spelling in shown]
    assert secret not in (tmp_path / "backup").read_bytes()
