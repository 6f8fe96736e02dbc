"""Handing chunks to workers, fairly, and taking them back."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sqlalchemy import Connection, Row, and_, bindparam, exists, select, update

from db.customers.accounts import NOT_PAUSED
from db.database import now
from db.queue import fairness, lifecycle, workers
from db.rows import ChunkRow, JobRow
from db.storage import uploads
from db.storage.results import ResultPart
from db.tables import chunks, jobs
from kinds.planning import split
from kinds.registry import KINDS

# Strikes against a chunk. A crash that the worker saw is probably the chunk's doing. A lease that
# merely ran out is probably not, yet must count a little: one input might take a machine down.
BLAMELESS, LOST, CRASHED = 0, 1, 5
SPLIT_AT, FAIL_AT = 2 * CRASHED, 5 * CRASHED
PIECES = 8
PATIENCE = timedelta(seconds=5)
FATAL_INPUT = "this input crashed its worker or ran out of time, again and again"


@dataclass(frozen=True)
class Claim:
    chunk: ChunkRow
    job: JobRow
    more_waiting: bool


_WAITING = and_(chunks.c.queue == bindparam("in_queue"), chunks.c.lease.is_(None), NOT_PAUSED)
_FREE = {"lease": None, "worker": None, "lease_expires_at": None, "loading": False}
_HELD = and_(chunks.c.id == bindparam("chunk_id"), chunks.c.lease == bindparam("held"))
_CHANGE_HELD = update(chunks).where(_HELD)
_ANY_WAITING = select(exists().where(_WAITING).label("more_waiting"))
_JOB = _ANY_WAITING.add_columns(jobs).where(jobs.c.id == bindparam("job_id"))
_START = lifecycle.START_JOB.returning(*_JOB.selected_columns)
_EXPIRED = select(chunks).where(
    chunks.c.lease.is_not(None), chunks.c.lease_expires_at < bindparam("now")
)


def _runnable(missing: Iterable[str]) -> Any:
    return and_(_WAITING, *(chunks.c.method != method for method in missing))


@cache
def _statements(missing: tuple[str, ...]) -> tuple[Any, Any]:
    runnable = _runnable(missing)
    first = select(chunks.c.id).where(runnable, chunks.c.account_id == bindparam("account"))
    first = first.order_by(chunks.c.bulk, chunks.c.id).limit(1).with_for_update(skip_locked=True)
    lease = update(chunks).where(chunks.c.id == first.correlate(None).scalar_subquery())
    return fairness.accounts_in_turn(runnable), lease.returning(chunks)


def claim_chunk(
    connection: Connection,
    queue: str,
    worker: str,
    lease: str,
    seconds: float,
    missing_methods: tuple[str, ...] = (),
) -> Claim | None:
    """Lease a chunk of the account whose turn it is."""
    in_turn, take = _statements(missing_methods)
    terms = {"lease": lease, "worker": worker, "lease_expires_at": _after(seconds)}
    for account in connection.scalars(in_turn, {"in_queue": queue}).all():
        wanted = {"in_queue": queue, "account": account}
        if chunk := connection.execute(take, wanted | terms).first():
            fairness.take_turn(connection, queue, account, chunk.seconds)
            own = {"in_queue": queue, "job_id": chunk.job_id}
            job = connection.execute(_START, own).first() or connection.execute(_JOB, own).one()
            return Claim(_chunk(chunk), JobRow.of(job), job.more_waiting)
    return None


def chunk_in_the_way(connection: Connection, queue: str) -> ChunkRow | None:
    """If no process has come free for a while, and an account that holds none is waiting: the
    latest chunk of whoever holds the most. An account's only chunk is never in the way.
    """
    long_ago, last = now() - PATIENCE, fairness.last_turn(connection, queue)
    if last is None or last > long_ago:
        return None
    held = leased_chunks(connection, queue=queue)
    counts = Counter(chunk.account_id for chunk in held)
    if max(counts.values(), default=0) < 2:
        return None
    left_out = select(chunks.c.id).join(jobs).where(chunks.c.account_id.not_in(counts))
    left_out = left_out.where(_runnable(workers.unavailable_methods(connection)))
    if not connection.scalar(
        left_out.where(jobs.c.created_at < long_ago).limit(1), {"in_queue": queue}
    ):
        return None
    return max(held, key=lambda chunk: (counts[chunk.account_id], chunk.id))


def make_way(connection: Connection, chunk: ChunkRow) -> None:
    """Stop a chunk, to run again later. The empty turn gives its process time to notice."""
    give_back(connection, chunk, BLAMELESS)
    fairness.take_turn(connection, chunk.queue, chunk.account_id, 0.0)


def renew_lease(connection: Connection, chunk: ChunkRow, seconds: float) -> bool:
    """False once the job is cancelled or the chunk has been taken back."""
    return _change_held(connection, chunk, {"lease_expires_at": _after(seconds)})


def mark_loading(connection: Connection, chunk: ChunkRow, loading: bool) -> None:
    """While its encoder loads, whatever ends the worker is no strike against a chunk."""
    _change_held(connection, chunk, {"loading": loading})


def has_waiting(connection: Connection, queue: str) -> bool:
    return bool(connection.scalar(_ANY_WAITING, {"in_queue": queue}))


def leased_chunks(connection: Connection, **columns: str | int) -> list[ChunkRow]:
    """The chunks held under a `lease`, by a `worker`, or for an `account_id`."""
    query = select(chunks).where(chunks.c.lease.is_not(None)).filter_by(**columns)
    return [_chunk(row) for row in connection.execute(query)]


def expired_chunks(connection: Connection) -> list[ChunkRow]:
    return [_chunk(row) for row in connection.execute(_EXPIRED, {"now": now()})]


def give_back(connection: Connection, chunk: ChunkRow, blame: int) -> None:
    """Let a leased chunk run again; split it, or fail its one input, after too many strikes."""
    strikes, size = chunk.strikes + (BLAMELESS if chunk.loading else blame), len(chunk)
    if strikes < (SPLIT_AT if size > 1 else FAIL_AT):
        _change_held(connection, chunk, {**_FREE, "strikes": strikes})
    elif size == 1:
        fail_chunk(connection, chunk, FATAL_INPUT)
    else:
        requeue_in_pieces(connection, chunk, CRASHED)


def requeue_in_pieces(connection: Connection, chunk: ChunkRow, strikes: int) -> None:
    """They go behind all of their account's other work, even where there is only one."""
    if job := lifecycle.take_chunk(connection, chunk):
        pieces = split(chunk, KINDS[job.kind].queries(len(chunk), chunk.arguments), PIECES)
        lifecycle.add_chunks(connection, job, chunk.queue, pieces, bulk=True, strikes=strikes)


def fail_chunk(connection: Connection, chunk: ChunkRow, message: str) -> None:
    upload_id = connection.scalar(select(jobs.c.upload_id).filter_by(id=chunk.job_id))
    if upload_id is None:  # the job has ended
        return
    ids = uploads.read_ids(connection, upload_id, chunk.start, chunk.stop)
    arguments = chunk.arguments
    entries = [
        {
            "id": name,
            **({"skipped": True} if arguments and arguments[i] is None else {"error": message}),
        }
        for i, name in enumerate(ids)
    ]
    lifecycle.finish_chunk(connection, chunk, ResultPart(chunk.start, entries), 0.0)


def _chunk(row: Row) -> ChunkRow:
    return ChunkRow.of(row, arguments=json.loads(row.arguments or "null"))


def _change_held(connection: Connection, chunk: ChunkRow, values: dict) -> bool:
    held = {"chunk_id": chunk.id, "held": chunk.lease}
    return bool(connection.execute(_CHANGE_HELD, held | values).rowcount)


def _after(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)
