"""Every change to a job's state. Each function runs inside its caller's one transaction.

Locks are taken in one order, so that no two transactions wait on each other: account, training,
job, chunk, the day's usage, turn, pace, holdings.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import compress
from typing import Any

from sqlalchemy import Connection, and_, bindparam, delete, func, insert, select, update

from db.customers import quotas, usage, webhooks
from db.customers.accounts import Caller
from db.customers.quotas import Holding
from db.database import free_key, now
from db.queue import billing, end_notices, fairness
from db.queue.billing import UNCOLLECTED_LIFE
from db.queue.jobs import (
    OPTIONS_APART,
    PURCHASE_MARK,
    NewJob,
    admit_job,
    describe,
    find_repeat,
    get_job,
)
from db.rows import ChunkRow, JobRow
from db.storage import results
from db.storage.job_files import JOURNAL, drop_job_files
from db.tables import chunks, job_options, jobs
from kinds.planning import Span
from kinds.registry import KINDS
from reaas.schemas import Limits

_THIS_JOB = jobs.c.id == bindparam("job_id")
_ADD_CHUNK = insert(chunks).inline()
_LOCK = select(jobs).where(_THIS_JOB).with_for_update(key_share=True)
_CHANGE = update(jobs).where(_THIS_JOB)
_END = _CHANGE.returning(func.pg_notify(end_notices.CHANNEL, jobs.c.id))
# A job that another transaction has locked is about to leave `queued` anyway.
_UNLOCKED = select(jobs.c.id).where(_THIS_JOB, jobs.c.status == "queued").correlate(None)
START_JOB = (
    update(jobs)
    .values(status="running")
    .where(
        jobs.c.id == _UNLOCKED.with_for_update(key_share=True, skip_locked=True).scalar_subquery()
    )
)
# One lease may cover several chunks, and carving gives a row a new start.
HELD = and_(
    chunks.c.id == bindparam("chunk_id"),
    chunks.c.start == bindparam("chunk_start"),
    chunks.c.lease == bindparam("held"),
)
_TAKE_CHUNK = delete(chunks).where(HELD)
STEP_SECONDS = 1.0  # what a training's step is taken to need, until it has been measured


def submit_job(connection: Connection, caller: Caller, new: NewJob, limits: Limits) -> JobRow:
    """Store a job and its chunks and reserve its quota, or return the job that it repeats."""
    quotas.lock_account(connection, caller.account_id)
    key = new.idempotency.key if new.idempotency else None
    standing = quotas.read_standing(connection, caller.account_id, key)
    if new.idempotency and standing.key_is_taken:
        if repeat := find_repeat(connection, caller.account_id, new.idempotency):
            return repeat
        free_key(connection, jobs, caller.account_id, new.idempotency.key)
    job = admit_job(connection, caller, new, standing, limits)
    quotas.add_holding(connection, job.account_id, Holding.of(job))
    if new.summary is not None:
        return end_job(connection, job, {"status": "succeeded", "summary": new.summary})
    if job.is_training:
        add_step(connection, job)
    else:
        add_chunks(connection, job, new.queue, new.plan.spans, new.plan.bulk)
    return job


def add_step(connection: Connection, training: JobRow) -> None:
    """A chunk of one input, which is never cut. Its `start` is the step's number."""
    number = int((training.tally or {}).get("steps", 0))
    step = Span(number, number + 1, STEP_SECONDS, None)
    add_chunks(connection, training, training.options["queue"], [step], bulk=True)


def add_chunks(
    connection: Connection,
    job: JobRow,
    queue: str,
    spans: Sequence[Span],
    bulk: bool,
    strikes: int = 0,
) -> None:
    shared = {"job_id": job.id, "account_id": job.account_id, "method": job.method or ""}
    shared |= {"queue": queue, "bulk": bulk, "strikes": strikes, "loading": False}
    connection.execute(_ADD_CHUNK, [shared | columns_of(span) for span in spans])


def holding(chunk: ChunkRow) -> dict[str, Any]:
    """The values for `HELD`."""
    return {"chunk_id": chunk.id, "chunk_start": chunk.start, "held": chunk.lease}


def take_chunk(connection: Connection, chunk: ChunkRow, seconds: float = 0.0) -> JobRow | None:
    """The fence: remove a chunk and return its locked job, only if the lease is still held.

    Nor is a job returned that has ended. If its owner ended it, they pay the chunk's `seconds`.
    """
    training, is_purchase, _ = chunk.job_id.partition(PURCHASE_MARK)
    if is_purchase:
        connection.execute(_LOCK, {"job_id": training})
    locked = connection.execute(_LOCK, {"job_id": chunk.job_id}).first()
    if not (locked and connection.execute(_TAKE_CHUNK, holding(chunk)).rowcount):
        return None
    job = JobRow.of(locked)
    if job.is_withdrawn and seconds:
        usage.record_usage(connection, job, chunk.start, 0, seconds, now())
        fairness.correct_turn(connection, chunk.queue, job.account_id, seconds - chunk.seconds)
        change_job(connection, job, {"compute_seconds": job.compute_seconds + seconds})
    return None if job.finished_at else job


def abandon_chunk(connection: Connection, chunk: ChunkRow, seconds: float) -> None:
    """Its worker has stopped, after these seconds, since the job ended or the lease was lost."""
    if connection.scalar(select(jobs.c.finished_at).filter_by(id=chunk.job_id)):
        take_chunk(connection, chunk, seconds)


def finish_chunk(
    connection: Connection, chunk: ChunkRow, part: results.ResultPart, seconds: float
) -> bool:
    """Store and bill a chunk's results, and end its job after the last. False if fenced off."""
    job = take_chunk(connection, chunk, seconds)
    if job is None:
        return False
    asked = KINDS[job.kind].queries(len(chunk), chunk.arguments)
    part = billing.settle_shared_charges(connection, job, part)
    is_answered = list(map(results.is_answered, part.entries))
    taken = results.queries_taken(part.entries, asked)
    done, queries = sum(is_answered), sum(compress(taken, is_answered))
    failed = sum("error" in entry for entry in part.entries)
    skipped = len(part.entries) - done - failed
    tally = Counter(_tally(connection, job))
    tally.update(part.tally)
    result_bytes = job.result_bytes + results.store_part(connection, job.id, part)
    # Failed inputs cost nothing.
    billed = seconds * sum(compress(asked, is_answered)) / sum(asked) if done else 0.0
    changes = {
        "status": "running",
        "done": job.done + done,
        "failed": job.failed + failed,
        "skipped": job.skipped + skipped,
        "queries": job.queries + queries,
        "compute_seconds": job.compute_seconds + billed,
        "result_bytes": result_bytes,
        "stored_bytes": max(job.stored_bytes, result_bytes),
        "tally": dict(tally),
    }
    if not job.withheld:
        freed = queries if KINDS[job.kind].shares_charges(job.options) else sum(asked)
        changes["reserved_queries"] = job.reserved_queries - freed
        changes["reserved_seconds"] = max(0.0, job.reserved_seconds - chunk.seconds)
        if done:
            usage.record_usage(connection, job, chunk.start, queries, billed, now())
    fairness.correct_turn(connection, chunk.queue, job.account_id, seconds - chunk.seconds)
    if done:
        fairness.learn_pace(connection, job, chunk.seconds, seconds)
    if job.done + job.failed + job.skipped + len(part.entries) < job.total:
        change_job(connection, job, changes)
    elif changes["failed"] and not changes["done"]:
        end_job(connection, job, changes | {"status": "failed", "error": _why(connection, job)})
    else:
        end_job(connection, job, changes | {"status": "succeeded"})
    return True


def cancel_job(
    connection: Connection, account_id: int, job_id: str, reason: str | None = None
) -> JobRow:
    """End a job now, keeping what has finished. A job that has ended stays as it is.

    Without a `reason` it is the customer's own doing, and the seconds that it wastes are billed.
    """
    connection.execute(_LOCK.filter_by(account_id=account_id), {"job_id": job_id})
    return _cancel(connection, get_job(connection, account_id, job_id), reason)


def _cancel(connection: Connection, job: JobRow, reason: str | None) -> JobRow:
    if job.finished_at:
        return job
    connection.execute(delete(chunks).filter_by(job_id=job.id, lease=None))
    if job.withheld and job.compute_seconds and reason is None:  # no chunk starts at the total
        usage.record_usage(connection, job, job.total, 0, job.compute_seconds, now())
    return end_job(connection, job, {"status": "cancelled", "error": reason})


def delete_job(connection: Connection, account_id: int, job_id: str) -> None:
    """Cancel a job if need be and hide it. The sweep removes its results; its usage stays."""
    job = cancel_job(connection, account_id, job_id)
    connection.execute(_CHANGE, {"job_id": job.id, "expires_at": now()})


def columns_of(span: Span) -> dict[str, Any]:
    arguments = None if span.arguments is None else json.dumps(span.arguments)
    return vars(span) | {"arguments": arguments}


def change_job(connection: Connection, job: JobRow, changes: dict[str, Any]) -> JobRow:
    changed = replace(job, **changes)
    is_told = changed.finished_at and connection.dialect.name == "postgresql"
    connection.execute(_END if is_told else _CHANGE, {"job_id": job.id, **changes})
    quotas.add_holding(connection, job.account_id, Holding.of(changed) - Holding.of(job))
    if job.parent_id:
        _tell_training(connection, job, changed)
    return changed


def _tell_training(connection: Connection, before: JobRow, after: JobRow) -> None:
    """A purchase's bill and progress are its training's, and its end brings the next step."""
    if not (locked := connection.execute(_LOCK, {"job_id": after.parent_id}).first()):
        return  # deleted, while a chunk of this was still running
    training = JobRow.of(locked)
    changes: dict[str, Any] = {
        name: getattr(training, name) + getattr(after, name) - getattr(before, name)
        for name in ("queries", "compute_seconds")
    }
    if training.progress:
        changes["progress"] = training.progress | {"done": after.done + after.failed}
    connection.execute(_CHANGE, {"job_id": training.id, **changes})
    if after.finished_at and not training.finished_at:
        add_step(connection, training)


def _let_go(connection: Connection, training: JobRow) -> None:
    """Of the purchases and the journal of a training that has ended."""
    purchases = jobs.c.parent_id == training.id
    for row in connection.execute(select(jobs).where(purchases).filter_by(finished_at=None)).all():
        _cancel(connection, JobRow.of(row), training.error)
    connection.execute(update(jobs).where(purchases).values(expires_at=now()))
    drop_job_files(connection, training.id, JOURNAL)


def _tally(connection: Connection, job: JobRow) -> dict[str, float]:
    """A job that an older version began has none yet, and its results are read once."""
    if job.tally is not None:
        return job.tally
    answers = filter(results.is_answered, results.all_entries(connection, job.id))
    return KINDS[job.kind].tally(answers)


def end_job(connection: Connection, job: JobRow, changes: dict[str, Any]) -> JobRow:
    tally = changes["tally"] if "tally" in changes else _tally(connection, job)
    summary = KINDS[job.kind].summarize(job.options, tally)
    moment = now()
    life = timedelta(seconds=job.retention_seconds)
    expiry = moment + (min(life, UNCOLLECTED_LIFE) if job.withheld else life)
    changes = {"summary": summary} | changes
    changes |= {"finished_at": moment, "expires_at": None if job.parent_id else expiry}
    changes |= {"reserved_queries": 0, "reserved_seconds": 0.0, "upload_id": None}
    changes |= {"test_upload_id": None, "progress": None}
    changes |= {"stored_bytes": changes.get("result_bytes", job.result_bytes)}
    if OPTIONS_APART in job.options:
        connection.execute(delete(job_options).filter_by(job_id=job.id))
    if job.kind == "predictions" and job.modality == "text":
        billing.forget_shared_charges(connection, job.id)
    ended = change_job(connection, job, changes)
    if job.is_training:
        _let_go(connection, ended)
    if job.webhook_url:
        webhooks.add_event(connection, job.account_id, job.webhook_url, describe(ended))
    return ended


def _why(connection: Connection, job: JobRow) -> str:
    first = next(entry for entry in results.all_entries(connection, job.id) if "error" in entry)
    message = f"no input could be answered; input {first['id']!r}: {first['error']}"
    return "".join(filter(str.isprintable, message))  # PostgreSQL's text cannot hold a NUL
