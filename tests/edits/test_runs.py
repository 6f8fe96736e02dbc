"""`certify` by edits, through the service."""

import csv
import html
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

import reaas
from reaas.certification.head import read_head
from reaas.certification.methods.edits import method, training
from reaas.certification.methods.edits.method import ByEdits
from reaas.certification.options import CertifyOptions
from reaas.certification.plan import make_plan
from reaas.certification.request import open_request
from reaas.cli.certify import print_summary
from reaas.errors import ReaasError
from reaas.sdk.session import Session
from tests.client.conftest import queries
from tests.edits.texts import TOPICS, topic_texts, words_of

TRAIN, TEST = topic_texts(60, seed=1), topic_texts(24, seed=2)
COASTS = TRAIN[0], ["sea" if label == "sea" else "land" for label in TRAIN[1]]
COMPARED = {"radius": 2, "whole_texts": 800}
WORDS_ONLY = {"encoder": "tiny"}


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "LEAST_STEPS", 60)
        yield


@pytest.fixture(scope="module")
def saved(service, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved")
    with service.new_client() as client:
        summary = reaas.certify(TRAIN, TEST, out, client=client, **COMPARED)
        return out, summary, queries(client)


@pytest.fixture
def sent(monkeypatch):
    """The inputs of each request."""
    requests, run = [], Session.run

    def recording(self, label, kind, data, *rest, **fields):
        requests.append(list(data))
        return run(self, label, kind, data, *rest, **fields)

    monkeypatch.setattr(Session, "run", recording)
    return requests


def rows(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def report(out):
    return html.unescape((out / "report.html").read_text())


def planned(client, train=TRAIN, **options):
    request = open_request(client, train, TEST, CertifyOptions.of(**options))
    return request, make_plan(request, client.account())


def test_a_radius_gets_edits_and_a_report_that_explains_them(saved, client):
    out, summary, billed = saved
    assert (summary["encoder"], summary["threat"], summary["radius"]) == ("tiny", "edits", 2)
    assert summary["accuracy"] > 0.9 and summary["certified_accuracy"]["2"] > 0.7
    assert billed == summary["queries_spent"]["total"] == len(words_of(TRAIN, TEST)) + 60 + 24
    assert planned(client, **COMPARED)[1].queries == billed
    page = report(out)
    assert "with any 2 words inserted, deleted or replaced" in page
    ordinary = page.split("Ordinary, with no guarantee")[1].split("</tr>")[0]
    assert f"{summary['whole_texts']['accuracy']:.1%}" in ordinary
    answer, carrier = re.search(
        r"answered <bdi>(\w+).*?Carried by: <bdi>(\w+)", page, re.S
    ).groups()
    assert carrier in TOPICS[answer]


def test_synonyms_stay_the_default_and_say_so_when_a_radius_is_asked(client):
    for options in ({}, {"encoder": "auto"}, {"encoder": "words", "radius": 2}):
        request, _ = planned(client, **options)
        assert [(candidate.encoder.name, candidate.name) for candidate in request.candidates] == [
            ("words", "margin")
        ]
        assert any("listed synonyms" in note for note in request.notes) == ("radius" in options)
    assert planned(client, encoder="tiny")[0].candidates[0].name == "edits"
    assert planned(client, certifier="edits")[0].candidates[0].name == "edits"


def test_the_synonym_encoder_warns_where_it_is_near_chance(client, tmp_path):
    reaas.certify(TRAIN, TEST, tmp_path, client=client, tradeoff=0.05)
    assert "is near chance: guessing scores 33.3%. A synonym encoder" in report(tmp_path)


def test_the_service_sees_each_word_once_in_order_and_no_text(client, sent, tmp_path):
    options = {"certifier": "edits", "radius": 1}
    summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, **options)
    first, second, tested = sent  # the two trials, and the winner's test words
    assert first == second == sorted(words_of(TRAIN))
    assert tested == sorted(words_of(TEST) - words_of(TRAIN))
    assert queries(client) == summary["queries_spent"]["total"] == sum(map(len, sent))
    assert planned(client, **options)[1].queries == queries(client)
    assert "near chance" not in report(tmp_path)


def test_a_saved_run_buys_only_new_words(saved, client, command, tmp_path):
    out = saved[0]
    reaas.certify(None, TEST, tmp_path / "same", client=client, head_from=out)
    reaas.certify(TRAIN, TEST, tmp_path / "anew", client=client, words_from=out, **WORDS_ONLY)
    assert queries(client) == 0 and rows(tmp_path / "same") == rows(tmp_path / "anew") == rows(out)
    (tmp_path / "new.csv").write_text("text\nBoat kayak KAYAK canoe\n")
    plan = command("certify", "--from", out, "--test", "new.csv", "--dry-run").stdout
    assert re.search(rf"New words +2, beside {len(words_of(TRAIN, TEST))} bought earlier", plan)
    for earlier in (out, tmp_path / "next"):
        reaas.certify(
            None,
            tmp_path / "new.csv",
            tmp_path / "next",
            client=client,
            head_from=earlier,
            overwrite=True,
        )
        assert queries(client) == 2


def test_an_interrupted_run_pays_for_nothing_twice(saved, client, tmp_path, monkeypatch):
    for step in ("certify", "keep"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(ByEdits, step, lambda *_: 1 / 0)
            reaas.certify(TRAIN, TEST, tmp_path, client=client, **COMPARED)
    summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, **COMPARED)
    assert queries(client) == summary["queries_spent"]["total"] == saved[2]


def test_odd_texts_are_read_whole_or_not_answered(saved, client, tmp_path):
    long = "cow " * 3000 + "wave " * 9000
    texts = ["", "?!", "x" * 101, "Wa\u00adve, WAVE; wave " + "x" * 101, long, "a " * 20_001]
    texts.append("<script>alert(1)</script> " + "wave " * 9)
    summary = reaas.certify(None, texts, tmp_path, client=client, head_from=saved[0])
    found = rows(tmp_path)
    assert [row["prediction"] for row in found] == ["", "", "", "sea", "sea", "", "sea"]
    assert found[4]["words"] == "12000" and int(found[4]["radius"]) > 1000
    assert (summary["abstained"], summary["failed"], queries(client)) == (3, 1, 3)
    assert "<script>" not in (tmp_path / "report.html").read_text()


def test_a_word_that_fails_counts_against_its_text_and_is_asked_for_again(
    saved, client, tmp_path, monkeypatch
):
    texts, run = ["wave kayak", "wave " * 9 + "kayak " * 4], Session.run

    def failing(*arguments):
        results = run(*arguments)
        results.features[0], results.errors[0] = np.nan, "a worker died"
        return results

    with monkeypatch.context() as patch:
        patch.setattr(Session, "run", failing)
        reaas.certify(None, texts, tmp_path, client=client, head_from=saved[0])
    first = rows(tmp_path)
    assert [row["prediction"] for row in first] == ["", "sea"] and int(first[1]["radius"]) <= 2
    assert "such as 'kayak' (a worker died)" in report(tmp_path)
    summary = reaas.certify(
        None, texts, tmp_path, client=client, head_from=tmp_path, overwrite=True
    )
    assert summary["words"]["bought"] == 1 and rows(tmp_path)[1]["prediction"] == "sea"
    assert int(rows(tmp_path)[1]["radius"]) >= int(first[1]["radius"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "its format is 2"),
        ({"encoder_digest": "sha256:0"}, "they are of encoder sha256:0"),
        ({"features": np.zeros((1, 16))}, "do not match"),
        ({"words": np.array([{}])}, "allow_pickle"),
        (None, "not a zip file"),
    ],
)
def test_unfit_words_are_refused_by_cause(saved, client, tmp_path, change, cause):
    folder = shutil.copytree(saved[0], tmp_path / "copy")
    with np.load(saved[0] / "words.npz") as arrays:
        np.savez(folder / "words.npz", **dict(arrays) | (change or {}))
    if change is None:
        (folder / "words.npz").write_bytes(b"PK")
    with pytest.raises(ReaasError, match=cause):
        planned(client, None, head_from=folder)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"radius": 1.5}, "--radius counts edits, so it must be a whole number"),
        ({"attack": True}, "--attack has no meaning for the edits certifier"),
        ({"guard": "sea"}, "--guard is for two classes, and the data has 3"),
        ({"guard": "Sea", "train": COASTS}, "--guard is 'land' or 'sea', not 'Sea'"),
        ({"whole_texts": -1}, "must not be negative"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(client, options, cause):
    with pytest.raises(ReaasError, match=cause):
        planned(client, encoder="tiny", **options)


def test_by_default_no_text_is_sent_or_can_be_read_from_the_head(client, sent, tmp_path):
    summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, radius=2)
    assert summary["whole_texts"] is None
    assert {text for request in sent for text in request} == words_of(TRAIN, TEST)
    listed = load_file(tmp_path / "head.safetensors")["words"].tobytes().decode().split()
    assert listed == sorted(words_of(TRAIN))


@pytest.mark.parametrize("start", ["the wave", ""], ids=["beside words", "all unknown"])
def test_emoji_and_characters_without_spaces_vote(client, tmp_path, start):
    texts = [f"{start} {text}" for text in ("👍 👍🎉 🎉", "😡 👎 👎", "很好好好", "很坏坏坏")] * 5
    data = texts, ["good", "bad"] * 10
    summary = reaas.certify(data, data, tmp_path, client=client, radius=1)
    assert summary["tokeniser"] == 3 and summary["certified_accuracy"]["1"] == 1
    assert "everything between two spaces" in report(tmp_path)


def test_a_stored_head_keeps_its_tokeniser_and_its_report_says_so(saved, client, tmp_path):
    head = read_head(saved[0] / "head.safetensors", ["edits"])
    replace(head, settings=head.settings | {"tokeniser": 2}).save(tmp_path / "head.safetensors")
    for folder, words in ((tmp_path, "3"), (saved[0], "1")):
        out = tmp_path / words
        reaas.certify(None, ["wave.boat.fish"], out, client=client, head_from=folder)
        assert rows(out)[0]["words"] == words
    assert "a run of letters and digits" in report(tmp_path / "3")
    assert "change freely" not in report(tmp_path / "3")


def test_a_guarded_head_is_trained_saved_hosted_signed_and_explained(client, command, tmp_path):
    out, texts = tmp_path / "out", [TRAIN[0][0], TRAIN[0][0] + " cow hay" * 500, "cow", "?"]
    summary = reaas.certify(COASTS, COASTS, out, client=client, guard="sea", publish="coasts")
    assert (summary["guard"], summary["radius"], summary["trade"]) == ("sea", 2, None)
    assert min(own["accuracy"] for own in summary["classes"].values()) > 0.9
    assert summary["classes"]["sea"]["certified"] > 0.8
    assert "No number of added words can turn the answer “<bdi>sea</bdi>”" in report(out)
    reaas.certify(None, texts, tmp_path / "again", client=client, head_from=out)
    local = [(row["prediction"], int(row["radius"])) for row in rows(tmp_path / "again")]
    assert [label for label, _ in local] == ["sea", "sea", "land", "land"]
    assert local[1][1] >= local[0][1] > 0
    found = client.predict("coasts", texts)
    assert [(row.label, row.radius) for row in found] == local
    found.save_folder(tmp_path / "signed", client.signing_keys())
    (tmp_path / "keys.json").write_text(json.dumps(client.signing_keys()))
    said = " ".join(command("check", "signed", "--keys", "keys.json").stdout.split())
    assert "labelled 'sea' also keeps that label with any number of words added" in said


@pytest.mark.parametrize(
    ("options", "asked_by", "taken"),
    [({"threat": "edits"}, None, 0.0125), ({"radius": 2}, "--radius", 0.05)],
)
def test_short_texts_get_the_affordable_tradeoff_unless_a_radius_is_asked(
    client, tmp_path, monkeypatch, capsys, options, asked_by, taken
):
    monkeypatch.setattr(method, "affordable_tradeoff", lambda right: sorted(right)[1])
    short = topic_texts(120, seed=3, length=6)
    summary = reaas.certify(short, TEST, tmp_path, client=client, **options)
    trade = summary["trade"]
    assert (trade["held_out"], trade["asked_by"], trade["taken"]) == (24, asked_by, taken)
    assert summary["head_settings"]["tradeoff"] == taken and len(trade["rows"]) == 4
    assert f'{taken} <span class="pill good">taken' in report(tmp_path)
    print_summary(summary, tmp_path)
    assert re.search(rf"{taken} .*% +taken", capsys.readouterr().out)
