"""The summary and report of `reaas predict`, and `reaas check` against changes to them."""

import csv
import html
import itertools
import json
import re
import shutil
import subprocess
import sys

import jwt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reaas
from reaas.certification.evidence import checked_report, signed_report
from reaas.errors import OptionError, ReaasError
from reaas.sdk.checking import check_folder
from reaas.sdk.signatures import PublicKeys
from tests.answers.conftest import spent
from tests.client.digits import digits
from tests.client.files import read_results, write_npz
from tests.evidence.conftest import TEST
from tests.hosted.heads import CLASSES, file_of, guarded_head, random_head

TEXTS = ["a good film", "bad bad bad bad film", "very nice", "not very simple"]
PREDICT = "predict test.npz --classifier first"


@pytest.fixture(autouse=True)
def files(client, first, tmp_path):
    write_npz(tmp_path / "test.npz", images=TEST[0], labels=TEST[1])
    (tmp_path / "keys.json").write_text(json.dumps(client.signing_keys()))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def faults_of(folder, keys):
    found = check_folder(folder, keys)
    return found.faults or checked_report(folder, [*found.claims.values()])[1]


def test_the_figures_are_those_of_certify_and_are_checked_without_torch(
    client, command, first, tmp_path
):
    client.add_classifier("another-name", first[0])
    command(f"{PREDICT} --out signed")
    summary, local = summary_of(tmp_path / "signed"), first[1]
    for name in ("accuracy", "certified_accuracy", "classes", "classifier_digest", "hosted_as"):
        assert summary[name] == local[name]
    assert summary["data"]["test_digest"] == local["data"]["test_digest"]
    assert [row["stated_label"] for row in read_results(tmp_path / "signed")] == [
        *map(str, TEST[1])
    ]
    assert "do not show that the labels are true" in (tmp_path / "signed/report.html").read_text()

    line = [sys.executable, "-X", "importtime", "-m", "reaas.cli", "check", "signed"]
    done = subprocess.run([*line, "--keys", "keys.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
    assert re.search(rf"Accuracy +{summary['accuracy']:.1%}", done.stdout)
    assert " torch\n" not in done.stderr and " safetensors\n" not in done.stderr

    command("check signed --keys keys.json --inputs test.npz")
    write_npz(tmp_path / "other.npz", images=TEST[0], labels=np.roll(TEST[1], 1))
    with pytest.raises(ReaasError, match="does not pass"):
        command("check signed --keys keys.json --inputs other.npz")


def test_a_signed_folder_is_compared_with_a_run_on_the_same_rows(command, first, tmp_path):
    write_npz(tmp_path / "test.npz", images=TEST[0][::-1], labels=TEST[1][::-1])
    command(f"{PREDICT} --out signed")
    command(f"compare {first[0]} signed --fail-if-worse --json both.json --out both.html")
    [group] = json.loads((tmp_path / "both.json").read_text())["groups"]
    local, signed = group["runs"]
    assert group["same_inputs"] and signed["signed"] and signed["classes"] == local["classes"]
    (tmp_path / "signed/summary.json").write_text(json.dumps(first[1]))
    with pytest.raises(ReaasError, match="does not pass"):
        command("compare signed")


def test_data_with_copies_passes_and_is_paired_with_a_run_on_it(client, command, first, tmp_path):
    rows = [*range(30), 3, 3, 7]
    write_npz(tmp_path / "test.npz", images=TEST[0][rows], labels=TEST[1][rows])
    command(f"{PREDICT} --out signed")
    assert "3 of them" in command("check signed --keys keys.json --inputs test.npz").stdout
    summary = summary_of(tmp_path / "signed")
    assert (summary["count"], summary["repeats"]) == (30, 3)
    assert summary["classes"] == first[1]["classes"]
    assert "33 rows, 3 repeated" in (tmp_path / "signed/report.html").read_text()
    reaas.certify(None, "test.npz", "local", client=client, head_from=first[0])
    command("compare local signed --fail-if-worse --json both.json")
    assert json.loads((tmp_path / "both.json").read_text())["groups"][0]["same_inputs"]
    assert "3 of those tested are copies" in (tmp_path / "local/report.html").read_text()
    with pytest.raises(ReaasError, match="nothing in it is signed"):
        command("check local --keys keys.json")
    for name in ("results.csv", "certificates.jsonl"):
        lines = (tmp_path / "signed" / name).read_text().splitlines()
        (tmp_path / "signed" / name).write_text("\n".join(lines[:-1]))
    with pytest.raises(ReaasError, match="does not pass"):
        command("check signed --keys keys.json")


def test_no_copy_raises_a_figure_under_any_label_or_with_a_better_radius(client):
    [signed] = client.predict("first", TEST[0][:1], radius=0.5, stated_labels=["a"]).claims()
    answers = [("a", 1.0), ("a", 0.1), ("b", 1.0), ("b", 0.1), (None, 0.0)]
    rows = [
        signed | {"stated_label": stated, "label": label, "radius": radius}
        for stated in "ab"
        for label, radius in answers
    ]
    rows = [row | {"input_id": str(i), "input_sha256": str(i)} for i, row in enumerate(rows)]

    def figures(rows):
        summary = signed_report(rows).summary
        overall = [summary[name] for name in ("accuracy", "certified", "balanced_accuracy", "acr")]
        by_class = summary["classes"].values()
        return np.array(overall + [own[n] for own in by_class for n in ("accuracy", "certified")])

    true = figures(rows)
    for row, stated in itertools.product(rows, "ab"):
        copy = row | {"input_id": "copy", "stated_label": stated, "radius": 9.0}
        for found in (figures([copy, *rows]), figures([*rows, copy])):
            assert (found == true if stated == row["stated_label"] else found <= true).all()


def test_a_changed_page_fails_and_a_true_one_can_be_had(client, command, tmp_path, monkeypatch):
    command(f"{PREDICT} --out signed")
    true = (page := tmp_path / "signed/report.html").read_text()
    page.write_text(true.replace("Not covered.", "Covered."))
    with pytest.raises(ReaasError, match="1 fault"):
        command("check signed --keys keys.json")
    assert "It was changed. " in faults_of(page.parent, PublicKeys(client.signing_keys()))[0]
    said = command("check signed --keys keys.json --report mine.html").stdout
    assert "not checked: read mine.html" in said and (tmp_path / "mine.html").read_text() == true
    monkeypatch.setattr(reaas, "__version__", "99")
    assert "otherwise than this 99" in faults_of(page.parent, PublicKeys(client.signing_keys()))[0]
    command("check signed --keys keys.json --report later.html")


def test_figures_beside_answers_without_labels_fail(command, tmp_path):
    command(f"{PREDICT} --out signed")
    planted = (tmp_path / "signed/summary.json").read_bytes()
    command(f"{PREDICT} --out private --no-labels")
    assert "stated_label" not in read_results(tmp_path / "private")[0]
    write_npz(tmp_path / "test.npz", images=TEST[0], labels=np.array(["2024", "2025"] * 15))
    command(f"{PREDICT} --out signed --overwrite")
    assert "Accuracy" not in command("check signed --keys keys.json").stdout
    (tmp_path / "signed/summary.json").write_bytes(planted)
    with pytest.raises(ReaasError, match="1 fault"):
        command("check signed --keys keys.json")


def test_predict_takes_requirements(client, command, tmp_path):
    before = spent(client)
    with pytest.raises(OptionError, match="names the class"):
        command(f"{PREDICT} --require accuracy:ten=0.1")
    assert spent(client) == before
    command(f"{PREDICT} --require accuracy=0.1")
    command(f"{PREDICT} --out signed --radius 9 --require certified=0.1", status=3)
    assert "misses what the client required" in (tmp_path / "signed/report.html").read_text()
    assert "MISSED, with 0 at a radius of 9" in command("check signed --keys keys.json").stdout


def test_an_input_that_fails_counts_as_wrong(command, tmp_path):
    records = [{"pixels": (TEST[0][0] / 255).tolist()}, {"image": "AAAA"}]
    lines = (json.dumps(record | {"label": int(TEST[1][0])}) for record in records)
    (tmp_path / "two.jsonl").write_text("\n".join(lines))
    command("predict two.jsonl --classifier first --out signed --require accuracy=1", status=3)
    assert summary_of(tmp_path / "signed")["failed"] == 1


def test_too_few_labels_are_refused_by_the_service(client):
    body = {"classifier": "first", "inputs": [{"pixels": [[0.5]]}] * 2, "stated_labels": ["1"]}
    with pytest.raises(ReaasError, match="1 of these for 2 inputs"):
        client.transport.fetch(reaas.schemas.Job, "POST", "/v1/predictions", json=body)


@pytest.mark.parametrize(
    ("kind", "sentence"),
    [
        ("noise", "Each proof stopped once 0.01 was reached"),
        ("sticker", "No sticker of up to 14%"),
        ("poison", "The signatures do not cover the training"),
        ("synonyms", "A typical text here has 3 words"),
        ("edits", "No number of added words can turn the answer “<bdi>spam</bdi>”"),
    ],
)
def test_every_threat_has_a_signed_report(client, command, tmp_path, kind, sentence):
    data = "test.npz"
    if kind in ("synonyms", "edits"):
        words, data = client.encoder("words", "text"), "test.csv"
        head = guarded_head() if kind == "edits" else random_head(words.dimension)
        (tmp_path / "head").write_bytes(file_of(head, words.digest))
        client.add_classifier(kind, tmp_path / "head")
        labels = (head.classes if kind == "edits" else CLASSES[1:]) * 2
        with (tmp_path / data).open("w", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *zip(TEXTS, labels, strict=True)])
    else:
        options = {"certifier": "noise", "sigma": 0.1, "radius": 0.01}
        options = options if kind == "noise" else {"threat": kind}
        train, test = digits(slice(200 if kind == "poison" else 30)), digits(slice(200, 204))
        write_npz(tmp_path / data, images=test[0], labels=test[1])
        reaas.certify(train, test, "run", client=client, publish=kind, **options)
        assert client.classifier(kind).digest == summary_of(tmp_path / "run")["classifier_digest"]
    command(f"predict {data} --classifier {kind} --out signed")
    command(f"check signed --keys keys.json --inputs {data}")
    assert sentence in html.unescape((tmp_path / "signed/report.html").read_text())


def leaves(value):
    """Each value that is no list or object, as its holder and its key there."""
    for key, own in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(own) if isinstance(own, dict | list) and own else [(value, key)]


def forge(folder, other, pick):
    """Make one change, to every file that would betray it unless a signature does."""
    rows, lines = (
        [(own / name).read_text().splitlines() for own in (folder, other)]
        for name in ("results.csv", "certificates.jsonl")
    )
    header, pairs = rows[0][0], [*zip(rows[0][1:], lines[0], strict=True)]
    place = pick(range(len(pairs)))
    way = pick(["label", "claim", "drop", "repeat", "swap", "borrow", "summary", "field", "page"])
    if way in ("label", "claim"):
        row, record = pairs[place][0], json.loads(pairs[place][1])
        if way == "claim":
            start, _, signature = record["certificate"].split(".")
            claims = jwt.decode(record["certificate"], options={"verify_signature": False})
            body = jwt.utils.base64url_encode(json.dumps(claims | {"stated_label": "x"}).encode())
            record["certificate"] = f"{start}.{body.decode()}.{signature}"
        pairs[place] = f"{row.rpartition(',')[0]},x", json.dumps(record)
    elif way == "drop":
        del pairs[place]
    elif way == "repeat":
        pairs[place : place + pick([0, 1])] = [pairs[place - 1]]
    elif way == "swap":
        pairs[place], pairs[place - 1] = pairs[place - 1], pairs[place]
    elif way == "borrow":
        pairs[place] = rows[1][place + 1], lines[1][place]
    elif way == "page":
        page = (folder / "report.html").read_text()
        at = pick([digit.start() for digit in re.finditer(r"\d", page)])
        (folder / "report.html").write_text(f"{page[:at]}{9 - int(page[at])}{page[at + 1 :]}")
    else:
        holder, key = pick([*leaves(summary := summary_of(folder))])
        if way == "field":
            del holder[key]
        else:
            is_number = isinstance(holder[key], int | float)
            holder[key] = holder[key] + pick([1e-6, 1]) if is_number else "1"
        (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "results.csv").write_text("\n".join([header, *(row for row, _ in pairs)]))
    (folder / "certificates.jsonl").write_text("\n".join(line for _, line in pairs))
    if way not in ("summary", "field", "page"):  # no figure is left to disagree with the rows
        (folder / "summary.json").unlink()
        (folder / "report.html").unlink()


def test_no_forgery_passes(client, command, tmp_path):
    """The other run is of the same inputs, with other labels."""
    for name, labels in (("true", TEST[1][:6]), ("other", TEST[1][1:7])):
        write_npz(tmp_path / "test.npz", images=TEST[0][:6], labels=labels)
        command(f"{PREDICT} --out {name} --require accuracy=0")
    keys, folder = PublicKeys(client.signing_keys()), tmp_path / "forged"
    assert faults_of(tmp_path / "true", keys) == []

    @given(st.randoms(use_true_random=True))
    @settings(max_examples=120)
    def attempt(random):
        shutil.copytree(tmp_path / "true", folder, dirs_exist_ok=True)
        forge(folder, tmp_path / "other", random.choice)
        assert faults_of(folder, keys)

    attempt()
    true = (tmp_path / "true/summary.json").read_text()
    (tmp_path / "true/summary.json").write_text(true.replace("{", '{"accuracy": 1.0,', 1))
    assert "not as `reaas predict` wrote it" in faults_of(tmp_path / "true", keys)[0]
