"""`--require`, and the digests by which a run says what it is about."""

import hashlib
import json

import numpy as np
import pytest

import reaas
from reaas.certification.requirements import Requirement, parse_requirements
from reaas.errors import OptionError
from tests.answers.conftest import spent
from tests.client.files import write_npz
from tests.evidence.conftest import TEST, TRAIN


def test_a_requirement_is_read_in_each_spelling():
    assert parse_requirements(["certified: a:b=c = 57%"]) == [
        Requirement("certified", "a:b=c", 0.57)
    ]
    assert parse_requirements({"accuracy": 0.9}) == parse_requirements("accuracy=0.9")


@pytest.mark.parametrize(
    ("required", "labelled", "problem"),
    [
        ("acuracy=0.9", True, "FIGURE is one of"),
        ("balanced_accuracy:1=0.9", True, "FIGURE is one of"),
        ("accuracy:=0.9", True, "FIGURE is one of"),
        ("accuracy", True, "FIGURE=LEAST"),
        ("accuracy=90", True, "a share"),
        ("accuracy=nan", True, "a share"),
        ("certified:ten=0.5", True, "names the class 'ten'"),
        ("accuracy=0.5", False, "have labels"),
    ],
)
def test_one_that_cannot_be_settled_costs_nothing(client, tmp_path, required, labelled, problem):
    before = spent(client)
    with pytest.raises(OptionError, match=problem):
        test = TEST if labelled else TEST[0]
        reaas.certify(TRAIN, test, tmp_path, client=client, require=[required])
    assert spent(client) == before


def test_a_miss_is_written_but_not_published(client, command, first, tmp_path):
    write_npz(tmp_path / "test.npz", images=TEST[0], labels=TEST[1])
    reached = first[1]["accuracy"]
    line = f"certify --from {first[0]} --test test.npz --publish gated --require accuracy={reached}"
    done = command(f"{line} --out missed --radius 9 --require certified:3=1%", status=3)
    assert "certified:3 is 0, and 0.01 is required; nothing is published" in done.stderr
    summary = json.loads((tmp_path / "missed/summary.json").read_text())
    assert [entry["met"] for entry in summary["requirements"]] == [True, False]
    assert (tmp_path / "missed/report.html").exists() and summary["hosted_as"] is None
    assert "gated" not in [hosted.name for hosted in client.classifiers()]
    command(f"{line} --out met")
    assert client.classifier("gated").digest == summary["classifier_digest"]


def test_digests_cover_inputs_and_labels_but_not_their_order(client, first, tmp_path):
    def data_of(images, labels):
        options = {"head_from": first[0], "overwrite": True}
        return reaas.certify(None, (images, labels), tmp_path, client=client, **options)["data"]

    summary, (images, labels) = first[1], TEST
    assert summary["hosted_as"] == "first"
    assert summary["classifier_digest"] == client.classifier("first").digest
    turned = data_of(images[::-1], labels[::-1])
    assert turned["train_digest"] == summary["data"]["train_digest"] != turned["test_digest"]
    assert turned["test_digest"] == summary["data"]["test_digest"]
    assert json.loads((tmp_path / "summary.json").read_text())["hosted_as"] is None
    assert (
        hashlib.sha256((tmp_path / "head.safetensors").read_bytes()).hexdigest()
        == summary["classifier_digest"]
    )
    assert data_of(images, np.roll(labels, 1))["test_digest"] != turned["test_digest"]
    assert data_of(images ^ 1, labels)["test_digest"] != turned["test_digest"]
