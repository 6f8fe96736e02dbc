"""Runs against poison, through the service."""

import csv
import json

import numpy as np
import pytest

import reaas
from reaas.errors import ReaasError
from tests.client.conftest import queries
from tests.client.digits import digits
from tests.client.files import read_results


def three_digits(rows):
    images, labels = digits(rows)
    return images[labels < 3], labels[labels < 3]


TRAIN, TEST = three_digits(slice(600)), three_digits(slice(600, 750))


def answers(out):
    return [(row["prediction"] or None, int(row["radius"])) for row in read_results(out)]


def page(out):
    return " ".join((out / "report.html").read_text().split())


def test_a_head_is_trained_reused_hosted_checked_and_compared(client, command, tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    summary = reaas.certify(
        TRAIN, TEST, first, client=client, threat="poison", radius=2, publish="digits"
    )
    assert summary["certified_accuracy"]["2"] > 0.8 and summary["threat"] == "poison"
    assert summary["queries_spent"]["total"] == len(TRAIN[0]) + len(TEST[0]) == queries(client)
    smallest = np.bincount(TRAIN[1]).min()
    assert summary["head_settings"] == {"radius": 2, "partitions": 13, "smallest_class": smallest}
    assert f"That is {2 / smallest:.1%} of the smallest class" in page(first)
    assert "A backdoor of more rows than that is not covered" in page(first)
    assert " L2" not in page(first)

    reused = reaas.certify(None, TEST, again, client=client, head_from=first, radius=6)
    assert answers(again) == answers(first)
    assert 0 < reused["certified_accuracy"]["6"] < summary["certified_accuracy"]["2"]
    with pytest.raises(ReaasError, match="at most 6 with the head's 13 partitions"):
        reaas.certify(None, TEST, tmp_path / "far", client=client, head_from=first, radius=7)

    hosted = client.predict("digits", TEST[0])
    assert list(zip(hosted.labels, hosted.radii, strict=True)) == answers(first)
    assert hosted.queries == len(TEST[0])
    np.savez(tmp_path / "few.npz", images=TEST[0][:3])
    command("predict", "few.npz", "--classifier", "digits", "--out", "evidence")
    (tmp_path / "keys.json").write_text(json.dumps(client.signing_keys()))
    checked = command("check", "evidence", "--keys", "keys.json").stdout
    assert "did not see the training" in " ".join(checked.split())
    command("compare", "first", "again", "--out", "both.html")
    assert "training rows added, removed or relabelled" in (tmp_path / "both.html").read_text()


def test_order_ids_and_unreadable_rows_change_no_answer(client, tmp_path):
    order = np.random.default_rng(0).permutation(len(TRAIN[0]))
    shuffled = [b"no image", *TRAIN[0][order]], ["a new class", *TRAIN[1][order]]
    for name, train in {"plain": TRAIN, "shuffled": shuffled}.items():
        summary = reaas.certify(train, TEST, tmp_path / name, client=client, threat="poison")
    assert summary["training_failed"] == 1 and summary["radius"] == 5
    assert answers(tmp_path / "shuffled") == answers(tmp_path / "plain")


def test_a_radius_out_of_reach_is_refused_before_anything_is_spent(client, tmp_path):
    few = TRAIN[0][:30], TRAIN[1][:30]
    with pytest.raises(ReaasError, match="with 30 training rows, 5 is in reach, at best"):
        reaas.certify(few, TEST, tmp_path, client=client, threat="poison", radius=20)
    assert queries(client) == 0
    summary = reaas.certify(few, TEST, tmp_path, client=client, threat="poison", radius=5)
    assert "a class needs more training rows than the 25 partitions" in page(tmp_path)
    assert summary["head_settings"]["partitions"] == 25


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ({"radius": 1.5}, "whole number"),
        ({"radius": 3, "partitions": 6}, "at most 2 with 6 partitions"),
        ({"partitions": 10**6}, "from 3 to 1,005"),
        ({"radius": 1e9}, "at most 502"),
    ],
)
def test_flags_that_cannot_work_are_refused(client, tmp_path, flags, refusal):
    with pytest.raises(ReaasError, match=refusal):
        reaas.certify(TRAIN, TEST, tmp_path, client=client, threat="poison", **flags)


def test_texts_go_whole_to_a_pretrained_encoder_and_a_split_is_named(client, command, tmp_path):
    rows = [(f"{word} {'film ' * n}", word) for word in ("good", "bad") for n in range(25)]
    with (tmp_path / "texts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    flags = "certify", "--data", "texts.csv", "--threat", "poison", "--radius", 1
    planned = command(*flags, "--dry-run")
    assert "every text is sent to the service whole" in planned.stderr
    assert "at most 50 " in planned.stdout and queries(client) == 0
    command(*flags, "--out", "out")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["encoder"], summary["encoder_trials"]) == ("tiny", [])
    assert "Rows added before the split" in page(tmp_path / "out")


def test_other_threats_say_that_training_data_is_not_covered(client, tmp_path):
    reaas.certify(TRAIN, TEST, tmp_path, client=client, head="linear", limit=3)
    assert "Not covered.</b> A few planted or mislabelled" in page(tmp_path)
