"""What an account has used, reserved and stored, and whether it may have more.

Its holdings are running totals, so that checking a quota never adds up all of its jobs. They
change in the transaction that changes a job or an upload, as the last lock that it takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import (
    BigInteger,
    BindParameter,
    Column,
    Connection,
    Double,
    bindparam,
    cast,
    exists,
    func,
    select,
    text,
    update,
)

from db.database import now
from db.errors import Refusal
from db.rows import JobRow, TypedRow
from db.tables import (
    STORING_JOB,
    STORING_UPLOAD,
    UPLOAD_IS_UNUSED,
    accounts,
    classifiers,
    daily_usage,
    holdings,
    jobs,
    uploads,
)
from reaas.schemas import Limits, Quota, Quotas

_ACCOUNT: BindParameter[int] = bindparam("account_id")
_NOW: BindParameter[datetime] = bindparam("now", type_=jobs.c.expires_at.type)


@dataclass(frozen=True)
class Standing(TypedRow):
    quota_queries: int | None
    quota_seconds: float | None
    used_queries: int
    used_seconds: float
    reserved_queries: int
    reserved_seconds: float
    active_jobs: int
    stored_bytes: int  # or reserved by active jobs
    key_is_taken: bool  # the idempotency key that was asked about, even by an expired job


def _total(column: Any, *conditions: Any) -> Any:
    kind = Double if column.type.python_type is float else BigInteger  # and never a Decimal
    return (
        select(cast(func.coalesce(func.sum(column), 0), kind)).where(*conditions).scalar_subquery()
    )


_THIS_MONTH = (daily_usage.c.account_id == _ACCOUNT, daily_usage.c.day >= bindparam("month"))
_EXPIRED_JOBS = (jobs.c.account_id == _ACCOUNT, text(STORING_JOB), jobs.c.expires_at <= _NOW)
_EXPIRED_UPLOADS = (
    uploads.c.account_id == _ACCOUNT,
    text(STORING_UPLOAD),
    uploads.c.expires_at <= _NOW,
    UPLOAD_IS_UNUSED,
)
_KEY_HOLDER = jobs.c.account_id == _ACCOUNT, jobs.c.idempotency_key == bindparam("key")
_STORED = (
    func.coalesce(holdings.c.stored_bytes, 0)
    + _total(classifiers.c.bytes, classifiers.c.account_id == _ACCOUNT)
    # What has expired is free at once, though it is held until the sweep comes.
    - _total(jobs.c.stored_bytes, *_EXPIRED_JOBS)
    - _total(uploads.c.bytes, *_EXPIRED_UPLOADS)
)
# One statement, so that a chunk finishing meanwhile counts as either reserved or used.
_STANDING = (
    select(
        accounts.c.quota_queries,
        accounts.c.quota_seconds,
        _total(daily_usage.c.queries, *_THIS_MONTH).label("used_queries"),
        _total(daily_usage.c.compute_seconds, *_THIS_MONTH).label("used_seconds"),
        *(
            func.coalesce(holdings.c[name], 0).label(name)
            for name in ("reserved_queries", "reserved_seconds", "active_jobs")
        ),
        _STORED.label("stored_bytes"),
        exists().where(*_KEY_HOLDER).label("key_is_taken"),
    )
    .outerjoin_from(accounts, holdings, holdings.c.account_id == accounts.c.id)
    .where(accounts.c.id == _ACCOUNT)
)
_LOCK = select(accounts.c.id).where(accounts.c.id == _ACCOUNT).with_for_update(key_share=True)


def lock_account(connection: Connection, account_id: int) -> None:
    """Make an account's parallel submissions take turns, until the transaction ends."""
    connection.execute(_LOCK, {"account_id": account_id})


def read_standing(connection: Connection, account_id: int, key: str | None = None) -> Standing:
    moment = now()
    values = {"account_id": account_id, "now": moment, "month": moment.date().replace(day=1)}
    return Standing.of(connection.execute(_STANDING, values | {"key": key}).one())


def quotas_of(standing: Standing) -> Quotas:
    def quota(limit: float | None, used: float, reserved: float) -> Quota:
        left = None if limit is None else max(0.0, limit - used - reserved)
        return Quota(limit=limit, used=used, reserved=reserved, remaining=left)

    return Quotas(
        queries=quota(standing.quota_queries, standing.used_queries, standing.reserved_queries),
        seconds=quota(standing.quota_seconds, standing.used_seconds, standing.reserved_seconds),
    )


def in_figures(value: float, figures: int = 6) -> str:
    """With its thousands marked, and never with an exponent."""
    if value >= 10**figures:
        return f"{value:,.0f}"
    return f"{Decimal(f'{value:.{figures}g}'):,f}"


def admit_to_quotas(standing: Standing, queries: int, seconds: float) -> None:
    quotas = quotas_of(standing)
    for quota, needed, (one, several) in (
        (quotas.queries, queries, ("query", "queries")),
        (quotas.seconds, seconds, ("compute second", "compute seconds")),
    ):
        if quota.remaining is not None and needed > quota.remaining:
            message = (
                f"this job needs {in_figures(needed)} {one if needed == 1 else several}, and this "
                f"month's quota of {in_figures(quota.limit or 0)} has "
                f"{in_figures(quota.remaining)} left"
            )
            if quota.reserved:
                message += f", with {in_figures(quota.reserved)} reserved by unfinished jobs"
            raise Refusal("quota_exceeded", message)


def admit_work(standing: Standing, queries: int, seconds: float, limits: Limits) -> None:
    admit_to_quotas(standing, queries, seconds)
    most = limits.max_queued_seconds
    if seconds > most:
        message = f"this job needs about {seconds:,.0f} s of compute; the limit is {most:,.0f} s"
        raise Refusal("too_large", message)
    if standing.reserved_seconds + seconds > most or standing.active_jobs >= limits.max_queued_jobs:
        raise Refusal(
            "queue_full",
            f"this account has too much work waiting: it has {standing.active_jobs:,} of the "
            f"{limits.max_queued_jobs:,} jobs that it may queue, and "
            f"{standing.reserved_seconds:,.0f} of the {most:,.0f} seconds",
        )


def admit_bytes(standing: Standing, size: int, limits: Limits) -> None:
    if size and standing.stored_bytes + size > limits.max_stored_bytes:
        raise Refusal(
            "storage_full",
            f"this needs {size:,} bytes, and the account holds {standing.stored_bytes:,} of the "
            f"{limits.max_stored_bytes:,} that it may store: delete a job, an upload or a "
            "classifier",
        )


@dataclass(frozen=True)
class Holding:
    active_jobs: int = 0
    reserved_queries: int = 0
    reserved_seconds: float = 0.0
    stored_bytes: int = 0

    @classmethod
    def of(cls, job: JobRow) -> "Holding":
        active = int(job.finished_at is None and job.parent_id is None)
        return cls(active, job.reserved_queries, job.reserved_seconds, job.stored_bytes)

    def __sub__(self, other: "Holding") -> "Holding":
        return Holding(**{name: own - getattr(other, name) for name, own in vars(self).items()})


# Rounding errors in the seconds go with the last job.
_ADD_HOLDING = text("""
    INSERT INTO holdings (account_id, active_jobs, reserved_queries, reserved_seconds, stored_bytes)
    VALUES (:account_id, :active_jobs, :reserved_queries, :reserved_seconds, :stored_bytes)
    ON CONFLICT (account_id) DO UPDATE SET
        active_jobs = holdings.active_jobs + excluded.active_jobs,
        reserved_queries = holdings.reserved_queries + excluded.reserved_queries,
        reserved_seconds = CASE WHEN holdings.active_jobs + excluded.active_jobs > 0
            THEN holdings.reserved_seconds + excluded.reserved_seconds ELSE 0 END,
        stored_bytes = holdings.stored_bytes + excluded.stored_bytes
""")


def add_holding(connection: Connection, account_id: int, change: Holding) -> None:
    connection.execute(_ADD_HOLDING, {"account_id": account_id, **vars(change)})


def release_bytes(connection: Connection, stored_bytes: Column, ids: Sequence[str]) -> None:
    """Stop counting the bytes of these locked jobs or uploads, which are about to be removed."""
    table = stored_bytes.table
    counted = table.c.id.in_(ids), stored_bytes > 0
    owners = select(table.c.account_id, func.sum(stored_bytes)).where(*counted)
    totals = connection.execute(owners.group_by(table.c.account_id)).all()
    if totals:
        connection.execute(update(table).where(*counted).values({stored_bytes: 0}))
    for account_id, total in sorted(totals):
        add_holding(connection, account_id, Holding(stored_bytes=-int(total)))
