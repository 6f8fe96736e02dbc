"""What a job pays for once, however many of its inputs and chunks need it: its distinct words."""

import hashlib
from dataclasses import replace

from sqlalchemy import Connection, delete

from db.database import upsert
from db.storage.results import ResultPart
from db.tables import charges
from kinds.base import SHARED_CHARGES


def settle(connection: Connection, job_id: str, part: ResultPart) -> ResultPart:
    """Under the job's lock, bill each thing to the first input that is finished with it."""
    if not any(SHARED_CHARGES in entry for entry in part.entries):
        return part
    marks = {name: _mark(name) for entry in part.entries for name in entry.get(SHARED_CHARGES, ())}
    add = upsert(connection.dialect.name, charges).on_conflict_do_nothing()
    rows = [{"job_id": job_id, "mark": mark} for mark in marks.values()]
    unpaid = set(connection.scalars(add.returning(charges.c.mark), rows) if rows else ())
    entries = [dict(entry) for entry in part.entries]
    for entry in entries:
        if SHARED_CHARGES in entry:
            own = unpaid & {marks[name] for name in entry.pop(SHARED_CHARGES)}
            entry["queries"] = len(own)
            unpaid -= own
    return replace(part, entries=entries)


def forget(connection: Connection, job_id: str) -> None:
    connection.execute(delete(charges).filter_by(job_id=job_id))


def _mark(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]
