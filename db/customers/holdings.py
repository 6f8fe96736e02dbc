"""Each account's running totals, so that checking a quota never adds up all of its jobs.

They change in the transaction that changes a job or an upload, as the last lock that it takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Column, Connection, func, select, text, update

from db.rows import JobRow


@dataclass(frozen=True)
class Holding:
    active_jobs: int = 0
    reserved_queries: int = 0
    reserved_seconds: float = 0.0
    stored_bytes: int = 0

    @classmethod
    def of(cls, job: JobRow) -> "Holding":
        active = int(job.finished_at is None)
        return cls(active, job.reserved_queries, job.reserved_seconds, job.stored_bytes)

    def __sub__(self, other: "Holding") -> "Holding":
        return Holding(**{name: own - getattr(other, name) for name, own in vars(self).items()})


# Rounding errors in the seconds go with the last job.
_ADD = text("""
    INSERT INTO holdings (account_id, active_jobs, reserved_queries, reserved_seconds, stored_bytes)
    VALUES (:account_id, :active_jobs, :reserved_queries, :reserved_seconds, :stored_bytes)
    ON CONFLICT (account_id) DO UPDATE SET
        active_jobs = holdings.active_jobs + excluded.active_jobs,
        reserved_queries = holdings.reserved_queries + excluded.reserved_queries,
        reserved_seconds = CASE WHEN holdings.active_jobs + excluded.active_jobs > 0
            THEN holdings.reserved_seconds + excluded.reserved_seconds ELSE 0 END,
        stored_bytes = holdings.stored_bytes + excluded.stored_bytes
""")


def add(connection: Connection, account_id: int, change: Holding) -> None:
    connection.execute(_ADD, {"account_id": account_id, **vars(change)})


def release(connection: Connection, stored_bytes: Column, ids: Sequence[str]) -> None:
    """Stop counting the bytes of these locked jobs or uploads, which are about to be removed."""
    table = stored_bytes.table
    counted = table.c.id.in_(ids), stored_bytes > 0
    owners = select(table.c.account_id, func.sum(stored_bytes)).where(*counted)
    totals = connection.execute(owners.group_by(table.c.account_id)).all()
    if totals:
        connection.execute(update(table).where(*counted).values({stored_bytes: 0}))
    for account_id, total in sorted(totals):
        add(connection, account_id, Holding(stored_bytes=-int(total)))
