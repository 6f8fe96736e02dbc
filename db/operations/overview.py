"""The state of the whole service, for the admin page, the metrics and the health checks."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, case, func, select, text

from db.customers.accounts import NOT_PAUSED
from db.database import newest_first, now
from db.errors import not_found
from db.operations.search import Search
from db.queue.jobs import IS_NO_PURCHASE, SHOWN
from db.rows import DeliveryRow, JobRow
from db.tables import (
    FAILED_JOB,
    FAILING_DELIVERY,
    JOB_WITH_FAILURES,
    accounts,
    blocks,
    chunks,
    deliveries,
    jobs,
)


@dataclass(frozen=True)
class Backlog:
    """A queue's remaining work. Its age is that of the oldest job with a chunk that waits."""

    waiting: int
    running: int
    inputs: int
    estimated_seconds: float
    age_seconds: float


@dataclass(frozen=True)
class OwnedJob(JobRow):
    account: str
    paused: bool  # by its account's suspension


@dataclass(frozen=True)
class OwnedDelivery(DeliveryRow):
    account: str
    account_id: int
    has_job: bool  # which may have been deleted


_PAUSED = accounts.c.suspended_at.is_not(None) & jobs.c.finished_at.is_(None)
_OWNED_JOBS = (
    select(jobs, accounts.c.name.label("account"))
    .add_columns(_PAUSED.label("paused"))
    .join_from(jobs, accounts)
    .where(SHOWN)
)


def backlog(connection: Connection, queue: str) -> Backlog:
    waits = chunks.c.lease.is_(None)
    query = select(
        func.count().filter(waits),
        func.count(chunks.c.lease),
        func.coalesce(func.sum(chunks.c.stop - chunks.c.start), 0),
        func.coalesce(func.sum(chunks.c.seconds), 0.0),
        func.min(jobs.c.created_at).filter(waits),
    ).join_from(chunks, jobs)
    waiting, running, inputs, seconds, oldest = connection.execute(
        query.where(chunks.c.queue == queue, NOT_PAUSED)
    ).one()
    return Backlog(waiting, running, inputs, seconds, _seconds_since(oldest))


def job_counts(connection: Connection) -> dict[str, int]:
    """Jobs queued, running, paused, and failed but not yet removed."""
    state = case((_PAUSED, "paused"), else_=jobs.c.status).label("state")
    active = select(state, func.count()).join_from(jobs, accounts)
    active = active.where(jobs.c.finished_at.is_(None), IS_NO_PURCHASE).group_by(text("state"))
    failed = select(func.count()).select_from(jobs).where(text(FAILED_JOB), IS_NO_PURCHASE)
    counts = dict.fromkeys(("queued", "running", "paused"), 0)
    counts["failed"] = connection.execute(failed).scalar_one()
    return counts | dict(connection.execute(active).all())


def failing_delivery_counts(connection: Connection) -> dict[str, int]:
    query = select(deliveries.c.status, func.count()).where(text(FAILING_DELIVERY))
    counts = dict(connection.execute(query.group_by(deliveries.c.status)).all())
    return {"retrying": counts.get("pending", 0), "failed": counts.get("failed", 0)}


def count_jobs_with_failures(connection: Connection) -> int:
    query = select(func.count()).where(text(JOB_WITH_FAILURES), SHOWN).select_from(jobs)
    return connection.execute(query, {"now": now()}).scalar_one()


def find_jobs(
    connection: Connection,
    limit: int,
    cursor: str | None = None,
    *,
    account: str | None = None,
    search: str | None = None,
    status: str | None = None,
    paused: bool | None = None,
    kind: str | None = None,
    has_failures: bool = False,
) -> tuple[list[OwnedJob], str | None]:
    """A page of every account's jobs, newest first. `status` may also be "active"."""
    query = _OWNED_JOBS
    for column, wanted in ((accounts.c.name, account), (jobs.c.kind, kind)):
        query = query if wanted is None else query.where(column == wanted)
    if search:
        query = query.where(Search.of(connection, search).of_jobs)
    if paused is not None:
        query = query.where(_PAUSED if paused else ~_PAUSED)
    if status:
        active = jobs.c.finished_at.is_(None)
        query = query.where(active if status == "active" else jobs.c.status == status)
    if has_failures:
        query = query.where(text(JOB_WITH_FAILURES))
    return newest_first(connection, OwnedJob, query.params(now=now()), cursor, limit)


def get_owned_job(connection: Connection, job_id: str, account: str | None = None) -> OwnedJob:
    row = connection.execute(_OWNED_JOBS.where(jobs.c.id == job_id), {"now": now()}).first()
    if row is None or account not in (None, row.account):
        raise not_found("job", job_id)
    return OwnedJob.of(row)


def find_deliveries(
    connection: Connection,
    limit: int,
    cursor: str | None = None,
    *,
    account: str | None = None,
    search: str | None = None,
    status: str | None = None,
    job_id: str | None = None,
) -> tuple[list[OwnedDelivery], str | None]:
    """A page of every account's events, newest first. `status` may also be "failing"."""
    query = (
        select(deliveries, accounts.c.name.label("account"))
        .add_columns(jobs.c.id.is_not(None).label("has_job"))
        .join_from(deliveries, accounts)
        .outerjoin(jobs, (jobs.c.id == deliveries.c.job_id) & SHOWN)
    )
    for column, wanted in ((accounts.c.name, account), (deliveries.c.job_id, job_id)):
        query = query if wanted is None else query.where(column == wanted)
    if search:
        query = query.where(Search.of(connection, search).of_deliveries)
    if status == "failing":  # jobs have a `status` too
        query = query.where(text(FAILING_DELIVERY.replace("status", "deliveries.status")))
    elif status:
        query = query.where(deliveries.c.status == status)
    return newest_first(connection, OwnedDelivery, query.params(now=now()), cursor, limit)


def upload_bytes(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(blocks.c.bytes))) or 0)


def scheduler_lag(connection: Connection) -> float:
    """How long an expired lease has gone unfreed. A live scheduler frees it within a second."""
    leased = select(func.min(chunks.c.lease_expires_at)).where(chunks.c.lease.is_not(None))
    return _seconds_since(connection.scalar(leased))


def _seconds_since(moment: datetime | None) -> float:
    return max(0.0, (now() - moment).total_seconds()) if moment else 0.0
