"""--radius, --encoder auto, and a certifier that the pipeline has never seen."""

import html
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.stats import binom

import reaas
from reaas.certification import choosing
from reaas.certification.method import Estimate, Fitted, Method
from reaas.certification.methods.bounds.method import ByBounds
from reaas.certification.options import CertifyOptions, MethodOptions, flag
from reaas.certification.outcome import Outcome
from reaas.certification.pipeline import run
from reaas.certification.plan import make_plan
from reaas.certification.probe import left_out_guesses
from reaas.certification.request import open_request
from reaas.cli import account
from reaas.errors import USELESS_RADII, ReaasError
from tests.client.conftest import queries
from tests.client.digits import digits

TRAIN, TEST = digits(slice(300)), digits(slice(300, 400))
TEXTS = (["a good film", "a bad plot"] * 2, [1, 0] * 2)
QUICK = {"head": "linear", "tradeoff": 0.05}


@pytest.fixture
def served(client, monkeypatch):
    """`deep` has useless radii here, and `plain` has no F2IPerturb."""
    rows = {it.name: it for it in client.encoders() if it.name != "paper"}  # another file adds it
    plain = {"name": "plain", "methods": [], "default_method": "", "noise": (0.2, 0.8)}
    rows["plain"] = rows["narrow"].model_copy(update=plain | {"kinds": ["features", "samples"]})
    rows["deep"].warnings = [f"{USELESS_RADII}."]
    monkeypatch.setattr(client, "encoders", lambda: list(rows.values()))
    return rows


def planned(client, **options):
    request = open_request(client, TRAIN, TEST, CertifyOptions.of(**options))
    return request, make_plan(request, client.account())


def test_auto_passes_over_what_it_cannot_use_and_is_no_dearer_for_it(client, served):
    request, plan = planned(client, encoder="auto")
    assert [it.encoder.name for it in request.candidates] == ["flat", "narrow"]
    assert plan.queries == 300 + 200 + 300 + 2 * 75
    with pytest.raises(ReaasError, match="plain has no F2IPerturb"):
        planned(client, encoder="plain", certifier="margin")
    del served["flat"], served["narrow"]
    with pytest.raises(ReaasError, match=f"no served encoder suits; on deep, {USELESS_RADII}"):
        planned(client, encoder="auto")


def test_warnings_are_listed_planned_and_reported(client, served, tmp_path, monkeypatch, capsys):
    warning = f"Warning for deep: {USELESS_RADII}."
    request, _ = planned(client, encoder="deep", limit=2, **QUICK)
    assert request.notes == [warning]
    run(client, request, tmp_path)
    assert warning in html.unescape((tmp_path / "report.html").read_text())
    spent = queries(client)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="too small"):
        client.f2iperturb(TEST[0][:1], [1.0], encoder="deep")
    assert queries(client) == spent
    monkeypatch.setattr(account, "connect", lambda: client)
    account.encoders()
    listing = capsys.readouterr().out
    assert warning in listing and "features, samples" in listing and "0.2 to 0.8" in listing


@pytest.mark.parametrize("choice", [{"radius": 0.15}, {"encoder": "auto"}])
def test_a_restricted_encoder_is_never_chosen_unasked(client, served, choice):
    served["flat"].terms, served["flat"].restricted = "For research only.", True
    terms = "The terms of flat: For research only."
    request, _ = planned(client, **choice)
    assert "flat" not in {method.encoder.name for method in request.candidates}
    said = "\n".join(request.remarks)
    assert "Passing over flat: the terms of flat restrict its use" in said and terms not in said
    assert f"Passing over deep: on deep, {USELESS_RADII}" in said or "radius" in choice
    request, _ = planned(client, **choice, allow_restricted=True)
    assert request.candidates[0].encoder.name == "flat" and terms in request.remarks
    del served["narrow"], served["deep"], served["plain"]
    with pytest.raises(ReaasError, match=r"no served encoder suits.*--allow-restricted"):
        planned(client, **choice)


def test_the_terms_of_the_default_encoder_are_said_before_any_query(client, served, tmp_path):
    served["flat"].terms, served["flat"].restricted, spent = "For research only.", True, {}
    client.encoder = lambda name, modality: served[name or "flat"]
    client.progress.say = lambda line: spent.setdefault(line, queries(client))
    assert reaas.certify(TRAIN, TEST, tmp_path, client=client, **QUICK)["encoder"] == "flat"
    assert spent["The terms of flat: For research only."] == 0


def test_a_job_that_two_steps_share_is_counted_once(client, served, tmp_path):
    del served["narrow"], served["deep"], served["plain"]
    served["twin"] = served["flat"].model_copy(update={"name": "twin", "default": False})
    summary = reaas.certify(TRAIN, TEST, tmp_path / "twins", client=client, encoder="auto", **QUICK)
    assert len(summary["encoder_trials"]) == 2
    assert summary["queries_spent"]["total"] == (before := queries(client))
    summary = reaas.certify(TEST, TEST, tmp_path / "same", client=client, **QUICK)
    assert summary["queries_spent"]["total"] == queries(client) - before == 200


def test_a_radius_picks_the_encoder_and_leads_the_report(client, served, tmp_path):
    request, plan = planned(client, radius=0.15, head="linear")
    summary = run(client, request, tmp_path)
    assert [it["encoder"] for it in summary["encoder_trials"]] == ["flat", "narrow"]
    assert plan.queries == 950 + 2 * 100
    # The weaker one gets no further than its probe, on half of the sample.
    assert queries(client) == summary["queries_spent"]["total"] == plan.queries - 475 + 150
    assert (summary["radius"], summary["threat"]) == (0.15, "l2")
    headline = (tmp_path / "report.html").read_text().split("<h1>")[1].split("</h1>")[0]
    assert f"{summary['certified_accuracy']['0.15']:.1%}" in headline and "up to 0.15" in headline
    right, (low, high) = round(100 * summary["accuracy"]), summary["accuracy_interval"]
    tails = binom.sf(right - 1, 100, low), binom.cdf(right, 100, high)
    assert tails == pytest.approx((0.025, 0.025))


def test_a_probe_learns_what_is_not_linear_and_nothing_from_a_rows_own_label():
    random = np.random.default_rng(0)
    features = random.standard_normal((200, 4), np.float32)
    crosswise, unrelated = (features[:, 0] * features[:, 1] > 0) * 1, random.integers(2, size=200)
    assert (left_out_guesses(features, crosswise) == crosswise).mean() > 0.85
    assert (left_out_guesses(features, unrelated) == unrelated).mean() < 0.6


def test_a_dry_run_expects_the_likely_winner_at_the_learnt_pace(client, served):
    del served["plain"], served["deep"]
    flat, narrow = served["flat"], served["narrow"]
    narrow.seconds_per_input[f"f2iperturb/{narrow.default_method}"] = 3
    _, plan = planned(client, radius=0.15)
    assert plan.compute_seconds < 8 and plan.seconds_by_winner["narrow"] > 300
    before = planned(client, radius=0.15, encoder="flat")[1]
    served["flat"].pace = dict.fromkeys(flat.seconds_per_input, 3.0)
    client.encoder = lambda name, modality: served[name]
    after = planned(client, radius=0.15, encoder="flat")[1]
    assert after.compute_seconds == pytest.approx(3 * before.compute_seconds)
    assert after.queries == before.queries


@pytest.mark.parametrize(("radius", "searches"), [(1e-6, 0), (1e3, 4), (1e-3, 20)])
def test_a_slow_encoder_is_searched_only_while_it_could_win(
    client, served, radius, searches, tmp_path, monkeypatch
):
    monkeypatch.setattr(choosing, "ceiling", lambda right: 1.0)
    del served["plain"], served["deep"]
    narrow = served["narrow"]
    narrow.seconds_per_input[f"f2iperturb/{narrow.default_method}"] = 10
    if searches == 20:  # the first of two slow ones has no score to beat
        served["flat"].seconds_per_input["f2iperturb/lipschitz"] = 10
        served["flat"].default, narrow.default = False, True
    request, plan = planned(client, radius=radius, head="linear", limit=2)
    summary = run(client, request, tmp_path)
    assert {it["encoder"]: it["queries"] for it in summary["encoder_trials"]}[
        "narrow"
    ] == 300 + searches
    assert queries(client) == summary["queries_spent"]["total"] <= plan.queries


def test_a_larger_radius_gets_a_larger_tradeoff_which_certifies_more_there(client, tmp_path):
    options = {"client": client, "encoder": "flat", "head": "linear", "radii": [0.3]}
    near, far = (
        reaas.certify(TRAIN, TEST, tmp_path / str(r), radius=r, **options) for r in (0.01, 0.3)
    )
    assert near["head_settings"]["tradeoff"] < far["head_settings"]["tradeoff"]
    assert near["certified_accuracy"]["0.3"] < far["certified_accuracy"]["0.3"]


def test_a_radius_in_words_is_a_whole_number(client, tmp_path):
    with pytest.raises(ReaasError, match="whole number"):
        reaas.certify(TEXTS, TEXTS, tmp_path, client=client, radius=1.5)
    assert queries(client) == 0
    summary = reaas.certify(TEXTS, TEXTS, tmp_path, client=client, radius=4.0, **QUICK)
    assert (summary["threat"], next(iter(summary["certified_accuracy"]))) == ("synonyms", "4")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sigma": 0.5, "certifier": "margin"}, "--sigma has no meaning for the margin certifier"),
        ({"certifier": "crown", "tradeoff": 0.1}, "--tradeoff has no meaning for the crown"),
        ({"certifier": "nope"}, "no certifier 'nope'; choose from margin"),
        ({"threat": "nope"}, "--threat is one of sticker, l2, "),
        ({"threat": "edits", "certifier": "margin"}, "edits is not what the margin certifier"),
        ({"threat": "synonyms"}, "synonyms does not apply to images"),
        ({"radius": "a lot"}, "--radius takes numbers"),
        ({"radius": float("nan")}, "--radius must be a positive"),
    ],
)
def test_an_option_that_does_not_fit_is_refused_by_name(client, options, cause):
    with pytest.raises(ReaasError, match=cause):
        planned(client, **options)


@dataclass(frozen=True)
class UnprovenOptions(MethodOptions):
    names, threats = ("unproven",), ("l2",)

    motto: str = flag(str, "What it keeps.", "kept")


class Unproven(Method):
    """Answers from features, with radius 0, and keeps a file of its own."""

    declared, plain_queries, sentences = UnprovenOptions, 0, "methods/bounds/sentences.html"

    def estimate(self, train, test):
        return Estimate(len(train or ()), len(test), 0.0)

    def fit(self, purchases, data):
        features = purchases.features("Training", data).features
        return Fitted(
            replace(reaas.train_head(features, data.labels, **QUICK), certifier=self.name)
        )

    def certify(self, purchases, head, inputs):
        results = purchases.features("Test", inputs)
        predictions = ByBounds.adopt(head).predict(np.asarray(results.features))
        restored = self.run.head_from and (self.run.head_from / "own.txt").read_text()
        summary = {"method": None, "restored": restored}
        return Outcome(self.threat, inputs, predictions, results, 0.0, summary=summary)

    def keep(self, out, head):
        super().keep(out, head)
        (out / "own.txt").write_text(self.options.motto)


def test_a_new_certifier_joins_trials_and_is_found_from_its_head(client, served, tmp_path):
    def opened(train=TRAIN, **options):
        return open_request(client, train, TEST, CertifyOptions.of(**options), [ByBounds, Unproven])

    assert {it.name for it in opened(encoder="auto").candidates} == {"margin"}
    assert [it.name for it in opened(encoder="deep").candidates] == ["margin"]
    assert [it.name for it in opened(encoder="deep", radius=1).candidates] == ["unproven"]
    request = opened(encoder="narrow", radius=0.001)
    summary = run(client, request, tmp_path)
    assert [it["certifier"] for it in summary["encoder_trials"]] == ["margin", "unproven"]
    assert queries(client) == summary["queries_spent"]["total"]
    assert queries(client) <= make_plan(request, client.account()).queries
    run(client, opened(encoder="plain", motto="its own flag"), tmp_path)
    again = run(client, opened(None, head_from=tmp_path), tmp_path / "again")
    assert (again["certifier"], again["restored"]) == ("unproven", "its own flag")
