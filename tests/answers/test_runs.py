"""Guesses, unknown inputs and rare classes, at home and hosted."""

import html

import numpy as np
import pytest

import reaas
from kinds.predictions import examine_head
from reaas.errors import DataError, ReaasError
from reaas.sdk.checking import check_folder
from reaas.sdk.signatures import PublicKeys
from tests.answers.conftest import spent
from tests.client.digits import digits
from tests.client.files import read_results
from tests.hosted.heads import altered

TRAIN, TEST = digits(slice(400)), digits(slice(400, 440))
STRANGERS = 255 - TEST[0][:6]  # dark on light
METHODS = {
    "margin": {"head": "linear", "tradeoff": 0.05},
    "noise": {"certifier": "noise", "sigma": 0.1, "radius": 0.01},
}


@pytest.fixture(scope="module", params=METHODS)
def run(request, client, tmp_path_factory):
    out, before = tmp_path_factory.mktemp("run"), spent(client)
    test = np.concatenate([TEST[0], STRANGERS]), [*TEST[1], *TEST[1][:6]]
    options = METHODS[request.param] | {"unknown": 0.02, "publish": "mine"}
    summary = reaas.certify(TRAIN, test, out, client=client, **options)
    assert summary["queries_spent"]["total"] == spent(client) - before
    return out, summary


def test_strangers_are_declined_and_every_input_has_a_guess(run):
    out, summary = run
    rows = read_results(out)
    assert {(row["prediction"], row["radius"], row["declined"]) for row in rows[40:]} == {
        ("", "0.0", "unknown")
    }
    assert 6 <= summary["unknown"] <= 9
    assert all(row["guess"] and 0.1 <= float(row["confidence"]) <= 1 for row in rows)
    assert all(row["prediction"] in ("", row["guess"]) for row in rows)
    assert all(bool(row["prediction"]) != bool(row["declined"]) for row in rows)
    assert summary["plain_accuracy"] > 0.6 and summary["calibration_error"] < 0.3
    page = html.unescape((out / "report.html").read_text())
    assert "may instead be declined as unknown" in page and "cannot say “none" not in page
    assert f"was right on {summary['plain_accuracy']:.1%}" in page


def test_hosted_answers_are_the_same_and_signed(run, client, tmp_path):
    rows = read_results(run[0])
    found = client.predict("mine", np.concatenate([TEST[0], STRANGERS]))
    for row, hosted in zip(rows, found, strict=True):
        assert (row["declined"] == "unknown") == (hosted.declined == "unknown")
        assert len(hosted.scores) == 5 and next(iter(hosted.scores)) == hosted.guess
        if row["prediction"] == (hosted.label or ""):
            assert float(row["confidence"]) == pytest.approx(hosted.confidence, abs=2e-4)
    claims = reaas.verify_certificate(found[45].certificate, keys := client.signing_keys())
    assert (claims["label"], claims["declined"], claims["unknown"]) == (None, "unknown", 0.02)
    if run[1]["certifier"] == "noise":
        assert found.values[45]["queries"] == 1  # a stranger gets no draws
    found.save_folder(tmp_path, keys)
    assert not check_folder(tmp_path, PublicKeys(keys)).faults
    table = tmp_path / "results.csv"
    table.write_text(table.read_text().replace("unknown", "unsure"))
    assert "its declined is 'unsure'" in check_folder(tmp_path, PublicKeys(keys)).faults[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, tensors: header["settings"].pop("unknown"), "unknown must be"),
        (lambda header, tensors: tensors.pop("plain.cut"), "'plain.cut' is missing"),
        (lambda header, tensors: tensors["plain.bias"].resize_(3), "wrong shape"),
        (lambda header, tensors: tensors["plain.centres"].fill_(np.nan), "not finite"),
    ],
)
def test_a_hostile_plain_head_is_not_hosted(run, change, cause):
    with pytest.raises(DataError, match=cause):
        examine_head(altered((run[0] / "head.safetensors").read_bytes(), change))


def test_the_share_belongs_to_the_head(run, client, tmp_path):
    with pytest.raises(ReaasError, match="--unknown is for training"):
        reaas.certify(None, TEST, tmp_path, client=client, head_from=run[0], unknown=0)
    again = reaas.certify(None, STRANGERS, tmp_path, client=client, head_from=run[0])
    assert again["unknown"] == again["count"] == 6


def test_a_rare_class_is_learnt_and_leads_the_verdict(client, tmp_path):
    train, test = (
        (images, np.where(labels == 8, "eight", "other"))
        for images, labels in (TRAIN, digits(slice(400, 700)))
    )
    summary = reaas.certify(train, test, tmp_path, client=client, head="linear", tradeoff=0.1)
    rows = read_results(tmp_path)
    eights = [row["prediction"] for row in rows if row["label"] == "eight"]
    caught, alarms = eights.count("eight"), sum(row["prediction"] == "eight" for row in rows)
    own = summary["classes"]["eight"]
    assert (own["count"], own["accuracy"]) == (len(eights), caught / len(eights))
    assert own["precision"] == caught / alarms and own["accuracy"] > 0.7
    other = summary["classes"]["other"]["accuracy"]
    assert summary["balanced_accuracy"] == pytest.approx((own["accuracy"] + other) / 2)
    page = html.unescape((tmp_path / "report.html").read_text())
    assert f"<h1>{caught} of {len(eights)} images of the rare class" in page
    assert f"It raised {alarms - caught} false alarm" in page
    assert f"{caught / alarms:.1%} were." in page
    assert summary["unknown"] == 0 and "cannot say “none of these”" in page
