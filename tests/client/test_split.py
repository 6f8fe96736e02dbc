"""`certify --data`, and what is said while a folder is read."""

import re
from collections import Counter

import pytest

import reaas
from reaas import progress
from reaas.data import open_dataset
from reaas.data.preparing import hold_out
from reaas.errors import ReaasError
from tests.client.conftest import queries
from tests.client.digits import digits
from tests.client.files import encoded, read_results

SIZES = {"many": 50, "some": 10, "two": 2, "one": 1}
LABELS = [label for label, count in SIZES.items() for _ in range(count)]
IDS = [f"text {number}" for number in range(len(LABELS))]


def texts(order=slice(None)):
    return open_dataset({"texts": IDS[order], "labels": LABELS[order], "ids": IDS[order]})


@pytest.fixture
def folder(tmp_path):
    for number, (image, label) in enumerate(zip(*digits(slice(60)), strict=True)):
        (place := tmp_path / "digits" / f"class {label % 3}").mkdir(parents=True, exist_ok=True)
        (place / f"{number}.png").write_bytes(encoded(image))
    return tmp_path / "digits"


def test_every_class_is_split_and_no_input_is_in_both_parts():
    train, test = hold_out(texts(), 0.2, seed=0)
    assert Counter(test.labels) == {"many": 10, "some": 2, "two": 1}
    assert sorted([*train, *test]) == sorted(IDS) and list(test) == test.ids
    assert Counter(hold_out(texts(), 0.99, seed=0)[0].labels) == dict.fromkeys(SIZES, 1)


def test_the_split_follows_the_seed_and_not_the_order():
    first = set(hold_out(texts(), 0.2, seed=0)[1].ids)
    assert first == set(hold_out(texts(slice(None, None, -1)), 0.2, seed=0)[1].ids)
    assert first != set(hold_out(texts(), 0.2, seed=-1)[1].ids)


def test_one_folder_is_split_counted_and_named(client, command, folder, tmp_path):
    planned = command("certify", "--data", "digits", "--split", 0.25, "--dry-run")
    assert "digits: 60 images in 3 classes" in planned.stderr
    trained, tested = map(int, re.search(r"(\d+) to train, (\d+) to test", planned.stderr).groups())
    assert (trained + tested, tested) == (60, pytest.approx(15, abs=1))

    options = {"encoder": "flat", "head": "linear", "tradeoff": 0.05, "limit": 10}
    summary = reaas.certify(data=folder, split=0.25, out=tmp_path, client=client, **options)
    assert summary["data"].pop("train_digest") != summary["data"].pop("test_digest")
    assert summary["data"] == {"train": "digits", "test": "digits", "split": 0.25, "seed": 0}
    assert queries(client) == trained + 2 * 10
    held_out, rows = hold_out(open_dataset(folder), 0.25, 0)[1].ids, read_results(tmp_path)
    assert {row["id"] for row in rows} < set(held_out)
    assert len({row["label"] for row in rows}) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (IDS, LABELS), "split": 20}, "between 0 and 1"),
        ({"data": (IDS, LABELS), "test": IDS}, "takes the place of"),
        ({"data": (IDS, LABELS), "head_from": "run"}, "takes the place of"),
        ({"train": (IDS, LABELS), "test": IDS, "split": 0.2}, "goes with --data"),
        ({"data": IDS}, "has no labels"),
        ({"data": (IDS, IDS)}, "only one input"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(client, tmp_path, options, message):
    with pytest.raises(ReaasError, match=message):
        reaas.certify(out=tmp_path, client=client, **options)
    assert queries(client) == 0


def test_a_slow_folder_shows_progress_and_then_its_count(folder, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    part = folder.rename(folder.with_name("test"))
    name = open_dataset(part, progress=progress.Progress(shown=True)).name
    assert name == f"{folder.parent.name}/test"
    lines = capsys.readouterr().err.splitlines()
    found = "60 images in 3 classes: 'class 0', 'class 1', 'class 2'."
    assert (lines[0], lines[-1]) == (f"Reading {name}: 1 so far, 00:00", f"{name}: {found}")
