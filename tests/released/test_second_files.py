"""Today's client and commands, on the folders, heads and adapter that ef1a60e wrote."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import reaas
from tests.released.compare import assert_unchanged, certificates, only, summary
from tests.released.release import SECOND
from tests.released.test_second_home import DRAW_SLACK, distance, draws
from tests.support.stack import invoke_command

STORED = SECOND.stored
KEYS = STORED / "provider.json"
IMAGES = STORED / "test/images"
INPUTS = {
    "margin": IMAGES,
    "crown": IMAGES,
    "smoothing": IMAGES,
    "noise": IMAGES,
    "edits": STORED / "test/topics.csv",
    "synonyms": STORED / "test/reviews.csv",
}
SIGNED = INPUTS | {"retired-key": IMAGES, "several-jobs": IMAGES}
FIGURES = ("count", "accuracy", "failed", "threat", "certifier", "head", "encoder_digest")


@pytest.fixture
def client(second_service):
    with reaas.Client(second_service.stack.url, SECOND.home["keys"]["alice"]) as client:
        yield client


def command(*arguments):
    line = [sys.executable, "-P", "-m", "reaas.cli", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def assert_same_answers(certifier, now, then):
    """By noise the votes are random, so a radius is only near what it was."""
    if certifier == "noise":
        for new, old in zip(now, then, strict=True):
            assert 0.5 < new.pop("radius") / old.pop("radius") < 2
    assert_unchanged(now, then)


def assert_answers_as_signed(certifier, answers):
    with (STORED / "signed" / certifier / "results.csv").open(encoding="utf-8") as file:
        then = [
            only(row, "id", "label", "threat") | {"radius": float(row["radius"])}
            for row in csv.DictReader(file)
        ]
    now = [{name: getattr(answer, name) for name in then[0]} for answer in answers]
    assert_same_answers(certifier, now, then)


@pytest.mark.parametrize("certifier", INPUTS)
def test_certify_from_a_stored_folder(certifier, client, tmp_path):
    folder = STORED / "certify" / certifier
    now = reaas.certify(None, INPUTS[certifier], tmp_path, client=client, head_from=folder)
    assert_unchanged(now, only(summary(folder), *FIGURES))
    assert_same_answers(certifier, certificates(tmp_path), certificates(folder))
    if certifier == "edits":  # words.npz holds every word of these texts
        assert now["queries_spent"]["total"] == 0


@pytest.mark.parametrize("certifier", INPUTS)
def test_a_hosted_head_still_answers(certifier, client):
    answers = client.predict(certifier, INPUTS[certifier])
    assert_answers_as_signed(certifier, answers)


@pytest.mark.parametrize("certifier", INPUTS)
def test_a_stored_head_can_be_hosted_anew(certifier, second_service):
    with reaas.Client(second_service.stack.url, SECOND.home["keys"]["carol"]) as client:
        client.add_classifier(certifier, STORED / "certify" / certifier)
        assert_answers_as_signed(certifier, client.predict(certifier, INPUTS[certifier]))


@pytest.mark.parametrize("name", SIGNED)
def test_a_signed_folder_still_checks(name):
    done = command("check", STORED / "signed" / name, "--keys", KEYS, "--inputs", SIGNED[name])
    assert done.returncode == 0, done.stderr


def test_a_signed_folder_that_has_lost_a_job_does_not_check(tmp_path):
    folder = shutil.copytree(STORED / "signed/several-jobs", tmp_path / "signed")
    keys = json.loads(KEYS.read_bytes())
    lines = (folder / "certificates.jsonl").read_text().splitlines(keepends=True)
    jobs = [
        reaas.verify_certificate(json.loads(line)["certificate"], keys)["job"] for line in lines
    ]
    kept = jobs.count(jobs[0])
    assert 0 < kept < len(jobs)
    (folder / "certificates.jsonl").write_text("".join(lines[:kept]))
    rows = (folder / "results.csv").read_text().splitlines(keepends=True)
    (folder / "results.csv").write_text("".join(rows[: kept + 1]))
    done = command("check", folder, "--keys", KEYS)
    assert done.returncode == 1 and "does not pass" in done.stderr


def test_stored_folders_can_be_compared(tmp_path):
    folders = [STORED / "certify" / certifier for certifier in INPUTS]
    folders += [STORED / "signed" / name for name in SIGNED]
    done = command("compare", *folders, "--out", tmp_path / "all.html")
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "all.html").read_text()
    assert all(certifier in page for certifier in INPUTS)


def test_a_stored_adapter_fits_its_model(second_service, client, tmp_path):
    adapter = tmp_path / "adapter"
    adapter.write_bytes(SECOND.unzipped("adapter.safetensors"))
    flags = ["--adapter", adapter]
    invoke_command(
        second_service.stack.environment, "encoders", "add", "again", STORED / "model", *flags
    )
    now = client.samples(IMAGES, 1e-6, 2, encoder="again").samples
    then = draws(SECOND.home["saved"]["results"]["adapted draws"])
    assert distance(np.array(now), then) < DRAW_SLACK
