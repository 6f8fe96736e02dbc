"""Bills that do not follow chunk by chunk.

A withheld job is for a caller that can use its results only whole. It runs like any other, but
nothing of it is billed or can be read until it is collected. A shared charge is for what a job
pays once, however many of its inputs and chunks need it: each of its distinct words. Their
features are kept until it ends, for that job alone.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, or_, select, update

from db.customers import quotas, usage
from db.database import now, upsert
from db.queue.jobs import get_job
from db.rows import JobRow
from db.storage.results import ResultPart
from db.tables import charges, jobs
from kinds.base import MOST_SHARED_BYTES, SHARED_CHARGES

UNCOLLECTED_LIFE = timedelta(hours=1)
_MARKS_A_READ = 5000


def collect_job(connection: Connection, job: JobRow) -> None:
    """Bill a job that has ended, unless that has been done, and keep it as long as any other."""
    quotas.lock_account(connection, job.account_id)
    job = get_job(connection, job.account_id, job.id)
    if job.withheld:
        # Its reservation ended with it, and other jobs may have taken the room since.
        quotas.admit_to_quotas(quotas.read_standing(connection, job.account_id), job.queries, 0)
        usage.record_usage(connection, job, 0, job.queries, job.compute_seconds, now())
        expiry = now() + timedelta(seconds=job.retention_seconds)
        connection.execute(
            update(jobs).filter_by(id=job.id).values(withheld=False, expires_at=expiry)
        )


def free_withheld_key(
    connection: Connection, account_id: int, key: str, ended_before: datetime
) -> None:
    """Let an idempotency key make a new job, if its last has been collected or never can be."""
    collected = ~jobs.c.withheld & (jobs.c.finished_at < ended_before)
    incomplete = jobs.c.finished_at.is_not(None) & (jobs.c.done < jobs.c.total)
    holder = update(jobs).filter_by(account_id=account_id, idempotency_key=key)
    connection.execute(holder.where(or_(collected, incomplete)).values(idempotency_key=None))


def settle_shared_charges(connection: Connection, job: JobRow, part: ResultPart) -> ResultPart:
    """Under the job's lock, bill each thing to the first input that is finished with it."""
    if not any(SHARED_CHARGES in entry for entry in part.entries):
        return part
    marks = {name: _mark(name) for entry in part.entries for name in entry.get(SHARED_CHARGES, ())}
    add = upsert(connection.dialect.name, charges).on_conflict_do_nothing()
    room = MOST_SHARED_BYTES // (4 * job.dimension) - job.queries
    kept = part.shared if len(part.entries) < job.total and len(marks) <= room else {}
    rows = [
        {"job_id": job.id, "mark": mark, "features": kept.get(name)} for name, mark in marks.items()
    ]
    unpaid = set(connection.scalars(add.returning(charges.c.mark), rows) if rows else ())
    entries = [dict(entry) for entry in part.entries]
    for entry in entries:
        if SHARED_CHARGES in entry:
            own = unpaid & {marks[name] for name in entry.pop(SHARED_CHARGES)}
            entry["queries"] = len(own)
            unpaid -= own
    return replace(part, entries=entries)


def read_shared(connection: Connection, job_id: str, names: Sequence[str]) -> dict[str, bytes]:
    """The features of those that the job has paid for, and kept."""
    named, found = {_mark(name): name for name in names}, dict[str, bytes]()
    kept = select(charges.c.mark, charges.c.features).filter_by(job_id=job_id)
    marks = list(named)
    for start in range(0, len(marks), _MARKS_A_READ):
        some = kept.where(charges.c.mark.in_(marks[start : start + _MARKS_A_READ]))
        found |= {named[mark]: features for mark, features in connection.execute(some) if features}
    return found


def forget_shared_charges(connection: Connection, job_id: str) -> None:
    connection.execute(delete(charges).filter_by(job_id=job_id))


def _mark(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]
