"""Stickers through the pipeline and the service."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest

import reaas
from reaas.certification.options import CertifyOptions
from reaas.certification.pipeline import make_plan, open_request
from reaas.certification.purchases import Purchases
from reaas.certification.threats import THREATS
from reaas.errors import ReaasError
from tests.client.files import encoded
from tests.hosted.heads import altered, sdk_of
from tests.hosted.test_commands import run
from tests.operations.signing_in import csrf, session
from tests.service.stepped import quota, refusal
from tests.support.tiny import png_input

STICKER = {"threat": "sticker", "encoder": "colour"}


def rows_of(out):
    with (out / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def answers(out):
    return [(row["prediction"] or None, float(row["radius"])) for row in rows_of(out)]


def used(stepped):
    return quota(stepped.http("alice"))["used"]


def test_masks_decline_a_spotted_image_and_show_the_region_with_the_spot(runs):
    out, summary = runs["masks"]
    assert summary["certified_accuracy"] == {"0.14": 0.5} and summary["abstained"] == 3
    assert (summary["threat"], summary["head_settings"]["radius"]) == ("sticker", 0.14)
    rows = rows_of(out)
    assert {(row["radius"], row["views"], row["hidden_boxes"]) for row in rows[:-3]} == {
        ("0.14", "16", "")
    }
    for row in rows[-3:]:
        assert (row["prediction"], row["radius"]) == ("", "0.0")
        assert json.loads(row["hidden_boxes"]) == [[0, 0, 0.355, 0.355]]
        assert row["label_if_hidden"] == row["label"] != row["guess"]
    page = (out / "report.html").read_text()
    assert page.count("with the region hidden") == 3 and 'alt="With a sticker"' in page
    assert "can make the classifier decline" in page and "L2 " not in page


def test_double_masks_always_answer_and_stop_buying_once_that_is_settled(runs):
    out, summary = runs["double-masks"]
    assert summary["certified_accuracy"] == {"0.14": 0.5} and summary["accuracy"] == 1
    rows = rows_of(out)
    assert {row["views"] for row in rows[:-3]} == {"45"}
    assert all(row["radius"] == "0.0" and int(row["views"]) < 45 for row in rows[-3:])
    assert "can make the classifier decline" not in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "radius"), [("masks", 0.3), ("masks", 0.05), ("double-masks", None)]
)
def test_a_radius_that_is_asked_of_a_head_never_moves_its_masks(
    name, radius, runs, sdk, data, tmp_path
):
    out = runs[name][0]
    summary = reaas.certify(None, data[1], tmp_path, client=sdk, head_from=out, radius=radius)
    hosted = sdk.predict(name, data[1], radius=radius)
    assert answers(out) == answers(tmp_path) == [(row.label, row.radius) for row in hosted]
    assert summary["certified_accuracy"][str(radius or 0.14)] == (0 if radius == 0.3 else 0.5)
    assert ("cannot certify 0.3" in (tmp_path / "report.html").read_text()) == (radius == 0.3)
    for row, values in zip(rows_of(out), hosted.values, strict=True):
        assert values.get("hidden_boxes") == json.loads(row["hidden_boxes"] or "null")


def test_a_hosted_csv_has_the_hidden_region(runs, stepped, sdk, data):
    job = sdk.submit_predict("masks", data[1]).wait()
    table = stepped.http("alice").get(f"/v1/jobs/{job.id}/results?format=csv").text
    hosted, local = (
        [(json.loads(row["hidden_boxes"] or "null"), row["label_if_hidden"]) for row in rows]
        for rows in (csv.DictReader(table.splitlines()), rows_of(runs["masks"][0]))
    )
    assert hosted == local and hosted[-1][0]


def test_an_interrupted_run_pays_for_nothing_twice_and_no_more_than_its_plan(
    runs, stepped, sdk, data, tmp_path, monkeypatch
):
    def buy_and_stop(self, label, *arguments, **fields):
        bought = buy(self, label, *arguments, **fields)
        if label.startswith("Round 3"):
            raise KeyboardInterrupt
        return bought

    buy, before, asked = (
        Purchases.buy,
        used(stepped),
        STICKER | {"certifier": "double-masks", "masks": 3},
    )
    plan = make_plan(open_request(sdk, *data, CertifyOptions.of(**asked)), sdk.account())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Purchases, "buy", buy_and_stop)
        reaas.certify(*data, tmp_path, client=sdk, **asked)
    summary = reaas.certify(*data, tmp_path, client=sdk, **asked)
    out, unbroken = runs["double-masks"]
    assert answers(tmp_path) == answers(out)
    assert used(stepped) - before == unbroken["queries_spent"]["total"] < plan.queries
    assert summary["queries_spent"] == unbroken["queries_spent"]


def test_a_trial_takes_two_views_of_an_image_and_the_winner_keeps_its_own(
    runs, sdk, data, tmp_path
):
    summary = reaas.certify(*data, tmp_path, client=sdk, threat="sticker")
    assert {trial["encoder"] for trial in summary["encoder_trials"]} == {"tiny", "colour"}
    assert summary["queries_spent"]["choosing_encoder"] == 2 * 24
    assert summary["queries_spent"]["training"] == runs["masks"][1]["queries_spent"]["training"]


def test_an_image_that_cannot_be_read_fails_alone(runs, sdk, data):
    image = np.load(data[1])["images"][0]
    with pytest.warns(UserWarning, match="does not decode"):
        good, bad = sdk.predict("double-masks", [image, b"no image"])
    assert (good.label, good.radius, bad.label) == ("red", 0.14, None) and bad.error


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"radius": 14}, "such as 0.14 or 14%"),
        ({"radius": "100%"}, "such as 0.14 or 14%"),
        ({"resize": 8}, "spread a sticker"),
        ({"masks": 7}, "from 2 to 6"),
        ({"certifier": "noise"}, "not what the noise certifier rules out"),
    ],
)
def test_what_cannot_be_proven_is_refused_before_anything_is_spent(
    asked, message, stepped, sdk, data, tmp_path
):
    before = used(stepped)
    with pytest.raises(ReaasError, match=message):
        reaas.certify(*data, tmp_path, client=sdk, **STICKER, **asked)
    assert used(stepped) == before


@pytest.mark.parametrize(
    "settings", [{"masks": 7}, {"masks": 1}, {"masks": 4.0}, {"radius": 1.0}, {"margin": -1.0}]
)
def test_a_head_with_other_masks_than_these_is_neither_hosted_nor_used(
    settings, runs, stepped, sdk, data, tmp_path
):
    content = (runs["double-masks"][0] / "head.safetensors").read_bytes()
    content = altered(content, lambda header, _: header["settings"].update(settings))
    response = stepped.http("alice").put("/v1/classifiers/bad", content=content)
    assert f"head's {next(iter(settings))}" in refusal(response, 422, response.json()["code"])
    (tmp_path / "head.safetensors").write_bytes(content)
    with pytest.raises(ReaasError, match="damaged"):
        reaas.certify(None, data[1], tmp_path / "out", client=sdk, head_from=tmp_path)


def test_the_first_choice_is_named_if_it_is_missing_and_else_taken_without_trials(
    stepped, sdk, data, tmp_path, monkeypatch
):
    said, asked = [], CertifyOptions.of(threat="sticker")
    monkeypatch.setattr(sdk.progress, "say", said.append)
    [advice] = [line for line in open_request(sdk, *data, asked).remarks if "pull" in line]
    assert "`reaas-server encoders pull photo-layers`" in advice
    reaas.certify(*data, tmp_path, client=sdk, masks=2, **STICKER)
    assert said.count(advice) == 2 and said[-1] == advice

    bob = sdk_of(stepped, "bob")
    stepped.copy_encoder("tiny", "photo-layers", accounts=["bob"])
    request = open_request(bob, *data, asked)
    assert [method.encoder.name for method in request.candidates] == ["photo-layers"]
    assert advice not in request.remarks


def test_an_unknown_image_is_declined_for_one_query(sdk, data, tmp_path):
    asked = STICKER | {"masks": 2, "unknown": 0.05, "publish": "wary"}
    reaas.certify(*data, tmp_path, client=sdk, **asked)
    yellow = np.full((9, 7, 3), (255, 255, 0), np.uint8)
    [found] = sdk.predict("wary", [yellow]).values
    assert (found["label"], found["radius"], found["declined"]) == (None, 0, "unknown")
    assert (found["queries"], found["width"]) == (1, 7)


def test_the_console_shows_a_sticker_or_the_region_that_changes_the_answer(runs, stepped, data):
    console, _ = session(stepped, "console", "alice")

    def page_for(image):
        form, files = {"csrf": csrf(console, "console")}, {"photograph": encoded(image)}
        sent = console.post("/console/classifiers/masks", data=form, files=files)
        stepped.work()
        return console.get(sent.headers["Location"]).text

    certified, declined = map(page_for, np.load(data[1])["images"][[0, -1]])
    assert "<b>14%</b>" in certified and 'alt="With a sticker"' in certified
    assert "can make the classifier decline" in certified and "L2 " not in certified
    assert 'alt="With that region hidden"' in declined and "it looks like blue" in declined
    assert 'alt="With a sticker"' not in declined


def test_a_changes_size_is_the_larger_side_of_the_rectangle_around_it():
    before = np.zeros((20, 50, 3))
    after = before.copy()
    after[4, 10, 0] = after[5, 19, 2] = 1e-9
    assert THREATS["sticker"].distance(before, after, "red", {}) == 0.2
    assert THREATS["sticker"].distance(before, before, "red", {}) > 0


def test_a_curl_request_gets_a_certificate_that_check_accepts(
    runs, stepped, data, tmp_path, require
):
    def curl(path, *arguments):
        key = f"Authorization: Bearer {stepped.stack.key('alice')}"
        command = ["curl", "-sf", "--noproxy", "*", stepped.stack.url + path, "-H", key]
        return subprocess.run([*command, *arguments], capture_output=True, check=True).stdout

    require(shutil.which("curl"), "curl is not installed")
    body = {"classifier": "masks", "inputs": [png_input(np.load(data[1])["images"][0], id="a")]}
    headers = "-H", "Content-Type: application/json", "-H", "Prefer: wait=60"
    with stepped.serving():
        answer = json.loads(curl("/v1/predictions", *headers, "-d", json.dumps(body)))
        (tmp_path / "keys.json").write_bytes(curl("/.well-known/jwks.json"))
    [result] = answer["results"]["data"]
    assert (result["label"], result["radius"], result["threat"]) == ("red", 0.14, "sticker")
    (tmp_path / "signed").write_text(result["certificate"])
    checked = run("check", tmp_path / "signed", "--keys", tmp_path / "keys.json")
    assert "No sticker turns" in checked.stdout and "picked from many" in checked.stdout


def test_the_two_certifiers_are_compared(runs, tmp_path):
    printed = run("compare", *(out for out, _ in runs.values()), "--out", tmp_path / "both.html")
    assert "double-masks" in printed.stdout and "50.0%" in printed.stdout
    assert "sticker" in (tmp_path / "both.html").read_text()
