"""A training gives what `reaas certify` gives, for every threat, and hosts its head."""

import hashlib
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import reaas
from models.files import save_encoder
from reaas.certification.methods.noise.fitting import NoisyTask
from reaas.certification.plain import PlainHead
from reaas.errors import ReaasError, RequirementMissed
from tests.service.stepped import inputs, job, quota, refusal, results, submit
from tests.text.encoders import random_encoder
from tests.trainings.data import photos, reviews_csv, stored, zip_of

pytestmark = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
FILES = {
    "signs.zip": zip_of(photos(40) | {"red/torn.png": b"torn"}),
    "reviews.csv": reviews_csv(30),
}


def counted(function, calls):
    def counting(*arguments):
        calls.append(function)
        return function(*arguments)

    return counting


@pytest.fixture
def service(make_service, tmp_path):
    service = make_service()
    save_encoder(random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    return service


@pytest.fixture
def serving_client(service):
    with service.serving(), reaas.Client(service.stack.url, service.stack.key("bob")) as client:
        yield client


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("signs.zip", {"radius": "1/255"}),
        ("signs.zip", {"threat": "sticker", "radius": "14%", "certifier": "double-masks"}),
        ("signs.zip", {"threat": "poison", "radius": 1}),
        ("reviews.csv", {"threat": "synonyms"}),
        ("reviews.csv", {"certifier": "edits", "guard": "glad", "radius": 1}),
    ],
    ids=["l2", "sticker", "poison", "synonyms", "edits"],
)
def test_it_ends_as_the_command_does(service, alice, tmp_path, name, asked):
    upload = stored(alice, FILES[name], name=name)["id"]
    training = submit(alice, "trainings", upload=upload, classifier="mine", limit=5, **asked)
    service.work()
    ended = job(alice, training)
    assert (ended["status"], ended["error"]) == ("succeeded", None)
    with service.serving(), reaas.Client(service.stack.url, service.stack.key("bob")) as client:
        out, source = tmp_path / "home", tmp_path / name
        expected = reaas.certify(
            out=out, client=client, data=source, limit=5, publish="mine", **asked
        )
    summary = ended["summary"]
    assert summary.keys() == expected.keys()
    for figure in (
        "accuracy",
        "certified_accuracy",
        "classes",
        "data",
        "queries_spent",
        "hosted_as",
    ):
        assert summary[figure] == json.loads(json.dumps(expected[figure])), figure
    assert summary["acr"] == pytest.approx(expected["acr"], rel=1e-3)
    assert ended["queries"] == summary["queries_spent"]["total"] == quota(alice)["used"]
    assert alice.get(f"/v1/jobs/{training}/files/summary.json").json() == summary
    head = alice.get("/v1/classifiers/mine/head").content
    assert hashlib.sha256(head).hexdigest() == summary["classifier_digest"]
    rows = results(alice, training)
    assert np.mean([row["label"] == row.get("prediction") for row in rows]) == summary["accuracy"]


def test_noise_is_drawn_once_and_its_head_answers(service, alice, monkeypatch):
    fits = []
    for owner, name in ((NoisyTask, "__init__"), (PlainHead, "fit")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name), fits))
    asked = {"certifier": "noise", "radius": 0.05, "encoder": "tiny", "classifier": "mine"}
    asked["upload"] = stored(alice, zip_of(photos(24)))["id"]
    asked["test_upload"] = stored(alice, zip_of(photos(4, seed=1)))["id"]
    training = submit(alice, "trainings", **asked)
    for upload in (asked["upload"], asked["test_upload"]):
        alice.delete(f"/v1/uploads/{upload}")
    service.sweep()
    service.work()
    ended = job(alice, training)
    assert ended["summary"]["certified_accuracy"]["0.05"] == 1
    assert len(fits) == 3 < service.count("jobs")  # the pilot, the head and the plain head
    assert ended["queries"] == ended["summary"]["queries_spent"]["total"]
    prediction = submit(alice, "predictions", classifier="mine", inputs=inputs(1))
    service.work()
    assert results(alice, prediction)[0]["certificate"]
    for form in ("csv", "jsonl"):
        lines = alice.get(f"/v1/jobs/{training}/results?format={form}").text.splitlines()
        assert len(lines) == 4 + (form == "csv")
    arrays = np.load(io.BytesIO(alice.get(f"/v1/jobs/{training}/results?format=npz").content))
    assert arrays["label"].tolist() == arrays["prediction"].tolist() == ["blue"] * 2 + ["red"] * 2


def test_a_report_stays_text_and_is_its_owners_alone(service, alice):
    upload = stored(alice, FILES["reviews.csv"], name="<i>.csv")["id"]
    training = submit(
        alice, "trainings", upload=upload, classifier="mine", threat="poison", radius=1
    )
    assert "writes it when" in refusal(alice.get(f"/v1/jobs/{training}/report"), 404, "not_found")
    service.work()
    report = alice.get(f"/v1/jobs/{training}/report")
    assert report.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    assert report.headers["X-Content-Type-Options"] == "nosniff"
    assert "&lt;script&gt;film" in report.text and "&lt;i&gt;.csv" in report.text
    assert "<script" not in report.text and "<b>sad" not in report.text
    for path in (
        f"jobs/{training}/report",
        f"jobs/{training}/files/results.csv",
        "classifiers/mine/head",
    ):
        assert alice.get(f"/v1/{path}").is_success
        refusal(service.http("bob").get(f"/v1/{path}"), 404, "not_found")


def test_the_client_saves_a_run_and_tells_of_a_miss(serving_client, tmp_path):
    client, asked = serving_client, {"threat": "poison", "radius": 1}
    data, out = tmp_path / "signs.zip", tmp_path / "out"
    bill = client.train("mine", data, dry_run=True, **asked)
    with pytest.raises(RequirementMissed, match="accuracy is") as missed:
        client.train("mine", data, data, out=out, require={"accuracy": 1.0}, **asked)
    assert missed.value.summary["hosted_as"] is None and client.classifiers() == []
    assert (out / "report.html").exists() and not (out / "head.safetensors").exists()
    with pytest.raises(ReaasError, match="--overwrite"):
        client.train("mine", data, out=out, **asked)
    summary = client.train("mine", data, out=out, overwrite=True, require="accuracy=0.5", **asked)
    assert summary["queries_spent"]["total"] <= bill["queries"] == 41
    assert summary["data"]["train"] == "signs.zip"
    again = reaas.certify(test=data, out=tmp_path / "again", client=client, head_from=out)
    assert again["classifier_digest"] == client.classifier("mine").digest


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from api.app import create_app
from reaas.cli import app
from tasks.config import Config

http, key = create_app(Config(**{settings})).test_client(), {{"Authorization": "Bearer {key}"}}
for body in {bodies}:
    answer = http.post("/v1/trainings", json=body | {{"dry_run": True}}, headers=key)
    assert answer.status_code == 202, answer.text
asked = ["train", "reviews.csv", "--classifier", "mine", "--threat", "poison", "--radius", "1"]
for more in (["--dry-run"], ["--out", "out"]):
    app(asked + more, standalone_mode=False)
"""


def test_neither_the_api_nor_the_command_needs_torch(service, alice, tmp_path):
    signs, reviews = (stored(alice, content)["id"] for content in FILES.values())
    aims = [{"radius": 0.1}, {"certifier": "noise"}, {"threat": "sticker"}]
    bodies = [{"upload": signs, "classifier": "mine"} | aim for aim in aims]
    aims = [{"threat": "synonyms"}, {"certifier": "edits"}]
    bodies += [{"upload": reviews, "classifier": "mine"} | aim for aim in aims]
    settings, key = service.stack.settings, service.stack.key("alice")
    urls = settings.model_dump(include={"database_url", "broker_url"})
    script = WITHOUT_TORCH.format(settings=urls, key=key, bodies=bodies)
    environment = os.environ | {"REAAS_URL": service.stack.url, "REAAS_API_KEY": key}
    with service.serving():
        command = [sys.executable, "-c", script]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "24 to train, 6 to test" in ran.stdout and "Hosted as mine" in ran.stderr
    assert (tmp_path / "out" / "head.safetensors").exists()


def test_an_interrupted_call_picks_its_job_up(service, serving_client, tmp_path, monkeypatch):
    asked = {"threat": "poison", "radius": 1, "out": tmp_path / "out"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(reaas.Job, "wait", lambda *_, **__: 1 / 0)
        serving_client.train("mine", tmp_path / "reviews.csv", **asked)
    serving_client.train("mine", tmp_path / "reviews.csv", **asked)
    assert [row.queries for row in serving_client.usage(by="kind")] == [30]
