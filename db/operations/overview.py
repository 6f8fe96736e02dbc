"""The state of the whole service, for the admin page, the metrics and the health checks."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, or_, select, text

from db.customers.accounts import NOT_PAUSED
from db.database import newest_first, now
from db.errors import not_found
from db.queue.jobs import UNEXPIRED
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
class FailingDelivery(DeliveryRow):
    account: str


_OWNED_JOBS = (
    select(jobs, accounts.c.name.label("account"))
    .add_columns(
        (accounts.c.suspended_at.is_not(None) & jobs.c.finished_at.is_(None)).label("paused")
    )
    .join_from(jobs, accounts)
    .where(UNEXPIRED)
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
    """Jobs queued, running, and failed but not yet removed."""
    active = select(jobs.c.status, func.count()).where(jobs.c.finished_at.is_(None))
    failed = select(func.count()).select_from(jobs).where(text(FAILED_JOB))
    counts = {"queued": 0, "running": 0, "failed": connection.execute(failed).scalar_one()}
    return counts | dict(connection.execute(active.group_by(jobs.c.status)).all())


def failing_delivery_counts(connection: Connection) -> dict[str, int]:
    query = select(deliveries.c.status, func.count()).where(text(FAILING_DELIVERY))
    counts = dict(connection.execute(query.group_by(deliveries.c.status)).all())
    return {"retrying": counts.get("pending", 0), "failed": counts.get("failed", 0)}


def count_jobs_with_failures(connection: Connection) -> int:
    query = select(func.count()).where(text(JOB_WITH_FAILURES), UNEXPIRED).select_from(jobs)
    return connection.execute(query, {"now": now()}).scalar_one()


def find_jobs(
    connection: Connection,
    limit: int,
    cursor: str | None = None,
    *,
    account: str | None = None,
    account_or_id: str | None = None,
    status: str | None = None,
    kind: str | None = None,
    has_failures: bool = False,
) -> tuple[list[OwnedJob], str | None]:
    """A page of every account's jobs, newest first. `status` may also be "active"."""
    query = _OWNED_JOBS
    for column, wanted in ((accounts.c.name, account), (jobs.c.kind, kind)):
        query = query if wanted is None else query.where(column == wanted)
    if account_or_id:
        owner = select(accounts.c.id).filter_by(name=account_or_id).correlate(None)
        named = or_(jobs.c.account_id == owner.scalar_subquery(), jobs.c.id == account_or_id)
        query = query.where(named)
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


def failing_deliveries(connection: Connection, limit: int) -> list[FailingDelivery]:
    query = select(deliveries, accounts.c.name.label("account")).join_from(deliveries, accounts)
    query = query.where(text(FAILING_DELIVERY)).order_by(deliveries.c.id.desc())
    return [FailingDelivery.of(row) for row in connection.execute(query.limit(limit))]


def upload_bytes(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(blocks.c.bytes))) or 0)


def scheduler_lag(connection: Connection) -> float:
    """How long an expired lease has gone unfreed. A live scheduler frees it within a second."""
    leased = select(func.min(chunks.c.lease_expires_at)).where(chunks.c.lease.is_not(None))
    return _seconds_since(connection.scalar(leased))


def _seconds_since(moment: datetime | None) -> float:
    return max(0.0, (now() - moment).total_seconds()) if moment else 0.0
