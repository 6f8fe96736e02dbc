"""Submitting, following, cancelling and deleting jobs."""

import re

from flask import Response, request
from pydantic import Field

from api.problems import documented
from api.results import read_page
from api.routing import ById, Idempotent, Paging, Parameters, caller, keyed_routes, parts, reply
from api.submission import fingerprint, submit_job
from db.queue import jobs, lifecycle
from db.rows import Idempotency, JobRow
from kinds.registry import KINDS
from reaas.schemas import Job, JobList, JobRequest
from reaas.schemas.jobs import Status

# Whoever sends inputs and waits wants them all back; whoever polls will download them.
RESULTS_AFTER_SUBMITTING, RESULTS_AFTER_POLLING = 1000, 100

routes = keyed_routes("jobs", __name__)


class Waiting(Parameters):
    prefer: str | None = Field(
        None,
        alias="Prefer",
        description="`wait=N` waits up to N seconds for the job to end. With `return=minimal`, "
        "the answer leaves out `results`.",
    )

    @property
    def seconds(self) -> float | None:
        """The header (RFC 7240) may list other preferences too."""
        match = re.search(r'(?:^|,)\s*wait\s*=\s*"?(\d+(?:\.\d+)?)', self.prefer or "", re.I)
        return float(match[1]) if match else None

    @property
    def is_minimal(self) -> bool:
        return bool(re.search(r'(?:^|,)\s*return\s*=\s*"?minimal', self.prefer or "", re.I))


class Submitting(Waiting, Idempotent):
    pass


class JobFilter(Paging):
    status: Status | None = None


def _add_kind(schema: type[JobRequest]) -> None:
    def submit(header: Submitting, body: JobRequest) -> Response:
        key = header.idempotency_key
        idempotency = Idempotency(key, fingerprint(body.kind, request.get_json())) if key else None
        job = submit_job(body, idempotency)
        response = _answer(job, header, RESULTS_AFTER_SUBMITTING, otherwise=202)
        response.headers["Location"] = f"/v1/jobs/{job.id}"
        return response

    submit.__name__, submit.__doc__ = f"submit_{schema.route}", schema.__doc__
    submit.__annotations__["body"] = schema
    routes.post(f"/{schema.route}", responses={200: Job, 202: Job, **documented(409)})(submit)


for _kind in KINDS.values():
    _add_kind(_kind.schema)


@routes.get("/jobs", responses={200: JobList})
def list_jobs(query: JobFilter) -> Response:
    """Your jobs, newest first."""
    with parts().database.reading() as connection:
        rows, cursor = jobs.list_jobs(
            connection, caller().account_id, query.status, query.cursor, query.limit
        )
    return reply(
        JobList(data=[jobs.describe(row) for row in rows], next=cursor), exclude_unset=True
    )


@routes.get("/jobs/<id>", responses={200: Job})
def get_job(path: ById, header: Waiting) -> Response:
    """A job's progress."""
    with parts().database.reading() as connection:
        job = jobs.get_job(connection, caller().account_id, path.id)
    return _answer(job, header, RESULTS_AFTER_POLLING, otherwise=200)


@routes.post("/jobs/<id>/cancel", responses={200: Job})
def cancel_job(path: ById) -> Response:
    """Stop a job. What has finished is kept and billed. Work in hand costs only its seconds."""
    with parts().database.writing() as connection:
        job = lifecycle.cancel_job(connection, caller().account_id, path.id)
    return reply(jobs.describe(job), exclude_unset=True)


@routes.delete("/jobs/<id>", responses={204: None})
def delete_job(path: ById) -> tuple[str, int]:
    """Cancel a job if need be, and remove it and its results. Its usage stays."""
    with parts().database.writing() as connection:
        lifecycle.delete_job(connection, caller().account_id, path.id)
    return "", 204


def _answer(job: JobRow, header: Waiting, results: int, otherwise: int) -> Response:
    seconds = header.seconds
    if seconds is not None:
        job = parts().waiting_room.wait(job, min(seconds, parts().config.max_wait_seconds))
    described = jobs.describe(job)
    if seconds is None or not described.ended:
        return reply(described, otherwise, exclude_unset=True)
    if not header.is_minimal:
        described.results = read_page(job, 0, results)
    return reply(described, exclude_unset=True)
