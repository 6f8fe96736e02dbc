"""A customer's hosted classifiers, and trying one on a photograph or a text."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jwt
from flask import Response, request
from flask_openapi import APIBlueprint
from pydantic import Field
from sqlalchemy import Connection

from api.classifiers import head_response
from api.console import radius
from api.pages.area import Fields, done, posted
from api.pages.fears import FEARS
from api.pages.layout import show
from api.results import read_page
from api.routing import ById, caller, parts
from api.submission import submit_job
from db.catalog import classifiers, encoders
from db.errors import Refusal, invalid, not_found
from db.operations import overview
from db.queue import jobs
from db.rows import Idempotency, JobRow
from db.storage import uploads
from reaas.certification.threats import THREATS
from reaas.data import RawInput
from reaas.data.dataset import Dataset, one_by_one
from reaas.data.images import image_shape
from reaas.data.inputs import checked_text
from reaas.errors import InputError
from reaas.schemas import Classifier, PredictionsRequest
from reaas.schemas.base import Name

# A job lets go of its inputs when it ends, so the page keeps its own to show beside the answer.
INPUT_DAYS, KEPT_AS = 1 / 24, "console_upload"
TRAININGS_SEARCHED = 50


class Tried(Fields):
    job: Name | None = None


class TryForm(Fields):
    text: str = ""
    radius: float | None = Field(None, gt=0, allow_inf_nan=False)
    once: Name | None = None
    version: Name | None = None  # the one that the page showed


def add_classifier_pages(routes: APIBlueprint) -> None:
    routes.get("/classifiers")(list_classifiers)
    routes.get("/classifiers/<id>")(show_classifier)
    routes.post("/classifiers/<id>")(try_classifier)
    routes.get("/classifiers/<id>/head")(download_head)
    routes.post("/classifiers/<id>/delete")(delete_classifier)


def list_classifiers() -> Response:
    with parts().database.reading() as connection:
        found = classifiers.list_classifiers(connection, caller().account_id)
    return show("console/classifiers.html", classifiers=found, fears=FEARS)


def show_classifier(path: ById, query: Tried) -> Response:
    """With a job, the page is of the version that answered it."""
    account_id, job = caller().account_id, None
    with parts().database.reading() as connection:
        if query.job:
            job = jobs.get_job(connection, account_id, query.job)
            if "classifier_digest" not in job.options:
                raise not_found("prediction", job.id)
        classifier = _version(
            connection, path.id, job.options["classifier_digest"] if job else None
        )
        served = encoders.served_encoders(connection, caller().account)
        training = _training_of(connection, classifier)
    facts = _answer(job) if job and job.finished_at else {}
    facts |= {"training": training, "fears": FEARS}
    facts["encoder"] = next(
        (row for row in served if row.digest == classifier.encoder_digest), None
    )
    if classifier.certifier == "noise":
        facts["asked"] = (job and job.options["asked"]["radius"]) or classifier.radius
    script = "drop.js" if classifier.modality == "image" else None
    return show("console/classifier.html", script=script, classifier=classifier, job=job, **facts)


def try_classifier(path: ById) -> Any:
    form, service, account_id = posted(TryForm), parts(), caller().account_id
    with service.database.reading() as connection:
        classifier = _version(connection, path.id, form.version)
    typed = form.text.replace("\r\n", "\n")  # a browser sends every line break so
    raw, digest = _given_input(classifier.modality, typed)
    # So that a double click is billed once.
    key = form.once and hashlib.sha256(f"{digest}{form.model_dump_json()}".encode()).hexdigest()
    once = Idempotency(key, digest) if key else None
    only = Dataset(["0"], None, classifier.modality, one_by_one(lambda _: raw))  # type: ignore[arg-type]
    briefly = service.config.model_copy(update={"retention_days": INPUT_DAYS})
    upload = uploads.store_upload(service.database, account_id, only, briefly, once)
    asked = PredictionsRequest(
        classifier=classifier.digest,
        upload=upload.id,
        radius=form.radius,
        metadata={KEPT_AS: upload.id},
    )
    return done(to=f"/console/classifiers/{classifier.name}?job={submit_job(asked, once).id}")


def download_head(path: ById) -> Response:
    return head_response(path.id)


def delete_classifier(path: ById) -> Any:
    with parts().database.writing() as connection:
        classifiers.delete_classifier(connection, caller().account_id, path.id)
    return done(f"Deleted the classifier {path.id!r}.", to="/console/classifiers")


def _version(connection: Connection, called: str, digest: str | None) -> Classifier:
    account_id = caller().account_id
    row = classifiers.get_classifier(connection, account_id, called)
    if digest:  # which another name may have too
        row = replace(classifiers.get_classifier(connection, account_id, digest), name=row.name)
    classifier = classifiers.describe(connection, account_id, row)
    if classifier.digest not in classifier.versions:
        raise not_found(f"version of {row.name!r} with the digest", row.digest)
    return classifier


def _training_of(connection: Connection, classifier: Classifier) -> JobRow | None:
    """The job that has its report, if that is among the latest."""
    latest, _ = overview.find_jobs(
        connection, TRAININGS_SEARCHED, account=caller().account, kind="trainings"
    )
    for job in latest:
        if (job.summary or {}).get("classifier_digest") == classifier.digest:
            return job
    return None


def _given_input(modality: str, text: str) -> tuple[RawInput, str]:
    """The form's input and its hash. What cannot be an input is refused before it is a job."""
    config, file = parts().config, request.files.get("photograph")
    content = text.encode() if modality == "text" else file.read() if file else b""
    if not content:
        raise invalid("input", "type a text" if modality == "text" else "choose a photograph")
    raw = checked_text(text, config.reader_limits) if modality == "text" else content
    try:
        if modality == "image":
            image_shape(raw, config.max_pixels)
        elif isinstance(raw, InputError):
            raise raw
    except InputError as error:
        raise invalid("input", str(error)) from None
    return raw, hashlib.sha256(content).hexdigest()


def _answer(job: JobRow) -> dict[str, Any]:
    results = read_page(job, 0, 1).data
    if not results or results[0].error:
        return {"failure": results[0].error if results else job.error or "the job was cancelled"}
    result, raw = results[0].model_dump(), _kept_input(job)
    claims = jwt.decode(result["certificate"], options={"verify_signature": False})
    shown = {"result": result, "claims": claims, "threat": THREATS[result["threat"]]}
    if raw is not None:
        with suppress(InputError):
            shown |= radius.illustrated(raw, result, claims)
    return shown


def _kept_input(job: JobRow) -> RawInput | None:
    """Metadata is the customer's to set, so the upload is looked up as theirs."""
    named = "".join(filter(str.isprintable, str(job.metadata.get(KEPT_AS))))
    with suppress(Refusal), parts().database.reading() as connection:
        upload = uploads.get_upload(connection, job.account_id, named)
        if upload.modality == job.modality:
            return uploads.read_range(connection, upload.id, 0, 1)[1][0]
    return None
