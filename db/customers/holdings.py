"""Each account's running totals, so that checking a quota never adds up all of its jobs.

They change in the transaction that changes a job or an upload, as the last lock that it takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Connection, case, func, select, update

from db.database import upsert
from db.rows import JobRow
from db.statements import Statement
from db.tables import holdings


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
        return Holding(**{name: it - getattr(other, name) for name, it in vars(self).items()})


@Statement
def _add(dialect: str) -> Any:
    new = upsert(dialect, holdings)
    sums: dict[str, Any] = {name: holdings.c[name] + new.excluded[name] for name in vars(Holding())}
    # Rounding errors go with the last job.
    sums["reserved_seconds"] = case((sums["active_jobs"] > 0, sums["reserved_seconds"]), else_=0.0)
    return new.on_conflict_do_update(index_elements=["account_id"], set_=sums)


def add(connection: Connection, account_id: int, change: Holding) -> None:
    _add.send(connection, account_id=account_id, **vars(change))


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
