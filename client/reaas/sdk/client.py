"""The service's routes, for Python."""

import hashlib
import json
import operator
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import numpy as np

from reaas import schemas
from reaas.data import Source, open_dataset
from reaas.errors import ReaasError, RequirementMissed, missed_requirements, refuse_to_replace
from reaas.progress import Progress
from reaas.schemas.classifiers import HEAD_FILE, name_error
from reaas.schemas.encoders import find_encoder
from reaas.schemas.requests import Synonyms
from reaas.sdk.jobs import KINDS_WITH_ROWS, Job
from reaas.sdk.journal import Journal
from reaas.sdk.predictions import Predictions, rows_reference
from reaas.sdk.results import Results, origin_of
from reaas.sdk.session import Session
from reaas.sdk.trainings import save_training, submit_training
from reaas.sdk.transport import ServiceTransport
from reaas.sdk.verifications import Verification, submit_verification

DEFAULT_URL = "http://127.0.0.1:8000"

Answers = TypeVar("Answers", bound=Results)
DrawCounts = Iterable[int | None]
Views = Iterable[Iterable[Iterable[float]]]
Choices = Iterable[Iterable[int] | None]
Resume = str | Path | None


class Client:
    """`url` and `api_key` default to REAAS_URL and REAAS_API_KEY.

    `progress` shows long work on standard error. An outage is ridden out for `retry_seconds`.
    With a path as `resume`, calling again after an interruption pays for nothing twice.
    A `submit_` call returns its job at once. Its `fields` are the route's others, such as
    `webhook_url` and `metadata`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        progress: bool = False,
        retry_seconds: float = 120,
    ) -> None:
        key = (api_key or os.environ.get("REAAS_API_KEY", "")).strip()
        if not key:
            raise ReaasError("set REAAS_API_KEY to a key from `reaas-server keys create`")
        url = (url or os.environ.get("REAAS_URL") or DEFAULT_URL).strip()
        self.transport = ServiceTransport(url, key, retry_seconds)
        self.progress = Progress(progress)
        self._digests: dict[tuple[str | None, str], str] = {}  # what each name meant at first
        self._seen: dict[str, schemas.Encoder] = {}  # by digest

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of whatever holds it, such as an estimator's clones, share its connections."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    def encoders(self) -> list[schemas.Encoder]:
        return self.transport.fetch(schemas.EncoderList, "GET", "/v1/encoders").data

    def encoder(self, name: str | None = None, modality: str = "image") -> schemas.Encoder:
        """Find an encoder by name or digest, or the default one of a modality.

        This client then stays on that digest, whatever the provider renames or makes the default.
        """
        served = self.encoders()
        self._seen |= {encoder.digest: encoder for encoder in served}
        if digest := self._digests.get((name, modality)):
            if same := [encoder for encoder in served if encoder.digest == digest]:
                return max(same, key=lambda found: found.name == name if name else found.default)
            raise ReaasError(f"this client began on encoder {digest}, which is no longer served")
        found = find_encoder(served, name, modality)
        self._digests[name, modality] = found.digest
        return found

    def account(self) -> schemas.Account:
        return self.transport.fetch(schemas.Account, "GET", "/v1/account")

    def session(self, resume: Resume = None, *, anonymous: bool = True) -> Session:
        """Begin requests that share their uploads, with a journal beside `resume` if given."""
        folder = None if resume is None else Path(f"{resume}.resume")
        return Session(self.transport, self.progress, Journal(folder), anonymous=anonymous)

    def features(
        self, inputs: Source, *, encoder: str | None = None, resume: Resume = None
    ) -> np.ndarray:
        """Return inputs x dimension float32 values. A bad input gives NaN and a warning."""
        return self._run("Features", resume, "features", inputs, encoder).require_features()

    def submit_features(self, inputs: Source, *, encoder: str | None = None, **fields: Any) -> Job:
        return self._start("features", inputs, encoder, **fields)

    def f2iperturb(
        self,
        inputs: Source,
        feature_radii: Iterable[float | None],
        *,
        encoder: str | None = None,
        method: str | None = None,
        resume: Resume = None,
    ) -> np.ndarray:
        """Return each input's certified radius: L2 in its own pixels, or a number of words.

        A feature radius of None skips its input, free of charge. That, or a bad input, gives NaN.
        """
        radii, origin = _as_radii(feature_radii), origin_of(feature_radii)
        request = "f2iperturb", inputs, encoder, radii, origin
        return self._run("Radii", resume, *request, method=method).column("radius")

    def submit_f2iperturb(
        self,
        inputs: Source,
        feature_radii: Iterable[float | None],
        *,
        encoder: str | None = None,
        **fields: Any,
    ) -> Job:
        """Also takes `method`, `attack`, and `sign`, which gives each result a `certificate`."""
        radii, origin = _as_radii(feature_radii), origin_of(feature_radii)
        return self._start("f2iperturb", inputs, encoder, radii, origin, **fields)

    def samples(
        self,
        inputs: Source,
        sigma: float,
        count: int | DrawCounts | None = None,
        *,
        counts: DrawCounts | None = None,
        encoder: str | None = None,
        resume: Resume = None,
    ) -> Results:
        """The features of noisy copies of each image. Each draw is one query.

        Give a `count` of draws per image, or `counts` with one for each, where None skips it. The
        result's `samples` has a draws x dimension array or None for each, and `column("scale")`
        turns a radius at the encoder's size into one in the image. The service keeps no copy.
        """
        dataset = open_dataset(inputs)
        draws = _as_counts(count, counts, len(dataset))
        return self._run("Draws", resume, "samples", dataset, encoder, draws, sigma=float(sigma))

    def submit_samples(
        self,
        inputs: Source,
        sigma: float,
        count: int | DrawCounts | None = None,
        *,
        counts: DrawCounts | None = None,
        encoder: str | None = None,
        **fields: Any,
    ) -> Job:
        """Its results count towards the account's storage, until `Job.delete` or their expiry."""
        dataset = open_dataset(inputs)
        draws = _as_counts(count, counts, len(dataset))
        return self._start("samples", dataset, encoder, draws, sigma=float(sigma), **fields)

    def views(
        self,
        inputs: Source,
        views: Views,
        *,
        choices: Choices | None = None,
        encoder: str | None = None,
        resume: Resume = None,
    ) -> Results:
        """The features of each image with parts hidden. Each view of each image is one query.

        A view is a list of boxes [left, top, right, bottom], in shares of the width and height.
        `choices` has the numbers of each image's views, or None to skip it. The result's `views`
        has a views x dimension array or None for each. The service keeps no copy.
        """
        boxes, numbers = _as_views(views, choices)
        return self._run("Views", resume, "views", inputs, encoder, numbers, views=boxes)

    def submit_views(
        self,
        inputs: Source,
        views: Views,
        *,
        choices: Choices | None = None,
        encoder: str | None = None,
        **fields: Any,
    ) -> Job:
        boxes, numbers = _as_views(views, choices)
        return self._start("views", inputs, encoder, numbers, views=boxes, **fields)

    def verify(
        self, inputs: Source, *, encoder: str | None = None, resume: Resume = None, **fields: Any
    ) -> Verification:
        """RVCL: each image's certified L-infinity radii, or with `epsilon` its verdicts.

        `fields` are the route's. `negatives` is a count to draw, "adversarial", or a list of images
        for each input. `classifier` may be a linear head, with `labels` as its classes.
        """
        dataset = open_dataset(inputs)
        chosen = self.encoder(encoder, dataset.modality)
        with self.session(resume) as session:
            job = submit_verification(session, dataset, chosen, fields)
            verification = Verification.of(job, "Verifying")
        return _warned(verification)

    def submit_verify(self, inputs: Source, *, encoder: str | None = None, **fields: Any) -> Job:
        """Unlike `verify`, it sends the ids and their order, so that anyone can read the job."""
        dataset = open_dataset(inputs)
        chosen = self.encoder(encoder, dataset.modality)
        with self.session(anonymous=False) as session:
            return submit_verification(session, dataset, chosen, fields)

    def predict(
        self, classifier: str, inputs: Source, *, resume: Resume = None, **fields: Any
    ) -> Predictions:
        """Each input's label, radius and signed certificate. A bad input gives a warning.

        Takes `radius`, `max_draws` and `method`. By noise, drawing stops once `radius` is proven
        or out of reach, or at `max_draws`. `stated_labels` are sent, and signed with the answers.
        """
        with self.session(resume, anonymous=False) as session:
            job = self._submit_predict(session, classifier, inputs, waits=True, **fields)
            results = job.finish("Predictions")
        return _warned(Predictions(**vars(results)))

    def submit_predict(self, classifier: str, inputs: Source, **fields: Any) -> Job:
        with self.session(anonymous=False) as session:
            return self._submit_predict(session, classifier, inputs, **fields)

    def train(
        self,
        classifier: str,
        data: Source,
        test: Source = None,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        **fields: Any,
    ) -> dict[str, Any]:
        """Have the service train, certify and host a classifier. The provider sees the labels.

        Takes `threat`, `radius`, `require` and the route's other fields, and returns the summary
        or, with `dry_run`, the bill. With `out`, it saves the report, the results and the head,
        and calling again after an interruption pays for nothing twice.
        """
        resume = None if out is None or fields.get("dry_run") else Path(out, "train")
        if resume:
            refuse_to_replace(resume.parent, overwrite, resume)
        with self.session(resume) as session:
            job = submit_training(session, classifier, data, test, fields)
            [state] = job.wait(label="Training on the service").states
            if resume and state.summary:
                save_training(self.transport, state, resume.parent)
        if state.status == "succeeded" and state.summary:
            return state.summary
        if state.summary and missed_requirements(state.summary):
            raise RequirementMissed(state.summary)
        raise ReaasError(state.error or f"{state.id} was {state.status}")

    def submit_train(
        self, classifier: str, data: Source, test: Source = None, **fields: Any
    ) -> Job:
        with self.session() as session:
            return submit_training(session, classifier, data, test, fields)

    def add_classifier(self, name: str, head: str | Path) -> schemas.Classifier:
        """Send a head to the service: its file, or the `out` folder of `certify`."""
        path = Path(head) / HEAD_FILE if Path(head).is_dir() else Path(head)
        if error := name_error(name):
            raise ReaasError(error)
        if not path.is_file():
            raise ReaasError(f"there is no {path}; give the --out of `reaas certify`")
        with suppress(AttributeError, OSError, ValueError):  # a head needs no summary
            if side := json.loads(path.with_name("summary.json").read_bytes()).get("resize"):
                self.progress.say(
                    f"Warning: this head was trained with --resize {side}. The service does not "
                    "repeat that. Radii hold for images as they are sent, but accuracy may differ."
                )
        headers = {"Content-Type": "application/octet-stream"}
        hosted = self.transport.fetch(
            schemas.Classifier, "PUT", _path(name), body=path.read_bytes, headers=headers
        )
        if hosted.digest != hashlib.sha256(path.read_bytes()).hexdigest():
            self.progress.say(
                f"The service sorted this head's words, whose order gave its training texts away. "
                f"Its answers are the same, but its version is not the SHA-256 of {path}."
            )
        return hosted

    def classifiers(self) -> list[schemas.Classifier]:
        return self.transport.fetch(schemas.ClassifierList, "GET", "/v1/classifiers").data

    def classifier(self, name: str) -> schemas.Classifier:
        """By its name, or by the digest of one version."""
        return self.transport.fetch(schemas.Classifier, "GET", _path(name))

    def delete_classifier(self, name: str) -> None:
        """Remove every version of a name, or one by its digest."""
        self.classifier(name)  # a repeated DELETE finds nothing, so its 404 cannot tell a typo
        self.transport.delete(_path(name))

    def signing_keys(self) -> dict[str, Any]:
        """The service's public keys, as in its `jwks.json`."""
        return self.transport.fetch(schemas.KeySet, "GET", "/.well-known/jwks.json").model_dump()

    def synonyms(self, text: str, *, encoder: str | None = None) -> Synonyms:
        """Return the words that a text encoder reads, each with its synonyms. Free of charge."""
        body = {"text": text, "encoder": encoder}
        return self.transport.fetch(Synonyms, "POST", "/v1/synonyms", json=body)

    def job(self, *ids: str) -> Job:
        """Find a job again. Several ids are read as one request, in the order given."""
        return self.session().job(*ids)

    def jobs(self, status: str | None = None) -> Iterator[schemas.Job]:
        """Yield the account's jobs, newest first."""
        query = {"status": status} if status else {}
        while True:
            page = self.transport.fetch(schemas.JobList, "GET", "/v1/jobs", params=query)
            yield from page.data
            if page.next is None:
                return
            query["cursor"] = page.next

    def usage(
        self, start: date | str | None = None, end: date | str | None = None, by: str = "kind,day"
    ) -> list[schemas.UsageRow]:
        query = {name: str(day) for name, day in (("from", start), ("to", end)) if day}
        return self.transport.fetch(
            schemas.Usage, "GET", "/v1/usage", params={**query, "by": by}
        ).data

    def webhook_secret(self) -> str:
        return self.transport.fetch(schemas.WebhookSecret, "GET", "/v1/webhooks/secret").secret

    def _run(self, label: str, resume: Resume, kind: str, *request: Any, **fields: Any) -> Results:
        with self.session(resume, anonymous=False) as session:
            if kind in KINDS_WITH_ROWS:  # which are large, and are read only from a file
                session.discard_jobs(kind)
            job = self._submit(session, kind, *request, waits=kind not in KINDS_WITH_ROWS, **fields)
            results = job.finish(label)
        # An encoder that was looked up gave its warning before anything was spent.
        if job.states and job.states[0].encoder_digest not in self._seen:
            for warning in (job.states[0].summary or {}).get("warnings", ()):
                warnings.warn(warning, stacklevel=3)
        return _warned(results, stacklevel=4)

    def _start(self, *request: Any, **fields: Any) -> Job:
        with self.session(anonymous=False) as session:
            return self._submit(session, *request, **fields)

    def _submit(
        self,
        session: Session,
        kind: str,
        inputs: Source,
        encoder: str | None,
        arguments: list[Any] | None = None,
        origin: str | None = None,
        *,
        waits: bool = False,
        **fields: Any,
    ) -> Job:
        """`origin` is the digest of the encoder whose features gave the `arguments`.

        If the caller `waits`, a small call is one request, unless there is something to say first.
        """
        dataset = open_dataset(inputs)
        key = encoder or origin, dataset.modality
        named = self._digests.get(key, key[0])
        seen = self._seen.get(named or "")
        has_warning = kind == "f2iperturb" and seen and seen.useless_radii
        is_plain = waits and origin in (None, named) and not has_warning
        if is_plain and (job := session.submit_if_small(kind, dataset, named, arguments, **fields)):
            self._digests[key] = job.states[0].encoder_digest
            return job
        chosen = self.encoder(*key)
        if origin not in (None, chosen.digest):
            raise ReaasError(f"these feature radii are for encoder {origin}, not {chosen.name}")
        if kind == "f2iperturb" and chosen.useless_radii:
            warnings.warn(chosen.useless_radii, stacklevel=4)
        return session.submit(kind, dataset, chosen, arguments, **fields)

    def _submit_predict(
        self,
        session: Session,
        name: str,
        inputs: Source,
        *,
        waits: bool = False,
        radius: float | None = None,
        max_draws: int | None = None,
        stated_labels: Iterable[object] | None = None,
        **fields: Any,
    ) -> Job:
        dataset = open_dataset(inputs)
        labels = None if stated_labels is None else [*map(str, stated_labels)]
        if radius is not None and not 0 < radius < float("inf"):
            raise ReaasError(f"the radius must be a positive number, not {radius}")
        fields |= {"radius": radius and float(radius), "max_draws": max_draws and int(max_draws)}
        fields["classifier"] = name
        fields["reference"] = rows_reference(dataset.ids, session.journal.nonce)
        kind = "predictions"
        if waits and (job := session.submit_if_small(kind, dataset, None, labels, **fields)):
            return job
        found = self.classifier(name)
        if found.modality != dataset.modality:
            raise ReaasError(f"{found.name} takes {found.modality}s, not {dataset.modality}s")
        # The jobs of split data use one version. A report also says its name, and it may have two.
        fields["classifier"] = f"{found.name}@{found.digest}" if labels else found.digest
        return self._submit(session, kind, dataset, found.encoder_digest, labels, **fields)


def _warned(results: Answers, stacklevel: int = 3) -> Answers:
    results.require_an_answer()
    if results.errors:
        warnings.warn("; ".join(results.failures()), stacklevel=stacklevel)
    return results


def _as_radii(feature_radii: Iterable[float | None]) -> list[float | None]:
    try:
        return [None if radius is None else float(radius) for radius in feature_radii]
    except (TypeError, ValueError):
        raise ReaasError("feature_radii must be a list with a number or None an input") from None


def _as_counts(count: Any, counts: DrawCounts | None, inputs: int) -> list[int | None]:
    if (count is None) == (counts is None):
        raise ReaasError("give either count or counts")
    given = count if counts is None else counts
    try:
        each = given if isinstance(given, Iterable) else [given] * inputs
        return [None if draws is None else operator.index(draws) for draws in each]
    except TypeError:
        raise ReaasError("a count of draws must be a whole number") from None


def _as_views(views: Views, choices: Choices | None) -> tuple[list[Any], list[Any] | None]:
    """As plain lists, from arrays and ranges too."""
    try:
        boxes = [[[*map(float, box)] for box in view] for view in views]
    except (TypeError, ValueError):
        raise ReaasError("each view must be a list of boxes [left, top, right, bottom]") from None
    if choices is None:
        return boxes, None
    try:
        return boxes, [None if own is None else [*map(operator.index, own)] for own in choices]
    except TypeError:
        raise ReaasError("choices must have a list of view numbers or None an input") from None


def _path(name: str) -> str:
    if not name.strip("."):  # which a URL would take for a folder
        raise ReaasError(f"there is no classifier {name!r}")
    return f"/v1/classifiers/{quote(name, safe='')}"
