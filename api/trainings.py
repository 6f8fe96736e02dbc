"""Trainings: checking and pricing one with the pipeline's own code, and serving what it wrote."""

import threading
from collections import defaultdict
from typing import Literal

from flask import Response

from api.accounts import describe_account
from api.encoders import listed_encoders, look_up
from api.routing import BINARY, TEXT, ById, caller, keyed_routes, parts
from db.catalog import classifiers, encoders
from db.errors import Refusal, invalid
from db.queue.jobs import NewJob, get_job
from db.rows import Idempotency, JobRow
from db.storage import uploads
from db.storage.encoder_files import read_file
from db.storage.job_files import find_job_file
from kinds.planning import JobPlan, Span
from kinds.trainings import Served, bill, check_size, open_training, purchased_bytes
from reaas.certification.plan import Plan, make_plan
from reaas.certification.report import REPORT_FILE
from reaas.certification.request import CertifyRequest
from reaas.errors import DataError, LimitError, OptionError, ReaasError
from reaas.progress import Progress
from reaas.schemas import Bill, Encoder, TrainingRequest
from tasks.queue import SEARCH

# A report holds its users' text. In a sandbox it has no origin, and so no cookies, of the service.
REPORT_POLICY = (
    "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
# Checking a training reads its uploads whole, so few are checked at once, and one of an account.
_CHECKING = threading.Semaphore(2)
_OF_AN_ACCOUNT: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

routes = keyed_routes("trainings", __name__)


class JobFile(ById):
    name: Literal["summary.json", "results.csv", "suspects.csv"]


@routes.get("/jobs/<id>/report", responses={200: {"content": {"text/html": TEXT}}})
def get_report(path: ById) -> Response:
    """A training's report, once it has ended."""
    return report_response(_job(path.id))


@routes.get(
    "/jobs/<id>/files/<name>", responses={200: {"content": {"application/octet-stream": BINARY}}}
)
def get_job_file(path: JobFile) -> Response:
    """One of the other files that a training wrote, as `reaas certify` does."""
    response = Response(_read(_job(path.id), path.name), mimetype="application/octet-stream")
    response.headers.set("Content-Disposition", "attachment", filename=path.name)
    return response


def report_response(job: JobRow) -> Response:
    headers = {"Content-Security-Policy": REPORT_POLICY, "X-Content-Type-Options": "nosniff"}
    return Response(_read(job, REPORT_FILE), headers=headers, mimetype="text/html")


def bill_of(asked: TrainingRequest) -> Bill:
    return bill(*_planned(asked, listed_encoders()))


def new_training(asked: TrainingRequest, idempotency: Idempotency | None) -> NewJob:
    """Its one span is the whole of its work. Its chunks are steps."""
    listed, account_id = listed_encoders(), caller().account_id
    request, plan = _planned(asked, listed)
    first = request.candidates[0].encoder
    with parts().database.reading() as connection:
        encoder = encoders.registered_as(connection, first.name, first.digest)
        if not asked.dry_run:
            classifiers.admit_version(connection, account_id, 0, parts().config)
    options = {
        "request": asked.model_dump(mode="json", exclude={"metadata", "webhook_url"}),
        "encoders": [own.model_dump(mode="json") for own in listed],
        "expected_queries": plan.expected_queries,
        "queue": SEARCH,
    }
    whole = Span(0, len(request.test), plan.compute_seconds, None)
    queries, stored_bytes, summary = plan.queries, purchased_bytes(request, plan), None
    if asked.dry_run:
        whole, queries, stored_bytes = Span(0, 0, 0.0, None), 0, 0
        summary = bill(request, plan).model_dump(mode="json")
    return NewJob(
        JobPlan(asked.kind, None, options, [whole], queries, True, stored_bytes, pace=1.0),
        encoder,
        asked.metadata,
        asked.webhook_url,
        asked.upload or "",
        SEARCH,
        idempotency,
        test_upload=asked.test_upload,
        summary=summary,
    )


def _planned(asked: TrainingRequest, listed: list[Encoder]) -> tuple[CertifyRequest, Plan]:
    database, config, account_id = parts().database, parts().config, caller().account_id
    with database.reading() as connection:
        given = [
            uploads.get_upload(connection, account_id, upload_id)
            for upload_id in (asked.upload, asked.test_upload)
            if upload_id
        ]
    text_bytes = sum(upload.bytes for upload in given if upload.modality == "text")
    if text_bytes > config.max_training_text_bytes:
        raise LimitError(
            f"these texts take {text_bytes:,} bytes, and the limit for a training is "
            f"{config.max_training_text_bytes:,}: send fewer, or run `reaas certify` yourself"
        )
    with _OF_AN_ACCOUNT[account_id], _CHECKING:
        data, *test = (uploads.open_upload(database, own.id, lambda: None) for own in given)
        provider = Served(listed, Progress(shown=False), look_up)
        try:
            request = open_training(asked, provider, data, next(iter(test), None))
            plan = make_plan(request, describe_account())
        except OptionError as error:
            raise invalid(error.field, f"it {error.problem}") from None
        except (DataError, Refusal):
            raise
        except ReaasError as error:
            raise Refusal("invalid_request", str(error)) from None
    check_size(request, plan, config)
    return request, plan


def _job(job_id: str) -> JobRow:
    with parts().database.reading() as connection:
        return get_job(connection, caller().account_id, job_id)


def _read(job: JobRow, name: str) -> bytes:
    with parts().database.reading() as connection:
        if file := find_job_file(connection, job.id, name):
            return read_file(connection, file)
    raise Refusal("not_found", f"{job.id} has no {name}: a training writes it when it finishes")
