"""`reaas.certify`: one query a training input, two a test input, and a report."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reaas import schemas
from reaas.certification.choosing import Trial, training_features, try_encoders
from reaas.certification.heads import trained_head
from reaas.certification.options import Options
from reaas.certification.outcome import COLUMNS, TEXT_COLUMNS, Outcome
from reaas.certification.plan import make_plan
from reaas.certification.request import HEAD_FILE, SUMMARY_FILE, Request, open_request
from reaas.certification.steps import certify_inputs
from reaas.client import Client
from reaas.data import Source
from reaas.errors import ReaasError
from reaas.heads import Head, check_pair
from reaas.heads.smoothing import check_sampling
from reaas.report.certification import write_report
from reaas.results import write_csv
from reaas.session import Session

SUMMARY_VERSION = 1


@dataclass(frozen=True)
class _Training:
    encoder: schemas.Encoder
    head: Head
    count: int = 0
    failed: int = 0
    queries: int = 0
    trials: list[Trial] = field(default_factory=list)


def certify(
    train: Source = None,
    test: Source = None,
    out: str | Path | None = None,
    *,
    client: Client | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Certify `test`, write the report, results and head to `out`, and return the summary.

    `options` are the flags of `reaas certify`, such as `encoder="auto"` or `limit=100`;
    `head_from` is `--from`. Calling again after an interruption pays for nothing twice.
    """
    if out is None:
        raise ReaasError("give a folder for the results with --out")
    client, out = client or Client(), Path(out)
    request = open_request(client, train, test, Options(**options))
    _check_head(request)
    out.mkdir(parents=True, exist_ok=True)
    with client.session(resume=out / "certify") as session:
        if not session.journal.entries:
            make_plan(request, client.account()).check_quota()
        for note in request.notes:
            session.progress.say(note)
        training = _prepare_head(session, request)
        encoder, head = training.encoder, training.head
        features = session.run("Test features", "features", request.test, encoder)
        outcome = certify_inputs(
            session, request, encoder, head, request.test, features, attack=request.options.attack
        )
        for line in outcome.answers.failures():
            session.progress.say(f"Counted as wrong: {line}")
        summary = _summarise(request, training, outcome, features.queries)
        head.save(out / HEAD_FILE, encoder_digest=encoder.digest)
        extra = TEXT_COLUMNS * outcome.is_text + ["attack_radius"] * request.options.attack
        write_csv(out / "results.csv", COLUMNS + extra, outcome.rows())
        (out / SUMMARY_FILE).write_text(json.dumps(summary, indent=2) + "\n")
        write_report(out / "report.html", client, request, encoder, outcome, summary)
    return summary


def _check_head(request: Request) -> None:
    options, saved = request.options, request.saved_head
    certifier = saved.certifier if saved else check_pair(request.head_kind, options.certifier)
    if certifier == "smoothing":
        check_sampling(options.samples, options.alpha)
    if certifier == "crown" and options.tradeoff is not None:
        raise ReaasError("--tradeoff has no meaning for the crown certifier")


def _prepare_head(session: Session, request: Request) -> _Training:
    if request.saved_head is not None:
        return _Training(request.encoders[0], request.saved_head)
    train = request.train
    assert train is not None and train.labels is not None
    trials = try_encoders(session, request, train) if len(request.encoders) > 1 else []
    if trials:
        encoder = trials[0].encoder
        session.progress.say(
            f"Going on with {encoder.name}; choosing cost {_cost(trials):,} queries"
        )
        features = training_features(session, train, trials[0])
    else:
        encoder = request.encoders[0]
        features = session.run("Training features", "features", train, encoder)
    values = features.require_features()
    for line in features.failures():
        session.progress.say(f"Left out of training: {line}")
    head = trained_head(session, request, encoder, values, train.labels)
    return _Training(encoder, head, len(train), len(features.errors), features.queries, trials)


def _cost(trials: list[Trial]) -> int:
    """The winner's features are used for training, so they are no cost of choosing."""
    return sum(trial.queries for trial in trials) - trials[0].features.queries if trials else 0


def _summarise(
    request: Request, training: _Training, outcome: Outcome, feature_queries: int
) -> dict[str, Any]:
    encoder, head = training.encoder, training.head
    spent = {
        "training": training.queries,
        "test": feature_queries + outcome.answers.queries,
        "choosing_encoder": _cost(training.trials),
    }
    return {
        **outcome.figures(request.options.radii or outcome.usual_radii()),
        "queries": {"per_training_input": int(training.count > 0), "per_test_input": 2},
        "queries_spent": {**spent, "total": sum(spent.values())},
        "training_count": training.count,
        "training_failed": training.failed,
        "modality": request.test.modality,
        "resize": request.resize,
        "encoder": encoder.name,
        "encoder_digest": encoder.digest,
        "encoder_trials": [trial.figures() for trial in training.trials],
        "method": request.options.method or encoder.default_method,
        "head": head.kind,
        "head_settings": head.settings,
        "certifier": head.certifier,
        "failure_probability": outcome.failure_probability,
        "version": SUMMARY_VERSION,
    }
