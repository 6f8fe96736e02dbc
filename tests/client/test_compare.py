"""`reaas compare`, on folders that the released commit wrote and on made-up runs."""

import html
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import binomtest

from reaas.certification.outcome import Outcome, save_summary
from reaas.certification.threats import THREATS
from reaas.cli.compare import compare
from reaas.comparison import group_runs, open_runs
from reaas.data import open_dataset
from reaas.errors import ReaasError
from reaas.report.intervals import Share
from reaas.sdk.results import Results
from tests.support.shared import ROOT

RELEASED = ROOT / "tests" / "released" / "stored" / "7a53f9d" / "certify"


def saved_run(folder, radii, side=8, stopped_at=None):
    """Every answer is right, and has the radius given."""
    labels = [("=a", "'b")[number % 2] for number in range(len(radii))]
    test = open_dataset((np.zeros((len(radii), 2, 2), np.uint8), labels))
    answers = Results(test.ids, [{"radius": it, "width": side, "height": side} for it in radii])
    outcome = Outcome(THREATS["l2"], test, labels, answers, 0.0, stopped_at=stopped_at)
    folder.mkdir(parents=True)
    facts = {"encoder": "e", "queries_spent": {"total": 1}, "radius": stopped_at}
    outcome.save(folder)
    save_summary(folder, outcome.figures([0.5]) | facts)
    return folder


def page_of(folders, out, **options):
    compare(folders, out, **options)
    return html.unescape(out.read_text())


def test_released_folders_are_compared_without_torch_or_a_service(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "reaas.cli", "compare"]
    folders, out = [RELEASED / "image", RELEASED / "text"], tmp_path / "new" / "both.html"
    done = subprocess.run([*command, *folders, "--out", out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
    assert " jinja2\n" in done.stderr and " torch\n" not in done.stderr
    assert "2 groups, which cannot be compared" in out.read_text()
    for group, folder in zip(group_runs(open_runs(folders), None), folders, strict=True):
        stored = json.loads((folder / "summary.json").read_text())["certified_accuracy"]
        found = [group.certified(group.runs[0], radius).value for radius in group.radii]
        assert found == list(stored.values())
    assert open_runs(folders)[0].radii[0] == 36 / 255 / 4


@pytest.mark.parametrize(("more", "verdict"), [(5, "may be chance"), (6, "more than chance")])
def test_a_lead_is_judged_on_the_inputs_where_the_runs_differ(tmp_path, more, verdict):
    """Five wins to none has a two-sided chance of 2/32, and six of 2/64."""
    behind = saved_run(tmp_path / "a" / "out", [1.0] * 10 + [0.5] * 10)
    ahead = saved_run(tmp_path / "b" / "out", [1.0] * (10 + more) + [0.1] * (10 - more))
    page = page_of([behind, ahead, behind / ".." / "out"], tmp_path / "page.html")
    assert f"b/out</bdi> certifies the most: {(10 + more) / 20:.1%}, against 50.0%" in page
    assert verdict in page and "2 runs" in page and 'class="notice' not in page
    assert "<bdi>=a</bdi>" in page and "<bdi>'b</bdi>" in page


def test_runs_that_are_not_alike_are_said_to_be_so(tmp_path):
    stopped = saved_run(tmp_path / "noise", [0.31] * 4, stopped_at=0.3)
    other = saved_run(tmp_path / "bounds", [0.1, 2.0], side=16)
    page = page_of([other, stopped], tmp_path / "page.html")
    assert "noise</bdi> certifies the most: 100.0%" in page and "chance explains" not in page
    assert "not tested on the same images" in page and "differ in size" in page
    ends = [float(it) for it in re.findall(r'<polyline .* ([\d.]+),[\d.]+"', page)]
    assert ends == [100, pytest.approx(100 * 0.3 / 2, abs=0.3)], "no curve goes on past its proofs"
    page = page_of([other, stopped], tmp_path / "page.html", radius="1")
    assert "not sought" in page and "certifies the most" not in page


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("summary.json", lambda text: text[:40], "is damaged"),
        ("summary.json", lambda text: text.replace('"version": 1', '"version": 2'), "newer"),
        ("results.csv", lambda text: text.replace(",", ";"), "spreadsheet"),
        ("results.csv", lambda text: text.rsplit("\n", 2)[0], "cut short"),
        ("results.csv", lambda text: text.replace("\n0,0,0", "\n0,0,1"), "edited"),
    ],
)
def test_a_folder_that_was_changed_is_refused(tmp_path, name, change, message):
    folder = shutil.copytree(RELEASED / "image", tmp_path / "run")
    (folder / name).write_text(change((folder / name).read_text()))
    with pytest.raises(ReaasError, match=message):
        compare([folder], tmp_path / "page.html")


def test_what_cannot_be_compared_or_would_be_overwritten_is_refused(tmp_path):
    text = shutil.copytree(RELEASED / "text", tmp_path / "text")
    (text / "report.html").write_text("its own")
    for folder, out, radius, message in [
        (RELEASED / "interrupted", "page.html", None, "a finished run"),
        (text, "text/report.html", None, "add --overwrite"),
        (text, "text/summary.json", None, "ends in .html"),
        (text, "page.html", "0.5", "whole number"),
        (text, "page.html", "-1", "positive"),
    ]:
        with pytest.raises(ReaasError, match=message):
            compare([folder], tmp_path / out, radius)


def test_another_runs_report_is_replaced_only_if_asked(tmp_path):
    report = tmp_path / "report.html"
    report.write_text("<title>Certified robustness on pets</title>")
    with pytest.raises(ReaasError, match="add --overwrite"):
        compare([RELEASED / "image"], report)
    assert "pets" in report.read_text()
    assert "Comparison of 1 run" in page_of([RELEASED / "image"], report, overwrite=True)
    assert "Comparison of 2 runs" in page_of([RELEASED / "image", RELEASED / "text"], report)


@pytest.mark.parametrize(("count", "total"), [(0, 1), (1, 1), (3, 7), (447, 500)])
def test_an_interval_is_the_exact_one(count, total):
    assert Share(count, total).interval == pytest.approx(binomtest(count, total).proportion_ci())
