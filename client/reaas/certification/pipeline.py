"""`reaas.certify`: the steps that every method goes through."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reaas import __version__
from reaas.certification.advice import better_encoder, chance_notes
from reaas.certification.answering import LeftOut, answer, with_plain_head
from reaas.certification.choosing import Trial, choosing_cost, run_trials
from reaas.certification.digests import classifier_digest
from reaas.certification.method import Method
from reaas.certification.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.plan import make_plan
from reaas.certification.purchases import (
    CHOOSING,
    TEST,
    TRAINING,
    Provider,
    Purchases,
    Service,
    buying_session,
)
from reaas.certification.report import STRESS_FILE, Report, run_report
from reaas.certification.request import CertifyRequest, open_request
from reaas.certification.summary import summarise
from reaas.certification.suspects import SUSPECTS_FILE, Suspects
from reaas.data import Dataset, Source
from reaas.errors import ReaasError, RequirementMissed, missed_requirements, refuse_to_replace
from reaas.schemas.classifiers import name_error
from reaas.sdk.client import Client
from reaas.sdk.journal import Journal
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas.certification.head import Head

_WRITING = "writing"  # in the journal: the files in the folder are now this run's own


@dataclass(frozen=True)
class Trained:
    method: Method
    purchases: Purchases
    head: "Head"
    trials: Sequence[Trial] = ()
    unread: Mapping[int, str] = field(default_factory=dict)  # training inputs, with their errors
    left_out: LeftOut | None = None


def train_best(service: Service, candidates: Sequence[Method], data: Dataset) -> Trained:
    """Choose among the candidates, and train the winner's head with a plain one beside it."""
    method, purchases = candidates[0], Purchases(service, candidates[0].encoder)
    if trials := run_trials(service, candidates, data, method.run) if candidates[1:] else []:
        method, purchases = trials[0].method, trials[0].purchases
    purchases.purpose = TRAINING
    fitted = method.fit(purchases, data)
    for line in Results(data.ids, [], fitted.errors).failures():
        service.progress.say(f"Left out of training: {line}")
    head, left_out = with_plain_head(method, purchases, fitted.head, data)
    return Trained(method, purchases, head, trials, fitted.errors, left_out)


def certify(
    train: Source = None,
    test: Source = None,
    out: str | Path | None = None,
    *,
    client: Client | None = None,
    publish: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Certify `test`, write the report, results and head to `out`, and return the summary.

    `options` are the flags of `reaas certify`, such as `encoder="auto"` or `limit=100`;
    `head_from` is `--from`. `data=` and `split=0.2` take the place of `train` and `test`.
    Calling again after an interruption pays for nothing twice. A run that misses a figure
    of `require` is written but not published, and raises `RequirementMissed`.
    """
    if out is None:
        raise ReaasError("give a folder for the results with --out")
    if publish is not None and (error := name_error(publish)):
        raise ReaasError(error)
    client, asked = client or Client(), CertifyOptions.of(**options)
    refuse_finished_run(Path(out), overwrite)

    def host(name: str) -> str:
        try:
            hosted = client.add_classifier(name, out)
        except ReaasError as refusal:
            raise ReaasError(f"{out} is written, but its head is not hosted: {refusal}") from None
        client.progress.say(f"Hosted as {hosted.name}, version {hosted.digest}")
        return hosted.name

    with client.progress.running():
        request = open_request(client, train, test, asked)
        summary = run(client, request, Path(out), host=partial(host, publish) if publish else None)
    if missed_requirements(summary):
        raise RequirementMissed(summary)
    return summary


def refuse_finished_run(out: Path, overwrite: bool, journal: str = "certify") -> None:
    """A run that was interrupted while it wrote its files may write them again."""
    refuse_to_replace(out, overwrite or _WRITING in Journal(out / f"{journal}.resume").entries)


def run(
    client: Client,
    request: CertifyRequest,
    out: Path,
    journal: str = "certify",
    host: Callable[[], str] | None = None,
) -> dict[str, Any]:
    """An unfinished run is kept in OUT/JOURNAL.resume.

    Once all is written, and if no requirement is missed, `host` is called and gives the name.
    """
    out.mkdir(parents=True, exist_ok=True)
    with buying_session(client, out / journal) as session:
        plan = make_plan(request, client.account())
        if not session.journal.entries:
            plan.check_quota()
        session.progress.expect(plan.expected_queries, plan.compute_seconds)
        method, outcome, report = carry_out(client, session, request, out)
    summary = report.summary
    if host and not missed_requirements(summary):
        summary["hosted_as"] = host()
        report.save(out)
    for line in better_encoder(client, method, outcome):
        client.progress.say(line)
    return summary


def carry_out(
    provider: Provider, service: Service, request: CertifyRequest, out: Path
) -> tuple[Method, Outcome, Report]:
    """Train, certify, and write the run's files. The service runs this too, for a training."""
    options, say = request.options, service.progress.say
    request.announce(service.progress)
    if request.train is None:
        assert request.saved_head is not None
        method = request.candidates[0]
        trained = Trained(method, Purchases(service, method.encoder), request.saved_head)
    else:
        trained = train_best(service, request.candidates, request.train)
    method, purchases, head = trained.method, trained.purchases, trained.head
    purchases.purpose = TEST
    outcome = answer(method, purchases, head, request.test)
    outcome = replace(outcome, input_digests=request.test_digests)
    for line in outcome.answers.failures():
        say(f"Counted as wrong: {line}")
    findings = outcome.notes + chance_notes(outcome, head, request.train)
    for note in findings:
        say(note)
    spent = {purpose: purchases.spent[purpose] for purpose in (TRAINING, TEST)}
    spent[CHOOSING] = choosing_cost(trained.trials)
    summary = summarise(outcome, options.radius, options.radii, options.requirements) | {
        "queries_spent": {**spent, "total": sum(spent.values())},
        "training_count": len(request.train or ()),
        "training_failed": len(trained.unread),
        "data": request.sources(),
        "resize": options.resize,
        "encoder": method.encoder.name,
        "encoder_digest": method.encoder.digest,
        "encoder_terms": method.encoder.terms,
        "encoder_trials": [trial.figures() for trial in trained.trials],
        "head": head.kind,
        "head_settings": head.settings,
        "certifier": head.certifier,
        "client_version": __version__,
        "warnings": request.notes + findings,
        **outcome.summary,
    }
    service.journal.record(_WRITING, "begun")
    (out / STRESS_FILE).unlink(missing_ok=True)  # of the head that is being replaced
    method.keep(out, head)
    summary |= {"classifier_digest": classifier_digest(out, method), "hosted_as": None}
    outcome.save(out)
    suspects = _save_suspects(out, request, trained)
    if suspects and suspects.count:
        say(f"Training labels in doubt: {suspects.count:,}; see {out / SUSPECTS_FILE}")
    report = run_report(provider, method, outcome, summary, request, suspects)
    report.save(out)
    return method, outcome, report


def _save_suspects(out: Path, request: CertifyRequest, trained: Trained) -> Suspects | None:
    if request.train is not None and trained.left_out is not None:
        suspects = Suspects.of(request.train, trained.head.classes, trained.left_out)
        suspects.save(out)
        return suspects
    earlier = request.options.head_from
    if earlier is None or not out.samefile(earlier):  # else they are still this head's
        (out / SUSPECTS_FILE).unlink(missing_ok=True)
    return None
