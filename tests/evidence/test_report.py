"""What a report says of ties, warnings and forecasts."""

import re

import pytest

from reaas.certification.classes import ClassRow, marked_weak
from reaas.report.intervals import Share
from tests.client.digits import digits
from tests.client.files import read_results, write_npz
from tests.hosted.heads import file_of, random_head


@pytest.mark.parametrize(
    ("counts", "marked"),
    [([0, 0, 0, 0, 0, 9, 9, 9], 0), ([0, 1, 1, 1, 1, 9, 9, 9], 1), ([0, 1, 1, 2, 2, 9, 9, 9], 3)],
)
def test_no_more_than_a_third_of_the_classes_is_marked_and_no_tie_is_split(counts, marked):
    shares = [Share(count, 9) for count in counts]
    ranked = [ClassRow("name", share, {1: share}, 0, None, share) for share in shares]
    assert marked_weak(ranked, 1, Share(sum(counts), 72)) == ranked[:marked]


def test_a_forecast_is_said_but_not_reported(client, command, tmp_path, monkeypatch):
    monkeypatch.setattr(client.progress, "say", (said := []).append)
    head, words = (
        random_head(3, "edits", settings={"tokeniser": 3}),
        client.encoder("words", "text"),
    )
    (tmp_path / "head.safetensors").write_bytes(file_of(head, words.digest))
    (tmp_path / "short.csv").write_text("text\ngood film\nbad plot\n")
    command("certify --from . --test short.csv --out run")
    assert any("texts are short for" in line for line in said)
    assert "texts are short for" not in (tmp_path / "run/report.html").read_text()


def test_warnings_are_in_the_verdict_and_ties_are_owned(command, tmp_path):
    images, values = digits(slice(200))
    labels = values % 2
    write_npz(tmp_path / "set.npz", images=images, labels=labels)
    command("certify --train set.npz --test set.npz --threat poison --radius 1 --out run")
    page = (tmp_path / "run/report.html").read_text()
    assert page.index("The verdict") < page.index("also in the training data")

    right = [row for row in read_results(tmp_path / "run") if row["label"] == row["prediction"]]
    most = max(int(row["radius"]) for row in right)
    level = {row["id"]: float(row["confidence"]) for row in right if int(row["radius"]) == most}
    section = page.split('id="most"')[1].split("</section>")[0]
    assert f"{len(level)} are level, at {most} row" in section
    shown = [level[name] for name in re.findall(r'<figure title="(\d+)"', section)]
    assert shown == sorted(level.values(), reverse=True)[:6]
