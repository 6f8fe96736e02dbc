"""The list of doubtful training labels, which every training run writes."""

import csv

import numpy as np

import reaas
from tests.poison.test_runs import TEST, TRAIN, page


def suspects(out):
    with (out / "suspects.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_changed_labels_head_the_list_and_none_is_dropped(client, tmp_path):
    labels, changed = TRAIN[1].copy(), np.arange(5, len(TRAIN[1]), 20)
    labels[changed] = (labels[changed] + 1) % 3
    train = [b"no image", *TRAIN[0]], [0, *labels]
    summary = reaas.certify(train, TEST, tmp_path / "out", client=client, head="linear", limit=2)
    rows = suspects(tmp_path / "out")
    assert list(rows[0]) == ["id", "label", "likelier", "doubt"]
    assert {(row["id"], row["label"], row["likelier"]) for row in rows[: len(changed)]} == {
        (str(position + 1), str(labels[position]), str(TRAIN[1][position])) for position in changed
    }
    doubts = [float(row["doubt"]) for row in rows]
    assert doubts == sorted(doubts, reverse=True) and doubts[-1] > 0
    assert summary["queries_spent"]["training"] == len(labels)
    assert f"for <b>{len(rows)} of {len(labels)}</b>" in page(tmp_path / "out")

    flags = {"client": client, "head_from": tmp_path / "out", "limit": 2, "overwrite": True}
    reaas.certify(None, TEST, tmp_path / "out", **flags)
    assert suspects(tmp_path / "out") == rows
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "suspects.csv").write_text("of another head")
    reaas.certify(None, TEST, tmp_path / "other", **flags)
    assert not (tmp_path / "other" / "suspects.csv").exists()


def test_every_copy_of_a_text_under_two_labels_is_listed_as_text(client, tmp_path):
    texts = [f"{word} {'film ' * count}" for word in ("good", "bad") for count in range(12)]
    labels = ["=good"] * 12 + ["bad"] * 12
    texts[3] = "good good <script>"
    train = [*texts, texts[3]], [*labels, "bad"]
    reaas.certify(train, (texts, labels), tmp_path, client=client, threat="edits", encoder="tiny")
    listed = {row["id"]: row["label"] for row in suspects(tmp_path)}
    assert (listed["3"], listed["24"]) == ("'=good", "bad")
    copies = page(tmp_path).partition('id="copies"')[2].partition("</section>")[0]
    assert "good good &lt;script&gt;" in copies and "2 copies" in copies
    assert "1 text has copies with different labels" in page(tmp_path)
