import json
import re
import subprocess
import sys

import numpy as np
import pytest

import reaas
from reaas.data import open_dataset
from tests.client.conftest import queries
from tests.client.digits import digits
from tests.client.files import encoded, read_results, write_folder, write_npz

IMAGES, LABELS = digits(slice(30))


def imported(stderr):
    return set(re.findall(r"^import time:.*\| +(\w+)", stderr, re.M))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "reaas.cli", "certify", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--dry-run" in done.stdout and "typer" in imported(done.stderr)
    assert not imported(done.stderr) & {"torch", "numpy", "httpx"}


def test_features_needs_no_torch_and_names_the_image_that_it_could_not_read(command, tmp_path):
    write_folder(tmp_path / "set", {"é.png": encoded(IMAGES[0]), "broken.jpg": b"junk"})
    done = command("features", "set", "--out", "f.npz", python_flags=["-X", "importtime"])
    saved = np.load(tmp_path / "f.npz")
    assert saved["ids"].tolist() == ["broken.jpg", "é.png"]
    assert np.isnan(saved["features"]).any(axis=1).tolist() == [True, False]
    assert "input 'broken.jpg': the image does not decode" in done.stderr
    assert "httpx" in imported(done.stderr)
    assert not imported(done.stderr) & {"torch", "scipy", "jinja2", "safetensors", "models", "db"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.npz", "set"]


def test_a_job_left_running_is_listed_downloaded_and_billed(command, client, tmp_path):
    write_npz(tmp_path / "set.npz", images=IMAGES, ids=[f"={n}" for n in range(30)])
    job = command("features", "set.npz", "--no-wait", "--encoder", "deep").stdout.strip()
    command("jobs", "download", job, "--out", "f.csv")
    assert (tmp_path / "f.csv").read_text().splitlines()[30].startswith("'=29,8,8,")
    assert re.search(rf"{job} +features +succeeded +30/30", command("jobs", "list").stdout)
    assert json.loads(command("jobs", "show", job).stdout)["queries"] == 30
    assert re.search(r"deep +30 ", command("usage", "--by", "encoder").stdout)
    assert re.search(r"flat \* +3x32x32 +16", command("encoders").stdout)


def test_a_cancelled_job_is_submitted_afresh_when_the_command_is_run_again(
    service, command, client, tmp_path
):
    dataset, encoder = open_dataset(IMAGES), client.encoder("flat")
    service.stack.stop("quick")
    try:
        with pytest.raises(KeyboardInterrupt), client.session(tmp_path / "f") as session:
            job = session.submit("features", dataset, encoder)
            raise KeyboardInterrupt
        with pytest.raises(TimeoutError):
            job.wait(timeout=0)
        assert command("jobs", "cancel", job.id).stdout == f"{job.id} cancelled\n"
    finally:
        service.stack.start("quick")
    assert job.results().errors[0] == "the job was cancelled"
    assert np.isfinite(client.features(IMAGES, resume=tmp_path / "f")).all()
    assert queries(client) == 30


def test_a_dry_run_spends_nothing_and_a_short_quota_stops_the_real_one(
    service, command, client, tmp_path
):
    data = write_npz(tmp_path / "set.npz", images=IMAGES, labels=LABELS)
    service.stack.command("accounts", "set", client.account().name, "--queries", 80)
    plan = command("certify", "--train", data, "--test", data, "--limit", 5, "--dry-run").stdout
    assert "at most 40 (30 training + 10 test)" in plan and "80 left" in plan
    assert f"{35 * 64:,} bytes" in plan
    with pytest.raises(reaas.ReaasError, match=r"up to 90 queries, and this month.s quota has 80"):
        reaas.certify(data, data, tmp_path / "out", client=client)
    assert not [*client.jobs()]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("features gone\x1b.npz --out f.npz", "gone\\x1b.npz: No such file or directory"),
        ("certify --test a --out b --radii 1/0", "--radii takes numbers"),
        ("jobs show job_nope", "job"),
    ],
)
def test_a_failure_is_one_line_and_a_non_zero_exit(command, arguments, cause):
    done = command(*arguments.split(), check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("certifier", ["crown", "smoothing"])
def test_the_papers_own_path_runs_through_the_service(
    service, client, shared, shared_data, tmp_path, certifier
):
    if "paper" not in [encoder.name for encoder in client.encoders()]:
        service.stack.add_encoder("paper", shared / "encoders" / "table13-lipschitz.onnx")
    cifar = open_dataset(shared_data("cifar10-test"))
    options = {"encoder": "paper", "head": "mlp", "certifier": certifier, "method": "crown"}
    options |= {"tradeoff": 0.05, "samples": 1000} if certifier == "smoothing" else {}
    train, test = cifar.select(range(1000, 1500)), cifar.select(range(2))
    summary = reaas.certify(train, test, tmp_path, client=client, **options)
    assert (summary["method"], summary["certifier"], summary["failed"]) == ("crown", certifier, 0)
    assert max(float(row["radius"]) for row in read_results(tmp_path)) > 0.001
