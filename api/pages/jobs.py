"""The list of jobs and one job: everyone's for an admin, and their own for a customer."""

from itertools import islice
from typing import Any, Literal

from flask import Response, g
from flask_openapi import APIBlueprint

from api.access import acting
from api.pages.area import ROWS_A_PAGE, Fields, done, own_account
from api.pages.layout import show
from api.routing import ById, caller, parts
from db.operations import overview
from db.queue import lifecycle
from db.storage import results
from kinds.registry import KINDS
from reaas.schemas.base import Name
from reaas.schemas.jobs import Status

ERRORS_SHOWN = 20


class JobFilter(Fields):
    search: Name | None = None
    status: Literal[Status, "active"] | None = None
    kind: Name | None = None
    has_failures: bool = False
    cursor: Name | None = None


def add_job_pages(routes: APIBlueprint) -> None:
    routes.get("/jobs")(list_jobs)
    routes.get("/jobs/<id>")(show_job)
    routes.post("/jobs/<id>/cancel")(cancel_job)


def list_jobs(query: JobFilter) -> Response:
    with parts().database.reading() as connection:
        jobs, cursor = overview.find_jobs(
            connection,
            ROWS_A_PAGE,
            account=own_account(),
            account_or_id=query.search,
            **query.model_dump(exclude={"search"}),
        )
    return show("jobs.html", jobs=jobs, cursor=cursor, query=query, kinds=list(KINDS))


def show_job(path: ById) -> Response:
    with parts().database.reading() as connection:
        job = overview.get_owned_job(connection, path.id, own_account())
        failed = (entry for entry in results.all_entries(connection, job.id) if "error" in entry)
        errors = list(islice(failed, min(job.failed, ERRORS_SHOWN)))
    return show("job.html", job=job, errors=errors)


def cancel_job(path: ById) -> Any:
    if g.area.is_admin:
        with acting("admin") as actions:
            actions.stop_job(path.id)
        return done(*actions.said)
    with parts().database.writing() as connection:
        job = lifecycle.cancel_job(connection, caller().account_id, path.id)
    if job.status != "cancelled":
        return done(f"{job.id} had already ended.")
    return done(f"Cancelled {job.id} after {job.done:,} of its {job.total:,} inputs.")
