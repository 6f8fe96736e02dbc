"""Through real processes: the route, the SDK, the command and its report."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import reaas
from reaas.report.radius_text import floored
from tests.client.files import encoded
from tests.client.layout import cut_off
from tests.support.receiver import Receiver
from tests.support.servers import wait_until
from tests.support.stack import running_stack
from tests.support.tiny import png_input, random_images, save_tiny_encoder

IMAGES = random_images(6)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rvcl")
    encoders = {name: save_tiny_encoder(folder / name, seed) for seed, name in enumerate("ab")}
    with running_stack(folder / "home", encoders=encoders) as stack:
        yield stack


@pytest.fixture
def client(stack, request):
    with reaas.Client(stack.url, stack.key(request.node.name[:40])) as client:
        yield client


def command(stack, *arguments):
    environment = stack.environment | {"REAAS_URL": stack.url, "REAAS_API_KEY": stack.key("cli")}
    line = [sys.executable, "-P", "-m", "reaas.cli", "verify", *map(str, arguments)]
    return subprocess.run(line, env=environment, capture_output=True, text=True)


def test_a_job_of_radii_is_summed_up_and_billed_one_query_an_image(client):
    found = client.verify(IMAGES, encoder="a", negatives=np.int64(2), verifier="crown")
    assert found.summary == {
        "acr_cl": pytest.approx(found.column("radius").mean()),
        "images": 6,
        "pairs": 12,
    }
    assert found.summary["acr_cl"] > 0
    assert [(row.kind, row.queries) for row in client.usage(by="kind")] == [("verifications", 6)]
    assert client.encoder("a").verifiers == ["lipschitz", "crown", "alpha-crown", "beta-crown"]


def test_the_feature_api_confirms_a_counterexample_to_the_client_s_own_negative(client):
    own = [IMAGES[1:3], [IMAGES[3, :5, :7, 0]]]
    job = client.submit_verify(IMAGES[4:], encoder="a", negatives=own, epsilon=0.4)
    first, second = job.results().values
    assert (first["verdicts"], second["verdicts"]) == (["broken"] * 2, ["broken"])
    assert job.states[0].queries == 2
    assert job.states[0].summary["attacked_accuracy"] == 0
    moved = np.array(second["counterexamples"][0]["pixels"])
    assert np.abs(moved - IMAGES[5] / 255).max() <= 0.4
    features = np.concatenate(
        [client.features([it], encoder="a") for it in (IMAGES[5], own[1][0], moved)]
    )
    image, negative, result = features / np.linalg.norm(features, axis=1, keepdims=True)
    assert result @ negative > result @ image


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"negatives": 2}, "at least 3 inputs"),
        ({"negatives": 101}, "at most 100 negatives"),
        ({"negatives": 0}, "negatives"),
        ({"epsilon": 8}, "epsilon"),
        ({"seconds": 601}, "at most 600 seconds"),
        ({"verifier": "local"}, "offers lipschitz, crown"),
        ({"labels": [0, 0]}, "classifier and labels together"),
        ({"labels": [0, 0], "classifier": {"weights": [[1], [2]], "biases": [0, 0]}}, "6 numbers"),
        ({"inputs": [png_input(IMAGES[0])]}, "at least 2 inputs"),
        ({"inputs": [png_input(IMAGES[0], negatives=[{"text": ""}]), {"text": ""}]}, "input 1 has"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_its_cause(stack, fields, named):
    body = {"encoder": "a", "inputs": [png_input(image) for image in IMAGES[:2]]} | fields
    with stack.http("refused") as http:
        answer = http.post("/v1/verifications", json=body)
    assert answer.status_code == 422
    assert named in answer.json()["detail"]


def test_the_webhook_carries_the_summary_and_results_stream_as_csv(stack):
    fields = {"encoder": "b", "epsilon": 0, "verifier": "lipschitz"}
    with Receiver() as receiver, reaas.Client(stack.url, stack.key("hooked")) as client:
        job = client.submit_verify(IMAGES[:2], webhook_url=receiver.url, **fields).wait()
        wait_until(receiver.events, "the webhook")
    assert receiver.events()[job.id]["data"]["summary"]["certified_accuracy"] == 1
    with stack.http("hooked") as http:
        text = http.get(f"/v1/jobs/{job.id}/results", params={"format": "csv"}).text
    rows = list(csv.DictReader(text.splitlines()))
    assert [json.loads(row["verdicts"]) for row in rows] == [["certified"]] * 2


def test_the_command_compares_encoders_and_writes_a_report(stack, tmp_path, require):
    labels = np.arange(40) % 2
    images = random_images(40) // 2 + np.uint8(100) * labels.astype(np.uint8)[:, None, None, None]
    ids = ["<b>=1", *map(str, range(1, 40))]
    np.savez(data := tmp_path / "data.npz", images=images, labels=labels, ids=ids)
    options = ["--encoder", "a", "--encoder", "b", "--negatives", 2, "--limit", 4]
    done = command(stack, data, "--out", tmp_path, "--epsilon", "40/255", "--train", data, *options)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    for figures in summary["encoders"]:
        own = [row for row in rows if row["encoder"] == figures["encoder"]]
        for figure, column in (("acr_cl", "radius"), ("acr_le", "classifier_radius")):
            assert 0 < figures[figure] == pytest.approx(np.mean([float(r[column]) for r in own]))
            assert floored(figures[figure], 4) in done.stdout
    broken = sum(figures["broken"] for figures in summary["encoders"])
    assert 0 < broken == len((tmp_path / "counterexamples.jsonl").read_text().splitlines())
    require(chromium := shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("table.compare tbody tr").count() == 2
        behind, ahead = sorted(summary["encoders"], key=lambda figures: figures["acr_cl"])
        is_proven = ahead["acr_cl"] > behind["mean_attack_radius"]
        assert page.inner_text("#best b") == (f"{ahead['encoder']}." if is_proven else "Unknown.")
        assert page.locator("polyline").count() == 4
        assert page.evaluate("[...document.images].filter(it => it.naturalWidth).length") > 8
        assert "<b>=1" in page.inner_text("main") and cut_off(page) == []


def test_images_of_mixed_forms_are_each_other_s_negatives(stack):
    mixed = [IMAGES[0], IMAGES[1, :, :, :1], IMAGES[2] / 255, encoded(IMAGES[3]), IMAGES[4, :5]]
    with reaas.Client(stack.url, stack.key("mixed")) as client:
        found, alike = (client.verify(it, encoder="a").values[0] for it in (mixed, IMAGES[:4]))
    mine, theirs = (
        dict(zip(it["negative_ids"], it["radii"], strict=True)) for it in (found, alike)
    )
    assert sorted(mine) == ["1", "2", "3", "4"]
    for negative in "23":  # the same pixels as floats, and as a file
        assert 0 < mine[negative] == pytest.approx(theirs[negative], abs=2e-6)


@pytest.mark.parametrize("encoders", ["a", "a,b"])
def test_without_the_attack_the_radii_are_the_same(stack, tmp_path, encoders):
    np.savez(data := tmp_path / "data.npz", images=IMAGES[:3])
    done = command(stack, data, "--out", tmp_path, "--encoder", encoders, "--no-attack")
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    with reaas.Client(stack.url, stack.key("unattacked")) as client:
        attacked = client.verify(IMAGES[:3], encoder="a", attack=True)
    assert (summary["acr_cl"], summary["mean_attack_radius"]) == (attacked.summary["acr_cl"], None)
    page = (tmp_path / "report.html").read_text()
    assert "Mean attacked radius" not in page
    assert ("does not show which of 2 encoders" in page) == (encoders == "a,b")


@pytest.mark.parametrize(
    ("options", "named"), [(["--epsilon", "8"], "try 2/255"), (["--negatives", "some"], "a count")]
)
def test_the_command_names_a_bad_option_in_one_line(stack, tmp_path, options, named):
    done = command(stack, "absent.npz", "--out", tmp_path, *options)
    assert done.returncode == 1
    assert named in done.stderr and done.stderr.count("\n") == 1
