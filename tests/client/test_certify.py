import html
import json
import shutil
from itertools import count

import numpy as np
import pytest

import reaas
from reaas.cli.tables import figure_rows
from reaas.errors import ReaasError
from reaas.report.radius_text import floored
from tests.client.conftest import queries, uploads_left
from tests.client.digits import digits
from tests.client.files import encoded, read_results, write_folder
from tests.client.network import Network

TRAIN, TEST = digits(slice(300)), digits(slice(300, 340))
QUICK = {"encoder": "flat", "head": "linear", "tradeoff": 0.05}


@pytest.fixture(scope="module")
def first(service, tmp_path_factory):
    out, client = tmp_path_factory.mktemp("first"), service.new_client()
    network = Network(client)
    summary = reaas.certify(TRAIN, TEST, out, client=client, radii=[36 / 255, 0.25], **QUICK)
    return out, summary, client, network


def test_a_training_input_costs_one_query_and_a_test_input_two_from_one_upload(first):
    out, summary, client, network = first
    assert queries(client) == summary["queries_spent"]["total"] == 300 + 2 * 40
    assert summary["queries"] == {"per_training_input": 1, "per_test_input": 2}
    assert (network.seen.count("POST /v1/uploads"), uploads_left(client)) == (2, 0)
    files = {"head.safetensors", "report.html", "results.csv", "summary.json", "suspects.csv"}
    assert {path.name for path in out.iterdir()} == files


def test_the_summary_follows_from_the_results(first):
    out, summary, *_ = first
    rows = read_results(out)
    assert (
        ",".join(rows[0])
        == "id,label,prediction,feature_radius,radius,radius_linf,width,height,error,"
        "guess,confidence,declined,input_sha256"
    )
    radii = np.array([float(row["radius"]) * (row["label"] == row["prediction"]) for row in rows])
    assert summary == json.loads((out / "summary.json").read_text())
    assert summary["accuracy"] == np.mean(radii > 0) > 0.7
    assert summary["acr"] == pytest.approx(radii.mean())
    expected = {"0.141": np.mean(radii > 36 / 255), "0.25": np.mean(radii > 0.25)}
    assert summary["certified_accuracy"] == expected
    assert float(rows[0]["radius_linf"]) == pytest.approx(float(rows[0]["radius"]) / 8)


def test_a_saved_head_certifies_unlabelled_inputs_as_it_did_before(first, client, tmp_path):
    summary = reaas.certify(test=TEST[0], out=tmp_path, client=client, head_from=first[0], limit=9)
    assert [summary[name] for name in ("accuracy", "acr", "certified_accuracy")] == [None] * 3
    assert queries(client) == 18
    assert not [name for name, _ in figure_rows(summary) if "certified" in name.lower()]
    assert "Certified at" not in (tmp_path / "report.html").read_text().split("</header>")[1][:2000]
    for new, old in zip(read_results(tmp_path), read_results(first[0])[:9], strict=True):
        assert new["prediction"] == old["prediction"]
        assert float(new["radius"]) == pytest.approx(float(old["radius"]))


@pytest.mark.parametrize("saved", [False, True])
def test_hidden_test_labels_are_taken_as_none(first, client, tmp_path, saved):
    client.progress.say = (said := []).append
    head = {"head_from": first[0]} if saved else {"train": TRAIN, **QUICK}
    summary = reaas.certify(test=(TEST[0][:3], [-1] * 3), out=tmp_path, client=client, **head)
    assert summary["accuracy"] is None
    assert summary["mean_radius"] > 0
    assert any("Every test label is -1" in line for line in said)


def test_a_finished_run_is_replaced_only_when_asked(first, client, tmp_path, monkeypatch):
    out = shutil.copytree(first[0], tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}

    def again(**options):
        return reaas.certify(TEST, TEST[0][:3], out, client=client, **QUICK, **options)

    def dying_in(step):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(f"reaas.certification.pipeline.{step}", lambda *_: 1 / 0)
            again(overwrite=True)

    with pytest.raises(ReaasError, match=r"exists.*--overwrite"):
        again()
    assert queries(client) == 0
    dying_in("chance_notes")  # before it wrote anything, so the earlier run is still there
    with pytest.raises(ReaasError, match="--overwrite"):
        again()
    assert {path: path.read_bytes() for path in before} == before
    dying_in("run_report")
    assert (again()["count"], queries(client)) == (3, 40 + 2 * 3)


def test_a_saved_head_is_refused_on_another_encoder(first, client, tmp_path):
    with pytest.raises(ReaasError, match=r"was trained on encoder .*, not deep"):
        reaas.certify(test=TEST, out=tmp_path, client=client, head_from=first[0], encoder="deep")


def test_a_broken_image_and_a_new_class_count_as_wrong(first, client, tmp_path):
    right = next(
        int(row["id"]) for row in read_results(first[0]) if row["label"] == row["prediction"]
    )
    image, label = encoded(TEST[0][right]), TEST[1][right]
    files = {f"{label}/good.png": image, f"{label}/broken.png": b"junk", "=1+1/new.png": image}
    folder = write_folder(tmp_path / "test", files)
    summary = reaas.certify(test=folder, out=tmp_path, client=client, head_from=first[0])
    broken, _, new = read_results(tmp_path)
    assert (summary["count"], summary["failed"], summary["accuracy"]) == (3, 1, 1 / 3)
    assert "does not decode" in broken["error"] and broken["radius"] == ""
    assert (new["id"], new["label"], queries(client)) == ("'=1+1/new.png", "'=1+1", 4)


def test_labels_that_look_like_slips_are_pointed_out(client, tmp_path):
    labels = ["cat", "dog"] * 149 + ["Cat", "dog"]
    reaas.certify((TRAIN[0], labels), TEST[0][:1], tmp_path, client=client, **QUICK)
    report = html.unescape((tmp_path / "report.html").read_text())
    assert (
        "'Cat', 'cat' look alike" in report and "one training input has the label 'Cat'" in report
    )


def test_a_radius_is_never_shown_larger_than_it_is():
    assert [floored(radius) for radius in (0.79999, 0.3, 12345.0, 0)] == [
        "0.799",
        "0.3",
        "12300",
        "0",
    ]


def test_resizing_is_remembered_with_the_head(client, tmp_path):
    reaas.certify(TRAIN, TEST, tmp_path / "a", client=client, resize=64, limit=2, **QUICK)
    again = reaas.certify(test=TEST, out=tmp_path, client=client, head_from=tmp_path / "a", limit=2)
    assert {row["width"] for row in read_results(tmp_path)} == {"64"}
    assert list(again["certified_accuracy"]) == ["0.282", "0.5", "1"]


def test_an_interruption_after_any_request_pays_for_nothing_twice(first, client, tmp_path):
    """Each run gets one more request that changes something to the service, and then dies."""
    interrupted = set()

    def interrupt(request):
        identity = (request.url, request.headers.get("Idempotency-Key"))
        if request.method != "GET" and identity not in interrupted:
            interrupted.add(identity)
            raise KeyboardInterrupt

    Network(client, after=interrupt)
    for attempt in count():
        try:
            summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, **QUICK)
            break
        except KeyboardInterrupt:
            assert attempt < 10
    assert len(interrupted) == 7  # two uploads, three jobs and two deletions
    assert (queries(client), uploads_left(client)) == (380, 0)
    assert summary["acr"] == pytest.approx(first[1]["acr"])


def test_radii_from_random_noise_are_not_drawn_and_paid_for_again(client, tmp_path):
    def interrupt(request):
        if network.seen.count("POST /v1/f2iperturb") == 1 and request.method == "POST":
            raise KeyboardInterrupt

    network = Network(client, after=interrupt)
    options = {"encoder": "flat", "certifier": "smoothing", "tradeoff": 0.1, "samples": 200}
    with pytest.raises(KeyboardInterrupt):
        reaas.certify(TRAIN, TEST, tmp_path, client=client, **options)
    summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, **options)
    assert queries(client) == 380 - summary["abstained"]
    assert (summary["head"], summary["failure_probability"]) == ("mlp", pytest.approx(0.001))


def test_auto_goes_on_with_the_best_encoder_and_buys_its_sample_once(
    first, client, tmp_path, monkeypatch
):
    monkeypatch.setattr("reaas.certification.choosing._LEAST_TRIAL", 120)
    served = [client.encoder("narrow"), client.encoder("flat")]
    monkeypatch.setattr(client, "encoders", lambda: served)
    summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, **QUICK | {"encoder": "auto"})
    assert [trial["encoder"] for trial in summary["encoder_trials"]] == ["flat", "narrow"]
    assert summary["acr"] == pytest.approx(first[1]["acr"])
    spent = {row.encoder: row.queries for row in client.usage(by="encoder")}
    assert spent == {"flat": 380 + 30, "narrow": 60}  # which its probe rules out
    assert summary["queries_spent"]["choosing_encoder"] == 90


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"train": TRAIN[0]}, "has no labels"),
        ({"train": (TRAIN[0], [1] * 300)}, "one class"),
        ({"train": None}, "either --train"),
        ({"test": (TEST[0], ["cat"] * 40)}, r"no test label \('cat'\)"),
        ({"test": ["a text"]}, "training data is images and the test texts"),
        ({"certifier": "crown"}, "certified by margin"),
        ({"head": "mlp", "certifier": "smoothing", "samples": 3}, "never"),
        ({"method": "nope"}, "flat offers .*lipschitz"),
        ({"limit": 0}, "--limit"),
        ({"radii": [-1]}, "--radii"),
    ],
)
def test_a_mistake_is_named_before_any_query_is_spent(client, tmp_path, change, cause):
    with pytest.raises(ReaasError, match=cause):
        reaas.certify(
            **{"train": TRAIN, "test": TEST, **QUICK, **change}, out=tmp_path, client=client
        )
    assert not [*client.jobs()]


@pytest.mark.parametrize("name", ["suspects.csv", "stress.csv"])
def test_a_file_that_a_run_would_replace_or_remove_is_kept(client, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ReaasError, match=f"{name} exists"):
        reaas.certify(TRAIN, TEST, tmp_path, client=client, **QUICK)
    assert (tmp_path / name).read_text() == "mine"
