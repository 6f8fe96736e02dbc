import csv
import json

import numpy as np
import pytest
from PIL import Image

from reaas.certification.methods.seaas.method import Seaas
from reaas.certification.options import CertifyOptions
from reaas.certification.pipeline import run
from reaas.certification.plan import make_plan
from reaas.certification.request import open_request
from reaas.errors import ReaasError
from reaas.sdk.jobs import Job
from tests.client.conftest import queries
from tests.client.digits import digits

TRAIN, TEST = digits(slice(40)), digits(slice(3))
OPTIONS = {"encoder": "flat", "samples": 60}


def prepare(client, train, test, **options):
    return open_request(client, train, test, CertifyOptions.of(**options), [Seaas])


def test_the_command_spends_nothing_unasked_and_then_exactly_its_bill(command, client, tmp_path):
    np.savez(tmp_path / "train.npz", images=TRAIN[0], labels=TRAIN[1])
    for label, side in ((0, 8), (1, 12)):
        (folder := tmp_path / "test" / str(label)).mkdir(parents=True)
        Image.fromarray(digits([label], side, side)[0][0, ..., 0]).save(folder / "a.png")
    (folder / "broken.png").write_bytes(b"not an image")
    flags = ["seaas", "--train", "train.npz", "--test", "test", "--out", "out", "--samples", "60"]
    flags += ["--encoder", "flat", "--sigma", "0.05", "--no-training-noise"]
    refused = command(*flags, check=False)
    assert "at most 360 (" in refused.stdout
    assert "40 training inputs x 1 + 2 test inputs x 160" in refused.stdout
    assert "add --yes to spend 360 queries" in refused.stderr
    assert (refused.returncode, queries(client)) == (1, 0)

    assert "broken.png" in command(*flags, "--yes").stderr
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert queries(client) == summary["queries_spent"]["total"] == 360
    assert (summary["accuracy"], summary["failed"]) == (2 / 3, 1)
    with (tmp_path / "out" / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["width"] for row in rows] == ["8", "12", ""]
    assert summary["acr"] == pytest.approx(sum(float(row["radius"] or 0) for row in rows) / 3)
    assert summary["acr"] > 0.02


def test_an_interrupted_run_pays_for_nothing_twice(client, tmp_path, monkeypatch):
    prepared = prepare(client, TRAIN, TEST, **OPTIONS, sigma=0.1, training_noise=False)
    results, calls = Job.results, []

    def interrupted(job):
        calls.append(results(job))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(Job, "results", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(client, prepared, tmp_path)
    assert queries(client) == 40 + 3 * 100
    assert run(client, prepared, tmp_path)["accuracy"] == 1
    assert queries(client) == make_plan(prepared, client.account()).queries == 40 + 3 * 160
    files = ["report.html", "results.csv", "summary.json"]
    assert sorted(path.name for path in tmp_path.iterdir()) == files
    assert "160 to certify each image" in (tmp_path / "report.html").read_text()


def test_the_papers_setting_is_billed_at_25_and_100_100_queries_an_input(client):
    prepared = prepare(client, TRAIN, TEST)
    assert make_plan(prepared, client.account()).queries == 40 * 25 + 3 * 100_100
    assert queries(client) == 0


@pytest.mark.parametrize(
    ("data", "options", "sigma", "message"),
    [
        (TRAIN, OPTIONS, float("nan"), "--sigma must be above 0"),
        (TRAIN, {"samples": 5}, 0.1, "can never certify"),
        (TRAIN, {"encoder": "auto"}, 0.1, "name one encoder"),
        ((["good film", "bad film"], [1, 0]), {}, 0.1, "takes images, not texts"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_any_query(client, data, options, sigma, message):
    with pytest.raises(ReaasError, match=message):
        prepare(client, data, data, **options, sigma=sigma)
