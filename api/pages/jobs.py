"""The list of jobs and one job: everyone's for an admin, and their own for a customer."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal

from flask import Response, g, request
from flask_openapi import APIBlueprint
from sqlalchemy import Connection

from api.access import acting
from api.pages.area import ROWS_A_PAGE, Searched, done, own_account
from api.pages.layout import show
from api.routing import ById, caller, parts
from db.catalog import classifiers
from db.operations import overview
from db.operations.actions import how_far
from db.queue import lifecycle
from db.rows import JobRow
from db.storage import results
from kinds.registry import KINDS
from reaas.schemas.base import Name
from reaas.schemas.jobs import Status

ERRORS_SHOWN = 20


class JobFilter(Searched):
    status: Literal[Status, "active", "paused"] | None = None
    kind: Name | None = None
    has_failures: bool = False
    cursor: Name | None = None


def add_job_pages(routes: APIBlueprint) -> None:
    routes.get("/jobs")(list_jobs)
    routes.get("/jobs/<id>")(show_job)
    routes.post("/jobs/<id>/cancel")(cancel_job)


def list_jobs(query: JobFilter) -> Response:
    wanted = query.model_dump() | query.scope
    if query.status in ("queued", "running"):
        wanted["paused"] = False
    elif query.status == "paused":
        wanted |= {"status": "active", "paused": True}
    with parts().database.reading() as connection:
        jobs, cursor = overview.find_jobs(connection, ROWS_A_PAGE, **wanted)
    facts: dict[str, Any] = {"jobs": jobs, "cursor": cursor, "query": query, "kinds": list(KINDS)}
    return show("jobs.html", script=_follower(jobs), **facts)


def show_job(path: ById) -> Response:
    with parts().database.reading() as connection:
        job = overview.get_owned_job(connection, path.id, own_account())
        failed = (entry for entry in results.all_entries(connection, job.id) if "error" in entry)
        facts: dict[str, Any] = {
            "errors": list(islice(failed, min(job.failed, ERRORS_SHOWN))),
            "has_classifier": _has_classifier(connection, job),
        }
        if job.webhook_url:
            own = {"account": job.account, "job_id": job.id}
            facts["deliveries"], _ = overview.find_deliveries(connection, 1, **own)
    return show("job.html", script=_follower([job]), job=job, **facts)


def cancel_job(path: ById) -> Any:
    if g.area.is_admin:
        with acting("admin") as actions:
            actions.stop_job(path.id)
        return done(*actions.said)
    with parts().database.writing() as connection:
        job = lifecycle.cancel_job(connection, caller().account_id, path.id)
    if job.status != "cancelled":
        return done(f"{job.id} had already ended.")
    return done(f"Cancelled {job.id} {how_far(job)}.")


def _follower(jobs: Sequence[JobRow]) -> str | None:
    """The script that keeps a page fresh, if that is wanted and there is anything to wait for."""
    is_wanted = request.args.get("follow") and not all(job.finished_at for job in jobs)
    return "follow.js" if is_wanted else None


def _has_classifier(connection: Connection, job: JobRow) -> bool:
    """Whether the one that it used, or made, is still hosted."""
    digest = job.options.get("classifier_digest") or (job.summary or {}).get("classifier_digest")
    hosted = classifiers.list_classifiers(connection, job.account_id) if digest else []
    return any(digest in classifier.versions for classifier in hosted)
