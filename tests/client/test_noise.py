"""The noise certifier through the service, on a linear encoder whose true radii are known."""

import csv
import json

import numpy as np
import pytest
import torch
from scipy.stats import binom

import reaas
from models import ImageEncoder, save_encoder
from reaas.bounds import Flatten, Graph, Linear
from reaas.certification.head import Head
from reaas.certification.methods.noise import rounds, sequential
from reaas.certification.options import CertifyOptions
from reaas.certification.plan import make_plan
from reaas.certification.request import open_request
from reaas.errors import ReaasError
from reaas.sdk.session import Session
from tests.client.conftest import Service, queries
from tests.pretrained.folders import image_folder
from tests.support.stack import running_stack

# The feature that decides is the sum of the pixels, over the root of their number.
ROWS = torch.stack([torch.ones(48), torch.arange(48) % 2 - 0.5]).double()
LINEAR = ImageEncoder(Graph.chain((3, 4, 4), [Flatten(), Linear(ROWS / 48**0.5)]), [0.5], [0.25])
SIGMA, ALPHA = 0.25, 0.2


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("noise")
    save_encoder(LINEAR, home / "linear")
    encoders = {"linear": home / "linear", "pretrained": image_folder(home / "model")}
    with running_stack(home, encoders=encoders) as stack:
        yield Service(stack)


def results(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))


def interrupt_after(monkeypatch, jobs):
    real, calls = Session.run, iter(range(10**6))

    def run(*arguments, **fields):
        answers = real(*arguments, **fields)
        if next(calls) == jobs - 1:
            raise KeyboardInterrupt
        return answers

    monkeypatch.setattr(Session, "run", run)


def false_radii(client, folder, shape, resumed_by=None, count=300):
    """How many of the images get more than their distance to the boundary, which is the truth.

    The radius asked for is that very distance, so every stop at a proof is a false one.
    """
    graph = Graph.chain((2,), [Linear(torch.tensor([[-1.0, 0], [1, 0]]).double())])
    head = Head("linear", "noise", ["dark", "light"], graph, {"sigma": SIGMA})
    head.save(folder / "head.safetensors", client.encoder("linear").digest)
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    slope = LINEAR.exact_features(units)[:, 0] - LINEAR.exact_features(0 * units[:1])[0, 0]
    images = np.full((count, *shape), 0.5 + 0.7 * SIGMA / 48**0.5)
    distance = float(LINEAR.exact_features(images[:1])[0, 0] / slope.norm())
    options = {"head_from": folder, "radius": distance, "alpha": ALPHA, "max_draws": 200}
    if resumed_by:
        interrupt_after(resumed_by, jobs=2)
        with pytest.raises(KeyboardInterrupt):
            reaas.certify(None, images, folder / "out", client=client, **options)
    summary = reaas.certify(None, images, folder / "out", client=client, **options)
    rows = results(folder / "out")
    assert (
        queries(client) >= summary["queries_spent"]["total"] == sum(int(it["draws"]) for it in rows)
    )
    assert not resumed_by or queries(client) == summary["queries_spent"]["total"]
    return sum(float(it["radius"]) > distance * (it["prediction"] == "light") for it in rows)


def most_false(count=300):
    """A sound certifier exceeds this at most once in a million runs."""
    return binom.isf(1e-6, count, ALPHA)


@pytest.mark.parametrize("shape", [(4, 4, 3), (8, 12, 3), (8, 4, 1), (2, 2, 1)])
def test_a_radius_is_false_no_more_often_than_alpha(shape, client, tmp_path, monkeypatch):
    # Some are false, since alpha is large: the proofs do come up to the true radius.
    assert 5 <= false_radii(client, tmp_path, shape, resumed_by=monkeypatch) <= most_false()


def test_a_wrong_scale_would_be_caught(client, tmp_path, monkeypatch):
    real = rounds.buy_draws

    def as_if_grey_were_not_tripled(*arguments):
        drawn = real(*arguments)
        for values in filter(None, drawn.values):
            values["scale"] *= 3**0.5
        return drawn

    monkeypatch.setattr(rounds, "buy_draws", as_if_grey_were_not_tripled)
    assert false_radii(client, tmp_path, (8, 4, 1)) > most_false()


def test_a_wrong_stopping_rule_would_be_caught(client, tmp_path, monkeypatch):
    def fixed_sample_test(self, share, wins, losses):
        return binom.sf(np.floor(wins) - 1, np.floor(wins) + np.floor(losses), share) <= self.alpha

    monkeypatch.setattr(sequential.SequentialTest, "proves", fixed_sample_test)
    # Among 300 images, this rule could pass for sound.
    assert false_radii(client, tmp_path, (4, 4, 3), count=900) > most_false(900)


def shades(count, seed, side=32):
    """Two classes that differ in colour, which the linear encoder cannot see."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = random.integers(100, 120, (count, side, side, 3), dtype=np.uint8)
    images[labels == 0, ..., 0] += 100
    images[labels == 1, ..., 2] += 100
    return images, labels


TRAIN, TEST = shades(40, 0), shades(12, 1)


def planned(client, train=TRAIN, **options):
    request = open_request(client, train, TEST, CertifyOptions.of(**options))
    return request, make_plan(request, client.account())


def test_a_radius_alone_finds_the_pretrained_encoder_and_resumes_for_nothing(
    client, tmp_path, monkeypatch, command
):
    _, plan = planned(client, radius=0.3)
    interrupt_after(monkeypatch, jobs=8)
    with pytest.raises(KeyboardInterrupt):
        reaas.certify(TRAIN, TEST, tmp_path / "out", client=client, radius=0.3)
    summary = reaas.certify(TRAIN, TEST, tmp_path / "out", client=client, radius=0.3)
    assert (summary["encoder"], summary["certifier"]) == ("pretrained", "noise")
    assert [it["certifier"] for it in summary["encoder_trials"]] == ["noise", "margin"]
    assert summary["certified_accuracy"]["0.3"] == 1 and summary["failure_probability"] == 0.001
    assert list(summary["certified_accuracy"]) == ["0.3", "0.15"]
    assert 20 < summary["draws"]["per_test_input"] < 60
    assert queries(client) == summary["queries_spent"]["total"] <= plan.queries
    assert queries(client) == pytest.approx(plan.expected_queries, rel=0.3)
    assert "samples" not in {job.kind for job in client.jobs()}
    assert "is not the classifier's limit" in (tmp_path / "out" / "report.html").read_text()

    (tmp_path / "new.jsonl").write_text(
        "\n".join(map(json.dumps, [{"pixels": (TEST[0][1] / 255).tolist()}, {"image": "AAAA"}]))
    )
    printed = command("certify", "--from", "out", "--test", "new.jsonl", "--out", "again").stdout
    good, bad = results(tmp_path / "again")
    assert "Draws per test image" in printed and "does not decode" in bad["error"]
    assert good["prediction"] == "1" and float(good["radius"]) > 0.3 and int(good["draws"]) < 60


def test_noise_is_the_default_without_f2iperturb_and_takes_a_given_sigma(client, tmp_path):
    options = {"encoder": "pretrained", "sigma": 0.2, "max_draws": 40, "limit": 4}
    summary = reaas.certify(TRAIN, TEST, tmp_path, client=client, **options)
    assert (summary["sigma"], summary["radius"], summary["accuracy"]) == (0.2, None, 1)
    assert summary["draws"] == {"per_training_input": 16, "per_test_input": 40}
    assert queries(client) == planned(client, **options)[1].queries


def test_choosing_spends_nothing_on_noise_that_cannot_reach_the_radius(client, monkeypatch):
    served = client.encoders()
    next(it for it in served if it.name == "pretrained").noise = (0.2, 0.8)
    monkeypatch.setattr(client, "encoders", lambda: served)
    assert [it.name for it in planned(client, radius=1)[0].candidates] == ["margin", "noise"]
    assert [it.name for it in planned(client, radius=4)[0].candidates] == ["margin"]
    assert [it.name for it in planned(client, encoder="auto")[0].candidates] == ["margin"]
    assert "beyond what 300 draws" in planned(client, radius=4, encoder="pretrained")[0].notes[-1]
    assert "adapted for sigma 0.2" in planned(client, sigma=2, encoder="pretrained")[0].notes[-1]


def test_a_dry_run_gives_both_bills_without_torch(client, tmp_path, command):
    np.savez(tmp_path / "data.npz", images=TRAIN[0], labels=TRAIN[1])
    flags = ["--train", "data.npz", "--test", "data.npz", "--encoder", "pretrained", "--dry-run"]
    done = command("certify", *flags, "--radius", "0.3", python_flags=["-X", "importtime"])
    assert "about 2," in done.stdout and "at most 12,880" in done.stdout
    assert " torch\n" not in done.stderr and queries(client) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sigma": 0}, "--sigma must be above 0"),
        ({"sigma": float("nan")}, "--sigma must be above 0"),
        ({"max_draws": 5}, "--max-draws must be at least 13"),
        ({"tradeoff": 0.1}, "--tradeoff has no meaning for the noise certifier"),
    ],
)
def test_options_that_cannot_certify_are_refused(options, cause, client):
    with pytest.raises(ReaasError, match=cause):
        planned(client, certifier="noise", encoder="pretrained", **options)


def test_a_weak_run_names_the_better_encoder(client, tmp_path, monkeypatch):
    said, data = [], shades(40, 0, side=48)
    monkeypatch.setattr(client.progress, "say", said.append)
    reaas.certify(
        data, shades(40, 1, side=48), tmp_path, client=client, head="linear", tradeoff=0.1
    )
    assert said[-1].startswith("pretrained is served, and may be far more accurate")
    monkeypatch.setattr(client, "encoders", lambda real=client.encoders: real()[:1])
    reaas.certify(
        None, shades(40, 1, side=48), tmp_path / "again", client=client, head_from=tmp_path
    )
    assert "encoders pull photo-small" in said[-1]
