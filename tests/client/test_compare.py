"""`reaas compare`, on folders that the released commit wrote and on made-up runs."""

import html
import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import binomtest
from typer import Exit

from reaas.certification.digests import data_digest
from reaas.certification.outcome import Outcome, save_summary
from reaas.certification.threats import THREATS
from reaas.cli.compare import compare
from reaas.comparison.gate import worse_figures
from reaas.comparison.groups import group_runs
from reaas.comparison.runs import open_runs
from reaas.data import open_dataset
from reaas.errors import ReaasError
from reaas.report.intervals import Share
from reaas.sdk.results import Results
from tests.support.shared import ROOT

RELEASED = ROOT / "tests" / "released" / "stored" / "7a53f9d" / "certify"


def saved_run(folder, radii, side=8, stopped_at=None, classes=("=a", "'b"), data=0, **facts):
    """Every answer is right, and has the radius given. Each run has the rows in its own order."""
    order = np.random.default_rng([*folder.parent.name.encode(), *folder.name.encode()])
    rows = order.permutation(len(radii)).tolist()
    labels, inputs = (
        [classes[row % len(classes)] for row in rows],
        [f"{data}x{row}" for row in rows],
    )
    test = open_dataset((np.zeros((len(radii), 2, 2), np.uint8), labels))
    answers = Results(test.ids, [{"radius": radii[i], "width": side, "height": side} for i in rows])
    outcome = Outcome(
        THREATS["l2"], test, labels, answers, 0.0, stopped_at=stopped_at, input_digests=inputs
    )
    folder.mkdir(parents=True)
    facts |= {"encoder": "e", "queries_spent": {"total": 1}, "radius": stopped_at}
    facts["data"] = {"test_digest": data_digest(inputs, labels), "train": f"train-{data}.npz"}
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
def test_a_lead_is_judged_on_the_inputs_where_the_runs_differ(tmp_path, capsys, more, verdict):
    """Five wins to none has a two-sided chance of 2/32, and six of 2/64."""
    behind = saved_run(tmp_path / "a" / "out", [1.0] * 10 + [0.5] * 10)
    ahead = saved_run(tmp_path / "b" / "out", [1.0] * (10 + more) + [0.1] * (10 - more))
    page = page_of([behind, ahead, behind / ".." / "out"], tmp_path / "page.html")
    assert f"b/out</bdi> certifies the most: {(10 + more) / 20:.1%}, against 50.0%" in page
    assert ("b/out certifies the most" in capsys.readouterr().out) == (more == 6)
    assert verdict in page and "2 runs" in page and 'class="notice' not in page
    assert "<bdi>=a</bdi>" in page and "<bdi>'b</bdi>" in page


def test_runs_that_are_not_alike_are_said_to_be_so(tmp_path):
    stopped = saved_run(tmp_path / "noise", [0.31] * 4, stopped_at=0.3)
    other = saved_run(tmp_path / "bounds", [0.1, 2.0], side=16)
    page = page_of([other, stopped], tmp_path / "page.html")
    assert "None of these can be called the best" in page and "the most" not in page
    assert "not tested on the same images" in page and "differ in size" in page
    ends = [float(it) for it in re.findall(r'<polyline .* ([\d.]+),[\d.]+"', page)]
    assert ends == [100, pytest.approx(100 * 0.3 / 2, abs=0.3)], "no curve goes on past its proofs"
    page = page_of([other, stopped], tmp_path / "page.html", radius="1")
    assert "not sought" in page and "certifies the most" not in page


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"data": 1}, "not tested on the same images"),
        ({"classes": ("'b", "=a")}, "with the same labels"),
        ({"classes": ("cat", "dog")}, "no class in common"),
        ({"head_settings": {"tokeniser": 3}}, "different tokenisers"),
    ],
)
def test_no_winner_is_named_among_unlike_runs(tmp_path, other, reason):
    one = saved_run(tmp_path / "one", [0.1] * 20, head_settings={"tokeniser": 2}, warnings=["<hm>"])
    runs = [one, saved_run(tmp_path / "other", [1.0] * 20, **other)]
    page = page_of(runs, tmp_path / "page.html", json_file=tmp_path / "figures.json")
    assert reason in page and "the most" not in page and "<hm>" in page and "train-0.npz" in page
    groups = json.loads((tmp_path / "figures.json").read_text())["groups"]
    assert {group["best"] for group in groups} == {None}


def test_older_runs_are_not_taken_to_have_the_same_inputs(tmp_path):
    copy = shutil.copytree(RELEASED / "image", tmp_path / "copy")
    assert "has no digest" in page_of([RELEASED / "image", copy], tmp_path / "page.html")


@pytest.mark.parametrize(
    ("data", "lost", "status"), [(0, 6, 3), (0, 5, None), (1, 4, None), (1, 5, 3)]
)
def test_a_fall_in_one_class_fails_the_gate_though_the_whole_is_level(tmp_path, data, lost, status):
    """Paired, six losses have a chance of 1.6% and five 3.1%. Unpaired, five 2.4% and four 5.3%."""
    classes, radii = [*"abcdefghij"], np.ones((20, 10))
    radii[0, 1:] = 0
    first = saved_run(tmp_path / "first", radii.ravel().tolist(), classes=classes)
    radii[0, 1:], radii[:lost, 0] = 1, 0
    last = saved_run(tmp_path / "last", radii.ravel().tolist(), classes=classes, data=data)
    with pytest.raises(Exit) if status else nullcontext() as raised:
        compare([first, last], json_file=tmp_path / "figures.json", fail_if_worse=True)
    worse = json.loads((tmp_path / "figures.json").read_text())["worse"]
    assert [fall["figure"] for fall in worse] == (["certified:a"] if status else [])
    assert (raised and raised.value.exit_code) == status


def test_equally_good_runs_of_many_classes_rarely_fail_the_gate(tmp_path):
    """At a rate of 5%, six of 40 are unlikely. Each class tested at 5% would fail about half."""
    random, classes = np.random.default_rng(0), [f"class {number}" for number in range(20)]
    folders = [
        saved_run(tmp_path / str(number), random.random(600).tolist(), classes=classes)
        for number in range(41)
    ]
    groups = group_runs(runs := open_runs(folders), None)
    assert sum(bool(worse_figures(groups, *pair)) for pair in pairwise(runs)) < 6


def test_the_gate_refuses_what_it_cannot_weigh(tmp_path):
    pets = saved_run(tmp_path / "pets", [1.0] * 2, classes=("cat", "dog"))
    for folders in ([pets], [pets, RELEASED / "text"], [pets, RELEASED / "image"]):
        with pytest.raises(ReaasError, match="--fail-if-worse"):
            compare(folders, fail_if_worse=True)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("summary.json", lambda text: text[:40], "is damaged"),
        ("summary.json", lambda text: text.replace('"version": 1', '"version": 2'), "newer"),
        ("results.csv", lambda text: text.replace(",", ";"), "spreadsheet"),
        ("results.csv", lambda text: text.rsplit("\n", 2)[0], "cut short"),
        ("results.csv", lambda text: text.replace("\n0,0,0", "\n0,0,1"), "edited"),
        ("results.csv", lambda text: re.sub(r"(\n0,0,0,[\d.]+,)", r"\g<1>9", text), "edited"),
        ("summary.json", lambda text: re.sub(r'("0.125": )[\d.]+', r"\g<1>0.99", text), "edited"),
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
