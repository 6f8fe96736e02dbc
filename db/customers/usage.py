"""The ledger of work done, and reports from its daily sums."""

import calendar
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Date, Text, bindparam, cast, func, insert, select, text

from db.database import now
from db.rows import AccountRow, JobRow
from db.tables import accounts, daily_usage, jobs, usage

_DAY = cast(daily_usage.c.day, Text)
_DIMENSIONS = {
    "account": accounts.c.name,
    **{name: daily_usage.c[name] for name in ("key", "encoder", "kind")},
    "method": func.nullif(daily_usage.c.method, ""),
    "day": _DAY,
    "month": func.substr(_DAY, 1, 7),
}
_RECORD = insert(usage)
_ADD_TO_DAY = text("""
    INSERT INTO daily_usage (account_id, day, key, encoder, kind, method, queries, compute_seconds)
    VALUES (:account_id, :day, :key, :encoder, :kind, :method, :queries, :compute_seconds)
    ON CONFLICT (account_id, day, key, encoder, kind, method) DO UPDATE SET
        queries = daily_usage.queries + excluded.queries,
        compute_seconds = daily_usage.compute_seconds + excluded.compute_seconds
""").bindparams(bindparam("day", type_=Date))


@dataclass(frozen=True)
class AccountUsage(AccountRow):
    queries: int  # in the month asked for
    compute_seconds: float
    active_jobs: int


def record_usage(
    connection: Connection, job: JobRow, start: int, queries: int, seconds: float, at: datetime
) -> None:
    """Bill a chunk. The ledger's primary key refuses a second bill for the same inputs."""
    row = {
        "account_id": job.account_id,
        "day": at.date(),
        "key": job.key_id,
        "encoder": job.encoder,
        "kind": "trainings" if job.parent_id else job.kind,
        "method": job.kind if job.parent_id else job.method or "",
        "queries": queries,
        "compute_seconds": seconds,
    }
    connection.execute(_RECORD, {**row, "job_id": job.id, "start": start, "finished_at": at})
    connection.execute(_ADD_TO_DAY, row)


def usage_report(
    connection: Connection,
    by: list[str],
    start: date | None = None,
    end: date | None = None,
    account_id: int | None = None,
) -> list[dict[str, Any]]:
    """Rows of the dimensions in `by`, `queries` and `compute_seconds`. Both ends are included."""
    groups = [_DIMENSIONS[name].label(name) for name in by]
    sums = [
        func.coalesce(func.sum(daily_usage.c[name]), 0) for name in ("queries", "compute_seconds")
    ]
    query = select(*groups, *sums).join_from(daily_usage, accounts)
    if account_id is not None:
        query = query.where(daily_usage.c.account_id == account_id)
    if start:
        query = query.where(daily_usage.c.day >= start)
    if end:
        query = query.where(daily_usage.c.day <= end)
    return [
        dict(zip(by, names, strict=True), queries=int(queries), compute_seconds=round(seconds, 6))
        for *names, queries, seconds in connection.execute(
            query.group_by(*groups).order_by(*groups)
        )
    ]


def this_month() -> str:
    return f"{now():%Y-%m}"


def days_of(month: str) -> list[date]:
    first = date.fromisoformat(f"{month}-01")
    return [first + timedelta(n) for n in range(calendar.monthrange(first.year, first.month)[1])]


def usage_by_account(
    connection: Connection, month: str, search: str = "", **columns: str | int
) -> list[AccountUsage]:
    """Every account whose name contains `search`, idle ones included, in order of name."""
    days = days_of(month)
    billed = daily_usage.c.account_id == accounts.c.id, daily_usage.c.day.between(days[0], days[-1])
    own = jobs.c.account_id == accounts.c.id, jobs.c.parent_id.is_(None)
    active = select(func.count()).where(*own)
    query = select(accounts).filter_by(**columns)
    for name in ("queries", "compute_seconds"):
        total = select(func.coalesce(func.sum(daily_usage.c[name]), 0)).where(*billed)
        query = query.add_columns(total.label(name))
    query = query.add_columns(active.where(jobs.c.finished_at.is_(None)).label("active_jobs"))
    found = [
        AccountUsage.of(
            row, queries=int(row.queries), compute_seconds=round(row.compute_seconds, 6)
        )
        for row in connection.execute(query)
        if is_named(row.name, search)
    ]
    return sorted(found, key=lambda account: name_order(account.name))


def is_named(account: str, search: str) -> bool:
    return search.casefold() in account.casefold()  # SQLite folds only ASCII


def name_order(name: str) -> tuple[str, str]:
    return name.casefold(), name
