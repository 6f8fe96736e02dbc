"""`reaas.certify`: the steps that every certifier goes through."""

from pathlib import Path
from typing import Any

from reaas.certification.advice import better_encoder
from reaas.certification.chance import chance_notes
from reaas.certification.choosing import choosing_cost, run_trials
from reaas.certification.methods.options import CertifyOptions
from reaas.certification.plan import make_plan
from reaas.certification.report import write_report
from reaas.certification.request import CertifyRequest, open_request
from reaas.data import Source
from reaas.errors import ReaasError
from reaas.schemas.classifiers import name_error
from reaas.sdk.client import Client
from reaas.sdk.results import Results


def certify(
    train: Source = None,
    test: Source = None,
    out: str | Path | None = None,
    *,
    client: Client | None = None,
    publish: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Certify `test`, write the report, results and head to `out`, and return the summary.

    `options` are the flags of `reaas certify`, such as `encoder="auto"` or `limit=100`;
    `head_from` is `--from`. `data=` and `split=0.2` take the place of `train` and `test`.
    Calling again after an interruption pays for nothing twice.
    """
    if out is None:
        raise ReaasError("give a folder for the results with --out")
    if publish is not None and (error := name_error(publish)):
        raise ReaasError(error)
    client = client or Client()
    summary = run(client, open_request(client, train, test, CertifyOptions(**options)), Path(out))
    if publish is not None:
        try:
            hosted = client.add_classifier(publish, out)
        except ReaasError as refusal:
            raise ReaasError(f"{out} is written, but its head is not hosted: {refusal}") from None
        client.progress.say(f"Hosted as {hosted.name}, version {hosted.digest}")
    return summary


def run(client: Client, request: CertifyRequest, out: Path) -> dict[str, Any]:
    options, certifier, head = request.options, request.candidates[0], request.saved_head
    for candidate in request.candidates:
        candidate.check()
    out.mkdir(parents=True, exist_ok=True)
    with client.session(resume=out / certifier.journal) as session:
        if not session.journal.entries:
            make_plan(request, client.account()).check_quota()
        for note in request.notes:
            session.progress.say(note)
        trials, training = [], Results.blank([])
        if request.train is not None:
            if len(request.candidates) > 1:
                trials = run_trials(session, request.candidates, request.train, options)
                certifier = trials[0].candidate
            head, training = certifier.train(session, request.train)
            for line in training.failures():
                session.progress.say(f"Left out of training: {line}")
        assert head is not None
        outcome = certifier.certify(session, head, request.test)
        for line in outcome.answers.failures():
            session.progress.say(f"Counted as wrong: {line}")
        findings = outcome.notes + chance_notes(outcome, head, request.train)
        for note in findings:
            session.progress.say(note)
        spent = {
            "training": training.queries,
            "test": outcome.answers.queries,
            "choosing_encoder": choosing_cost(trials),
        }
        marks = outcome.marks(options.radii, options.radius)
        summary = outcome.figures(marks) | {
            "radius": None if options.radius is None else float(options.radius),
            "queries_spent": {**spent, "total": sum(spent.values())},
            "training_count": len(training.ids),
            "training_failed": len(training.errors),
            "data": request.sources(),
            "modality": request.test.modality,
            "resize": request.resize,
            "encoder": certifier.encoder.name,
            "encoder_digest": certifier.encoder.digest,
            "encoder_terms": certifier.encoder.terms,
            "encoder_trials": [trial.figures() for trial in trials],
            "head": head.kind,
            "head_settings": head.settings,
            "certifier": head.certifier,
            **certifier.summary(head, outcome),
        }
        certifier.keep(out, head)
        outcome.save(out, summary)
        page = out / "report.html"
        write_report(page, client, certifier, outcome, summary, marks, request.notes + findings)
    for line in better_encoder(client, certifier, outcome):
        client.progress.say(line)
    return summary
