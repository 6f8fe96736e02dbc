"""`reaas stress`."""

import csv
import html

import numpy as np
import pytest

import reaas
from reaas.certification.stress.changes import IMAGE_CHANGES, text_changes
from reaas.certification.stress.run import Stress
from reaas.certification.threats import THREATS
from reaas.cli import stress as command
from reaas.errors import ReaasError
from tests.answers.conftest import spent
from tests.client.digits import digits

TEST = digits(slice(300, 330))


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    reaas.certify(digits(slice(300)), TEST, out, client=client, head="linear", tradeoff=0.05)
    return out


def rows_of(folder):
    with (folder / "stress.csv").open() as file:
        return list(csv.DictReader(file))


def test_every_change_is_counted_by_class_and_added_to_the_report_once(client, folder):
    stress, before = Stress(client, folder, TEST, 12, 0), spent(client)
    planned = stress.plan().queries
    assert spent(client) == before
    found, queries = stress.run()
    # On eight pixels some strengths are the same, and share their jobs.
    assert planned / 2 < queries == spent(client) - before <= planned == 22 * 12 * 2
    rows = rows_of(folder)
    assert ",".join(rows[0]) == "change,strength,class,count,right,declined,wrong"
    assert len({(row["change"], row["strength"]) for row in rows}) == 22
    for row in rows:
        assert int(row["count"]) == int(row["right"]) + int(row["declined"]) + int(row["wrong"])
    by_step = {(tried.change.name, tried.strength): tried for tried in found}
    assert by_step["none", 0].total("right") > by_step["shift", 0.15].total("right")
    assert by_step["noise", 0.25].covered >= 10 and by_step["shift", 0.15].covered == 0
    assert not any(tried.broken for tried in found)
    stress._write(found)
    page = html.unescape((folder / "report.html").read_text())
    assert page.count("Tested, not proven") == 1 and "Do not rely" not in page


def test_another_label_inside_a_radius_fails_loudly(client, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "connect", lambda: client)
    monkeypatch.setattr("reaas.certification.stress.run.IMAGE_CHANGES", IMAGE_CHANGES[5:6])
    monkeypatch.setattr(THREATS["l2"], "distance", lambda *change: 1e-9)
    np.savez(tmp_path / "test.npz", images=TEST[0], labels=TEST[1])
    with pytest.raises(ReaasError, match=r"A CERTIFICATE FAILED: input .* under shift"):
        command.stress.__wrapped__(folder, str(tmp_path / "test.npz"), limit=12)
    assert "inside a certified radius. Do not rely" in (folder / "report.html").read_text()


def test_texts_are_respelt_and_padded_the_same_way_each_time(client, tmp_path):
    texts = ["good great good nice film"] * 6 + ["bad awful bad poor plot"] * 6
    data = [f"{text} {'the ' * n}" for n, text in enumerate(texts)], [1] * 6 + [0] * 6
    reaas.certify(data, data, tmp_path, client=client, certifier="edits", encoder="words", radius=1)
    stress = Stress(client, tmp_path, data, 100, 0)
    planned = stress.plan().queries
    found, queries = stress.run()
    by_step = {(tried.change.name, tried.strength): tried for tried in found}
    assert 0 < queries == planned and not any(tried.broken for tried in found)
    assert by_step["typos", 1].covered > 0 == by_step["padding", 40].covered
    assert by_step["padding", 40].total("wrong") == 12 == by_step["none", 0].total("right")
    first = rows_of(tmp_path)
    Stress(client, tmp_path, data, 100, 0).run()
    assert rows_of(tmp_path) == first


def test_unlabelled_inputs_are_refused(client, folder):
    with pytest.raises(ReaasError, match="no labels"):
        Stress(client, folder, TEST[0], 5, 0)


@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 40, 3), (33, 21, 1)])
def test_every_change_keeps_an_images_shape(shape):
    image = np.random.default_rng(0).random(shape)
    for change in IMAGE_CHANGES:
        changed = change.apply(image, change.strengths[-1], np.random.default_rng(0))
        assert changed.shape == shape and (shape == (1, 1, 1) or (changed != image).any())


@pytest.mark.parametrize("change", text_changes(["pad"]), ids=lambda change: change.name)
def test_a_strength_is_the_number_of_words_changed(change):
    text = "a stone lies beside each step to town"
    changed = change.apply(text, 3, np.random.default_rng(0))
    assert len([word for word in changed.split() if word not in text.split()]) == 3
    assert change.apply("", 3, np.random.default_rng(0)).split() in ([], ["pad"] * 3)
