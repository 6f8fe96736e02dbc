"""A new classifier: the data, the fear, the bill, and then a training, which is a job.

Each step has all that was chosen in its address, so going back or reloading loses nothing.
"""

import re
from pathlib import PurePath
from typing import Any

from flask import Response, request
from flask_openapi import APIBlueprint

from api.encoders import listed_encoders
from api.pages import fears
from api.pages.area import Fields, done, posted
from api.pages.layout import show
from api.routing import ById, caller, parts
from api.submission import fingerprint, submit_job
from api.trainings import bill_of, report_response
from api.uploads import Reading, spooled_body, store_file
from db.catalog import classifiers
from db.queue import jobs
from db.rows import Idempotency, UploadRow
from db.storage import uploads
from reaas.certification.labels import training_classes
from reaas.data import TableChoices
from reaas.errors import DataError, ReaasError
from reaas.schemas import TrainingRequest
from reaas.schemas.base import LONGEST_NAME, Name
from reaas.schemas.classifiers import name_error


class ReadingForm(Fields, Reading):
    pass


class Choices(Fields):
    classifier: str = ""
    threat: Name | None = None
    encoder: Name | None = None
    guard: Name | None = None
    allow_restricted: bool = False
    once: Name | None = None  # differs each time that the choices are shown

    def as_request(self, upload: UploadRow) -> TrainingRequest:
        if self.threat is None:
            raise ReaasError("choose what you fear")
        if error := name_error(self.classifier):
            raise ReaasError(error)
        return TrainingRequest(
            **self.model_dump(exclude={"once", "guard"}),
            upload=upload.id,
            guard=self.guard if self.threat == "edits" else None,
            radius=self.radius,
        )

    @property
    def radius(self) -> str:
        """Each fear has a field of its own for that."""
        typed = request.values.get(f"radius_{self.threat}", "").strip()
        if not (0 < len(typed) <= LONGEST_NAME and typed.isprintable()):
            raise ReaasError("say how much of it you fear, as a number")
        return typed


def add_training_pages(routes: APIBlueprint) -> None:
    routes.get("/new")(ask_for_data)
    routes.post("/new")(take_data)
    routes.get("/uploads/<id>/fear")(ask_for_fear)
    routes.get("/uploads/<id>/bill")(show_bill)
    routes.post("/uploads/<id>/bill")(train)
    routes.get("/jobs/<id>/report")(show_report)


def ask_for_data() -> Response:
    return show("console/new/data.html", script="upload.js", limits=parts().config)


def take_data(query: ReadingForm) -> Any:
    """The body is the file itself, as for `POST /v1/uploads`."""
    choices = TableChoices(**query.model_dump(exclude={"name"}))
    with spooled_body(parts().config.max_upload_bytes, None) as (path, _):
        upload = store_file(path, None, query.name, choices)
    data = uploads.open_upload(parts().database, upload.id, lambda: None)
    try:
        training_classes(data, data)
    except DataError:
        with parts().database.writing() as connection:
            uploads.delete_upload(connection, caller().account_id, upload.id)
        raise
    return done(to=f"/console/uploads/{upload.id}/fear")


def ask_for_fear(path: ById, query: Choices) -> Response:
    return _choices_page(_upload(path), query)


def show_bill(path: ById, query: Choices) -> Response:
    upload = _upload(path)
    try:
        bill = bill_of(query.as_request(upload))
    except ReaasError as error:
        return _choices_page(upload, query, error)
    with parts().database.reading() as connection:
        hosted = classifiers.list_classifiers(connection, caller().account_id)
    facts: dict[str, Any] = {
        "upload": upload,
        "fear": fears.FEARS[bill.threat],
        "is_taken": any(classifier.name == query.classifier for classifier in hosted),
    }
    return show("console/new/bill.html", chosen=query, bill=bill, **facts)


def train(path: ById) -> Any:
    upload, form = _upload(path), posted(Choices)
    try:
        asked = form.as_request(upload)
        digest = fingerprint(form.once or "", asked.model_dump())
        job = submit_job(asked, Idempotency(digest, digest))  # so that a second click is this job
    except ReaasError as error:
        return _choices_page(upload, form, error)
    return done(to=f"/console/jobs/{job.id}?follow=1")


def show_report(path: ById) -> Response:
    with parts().database.reading() as connection:
        return report_response(jobs.get_job(connection, caller().account_id, path.id))


def _choices_page(upload: UploadRow, chosen: Choices, error: ReaasError | None = None) -> Response:
    own = [encoder for encoder in listed_encoders() if encoder.modality == upload.modality]
    facts: dict[str, Any] = {
        "upload": upload,
        "encoders": own,
        "offers": fears.offers(own, upload.modality),
        "usual_name": "-".join(re.findall(r"[A-Za-z0-9]+", PurePath(upload.name or "").stem))[:63],
    }
    return show("console/new/fear.html", chosen=chosen, error=error, **facts)


def _upload(path: ById) -> UploadRow:
    with parts().database.reading() as connection:
        return uploads.get_upload(connection, caller().account_id, path.id)
