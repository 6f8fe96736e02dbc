"""Handing chunks to workers, fairly, and taking them back."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    Boolean,
    Connection,
    Row,
    and_,
    bindparam,
    delete,
    exists,
    insert,
    or_,
    select,
    update,
)

from db.customers.accounts import NOT_PAUSED
from db.database import now
from db.queue import fairness, lifecycle
from db.queue.workers import SILENT_AFTER
from db.rows import ChunkRow, JobRow
from db.storage import uploads
from db.storage.encoder_files import StoredFile
from db.storage.results import ResultPart
from db.tables import chunks, encoder_files, jobs, workers
from kinds.planning import carve, split
from kinds.registry import KINDS
from reaas.progress import printable

# Strikes against a chunk. A crash that the worker saw is probably the chunk's doing. A lease that
# merely ran out is probably not, yet must count a little: one input might take a machine down.
BLAMELESS, LOST, CRASHED = 0, 1, 5
SPLIT_AT, FAIL_AT = 2 * CRASHED, 5 * CRASHED
PIECES = 8
FATAL_INPUT = "this input crashed its worker or ran out of time, again and again"
FATAL_STEP = "fitting crashed its worker, or ran out of time or memory, again and again"
LEFT_TO_IDLE = timedelta(seconds=0.03)  # a busy process leaves a new job this long to an idle one
# A CPU leaves inputs of more than these seconds to a GPU, but not for ever: that may be broken.
GPU_INPUT_SECONDS, LEFT_TO_GPUS = 2.0, timedelta(seconds=60)


@dataclass(frozen=True)
class Taker:
    """A worker's process, as it asks for work."""

    queue: str
    worker: str
    lease: str
    lease_seconds: float
    chunk_seconds: Callable[[JobRow], float]  # how much of a job's estimate it wants at once
    missing_methods: tuple[str, ...] = ()
    defers_to_gpus: bool = False


class Vacancy(NamedTuple):
    """What a busy process would run beside its own chunks."""

    present: Sequence[int]  # the accounts that have a chunk there, and get no other
    host: int  # except this one,
    host_seconds: float  # for a chunk shorter than this
    takes_bulk: bool


@dataclass(frozen=True)
class Claim:
    chunk: ChunkRow
    job: JobRow
    encoder_file: StoredFile
    more_waiting: bool


class _Statements(NamedTuple):
    any_runnable: Any
    accounts_in_turn: Any
    lease_for_next: Any
    lease_for_account: Any


_OWN_JOB = jobs.c.id == chunks.c.job_id
_WAITING = and_(chunks.c.queue == bindparam("in_queue"), chunks.c.lease.is_(None), NOT_PAUSED)
_FILLS_VACANCY = and_(
    or_(
        chunks.c.account_id.not_in(bindparam("present", expanding=True)),
        (chunks.c.account_id == bindparam("host")) & (chunks.c.seconds < bindparam("host_seconds")),
    ),
    or_(~chunks.c.bulk, bindparam("takes_bulk", type_=Boolean)),
    exists().where(_OWN_JOB, jobs.c.created_at <= bindparam("idle_since")),
)
_IS_FOR_GPUS = and_(
    chunks.c.seconds > GPU_INPUT_SECONDS * (chunks.c.stop - chunks.c.start),
    exists().where(_OWN_JOB, jobs.c.created_at > bindparam("gpus_since")),
    exists().where(
        workers.c.queue == bindparam("in_queue"),
        workers.c.device.startswith("cuda"),
        workers.c.seen_at > bindparam("alive_since"),
    ),
)
_FREE = {"lease": None, "worker": None, "lease_expires_at": None, "loading": False}
_IS_WANTED = exists().where(_OWN_JOB, jobs.c.finished_at.is_(None))
_CHANGE_HELD = update(chunks).where(lifecycle.HELD)
_RENEW = _CHANGE_HELD.where(_IS_WANTED)
_DROP_UNWANTED = delete(chunks).where(lifecycle.HELD, ~_IS_WANTED)
_ADD_LEASED = insert(chunks).returning(chunks)
_ANY_WAITING = select(exists().where(_WAITING).label("more_waiting"))
_ENCODER_FILE = [
    select(column)
    .where(encoder_files.c.digest == jobs.c.encoder_digest)
    .correlate(jobs)
    .label(column.name)
    for column in (encoder_files.c.file_id, encoder_files.c.bytes)
]
_JOB = _ANY_WAITING.add_columns(jobs, *_ENCODER_FILE).where(jobs.c.id == bindparam("job_id"))
_START = lifecycle.START_JOB.returning(*_JOB.selected_columns)
_EXPIRED = select(chunks).where(
    chunks.c.lease.is_not(None), chunks.c.lease_expires_at < bindparam("now")
)


@cache
def _statements(missing: tuple[str, ...], defers_to_gpus: bool, is_busy: bool) -> _Statements:
    runnable = and_(_WAITING, *(chunks.c.method != method for method in missing))
    runnable = runnable & ~_IS_FOR_GPUS if defers_to_gpus else runnable
    runnable = runnable & _FILLS_VACANCY if is_busy else runnable

    def lease_for(account: Any) -> Any:
        first = select(chunks.c.id).where(runnable, chunks.c.account_id == account)
        first = first.order_by(chunks.c.bulk, chunks.c.id).limit(1).correlate(None)
        unlocked = first.with_for_update(skip_locked=True).scalar_subquery()
        return update(chunks).where(chunks.c.id == unlocked).returning(chunks)

    in_turn = fairness.accounts_in_turn(runnable)
    return _Statements(
        select(exists().where(runnable)),
        in_turn,
        lease_for(in_turn.limit(1).correlate(None).scalar_subquery()),
        lease_for(bindparam("account")),
    )


def _wanted(taker: Taker, vacancy: Vacancy | None) -> tuple[_Statements, dict[str, Any]]:
    values: dict[str, Any] = {"in_queue": taker.queue}
    if taker.defers_to_gpus:
        values |= {"gpus_since": now() - LEFT_TO_GPUS, "alive_since": now() - SILENT_AFTER}
    if vacancy:
        values |= vacancy._asdict() | {"idle_since": now() - LEFT_TO_IDLE}
    return _statements(taker.missing_methods, taker.defers_to_gpus, bool(vacancy)), values


def can_fill(connection: Connection, taker: Taker, vacancy: Vacancy) -> bool:
    """Unlike a claim, this takes no lock."""
    statements, values = _wanted(taker, vacancy)
    return bool(connection.scalar(statements.any_runnable, values))


def claim_chunk(
    connection: Connection, taker: Taker, vacancy: Vacancy | None = None
) -> Claim | None:
    """Lease as much as the taker wants of a job of the account whose turn it is."""
    if (row := _lease(connection, taker, vacancy)) is None:
        return None
    own = {"in_queue": taker.queue, "job_id": row.job_id}
    found = connection.execute(_START, own).first() or connection.execute(_JOB, own).one()
    chunk, job, more_waiting = _chunk(row), JobRow.of(found), found.more_waiting
    if len(chunk) > 1 and chunk.seconds > (most := taker.chunk_seconds(job)):
        first, *rest = carve(chunk, KINDS[job.kind].queries(len(chunk), chunk.arguments), most)
        if rest:  # which keeps the row, and so its place in the queue
            _change_held(connection, chunk, _FREE | lifecycle.columns_of(*rest))
            columns = row._asdict() | lifecycle.columns_of(first)
            del columns["id"]
            chunk, more_waiting = _chunk(connection.execute(_ADD_LEASED, columns).one()), True
    fairness.take_turn(connection, taker.queue, chunk.account_id, chunk.seconds)
    return Claim(chunk, job, StoredFile.of(found), more_waiting)


def _lease(connection: Connection, taker: Taker, vacancy: Vacancy | None) -> Row | None:
    statements, values = _wanted(taker, vacancy)
    terms = values | {"lease": taker.lease, "worker": taker.worker}
    terms["lease_expires_at"] = _after(taker.lease_seconds)
    if row := connection.execute(statements.lease_for_next, terms).first():
        return row
    # Nothing waits, or another process has locked all that the next account has.
    for account in connection.scalars(statements.accounts_in_turn, values).all():
        own = terms | {"account": account}
        if row := connection.execute(statements.lease_for_account, own).first():
            return row
    return None


def renew_lease(connection: Connection, chunk: ChunkRow, seconds: float) -> bool:
    """False once the job is cancelled or the chunk has been taken back."""
    values = lifecycle.holding(chunk) | {"lease_expires_at": _after(seconds)}
    return bool(connection.execute(_RENEW, values).rowcount)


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
    if connection.execute(_DROP_UNWANTED, lifecycle.holding(chunk)).rowcount:
        return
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
    """Its inputs fail, and the job goes on. A training cannot go on without its step."""
    found = connection.execute(
        select(jobs.c.upload_id, jobs.c.kind).filter_by(id=chunk.job_id)
    ).first()
    if found is None or found.upload_id is None or found.kind == "trainings":
        if training := lifecycle.take_chunk(connection, chunk):  # any other job has ended
            error = FATAL_STEP if message == FATAL_INPUT else printable(message)
            lifecycle.end_job(connection, training, {"status": "failed", "error": error})
        return
    ids = uploads.read_ids(connection, found.upload_id, chunk.start, chunk.stop)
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


def _change_held(connection: Connection, chunk: ChunkRow, values: dict) -> None:
    connection.execute(_CHANGE_HELD, lifecycle.holding(chunk) | values)


def _after(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)
