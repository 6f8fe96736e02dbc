"""Sharing the workers' time among accounts, and learning what their work takes.

The turn is that of the account that holds the fewest processes, then has had the least time, by
start-time fair queueing: a turn starts where the account's last one ended, or at the queue's latest
start if that is later, so that idle time is not saved up.

A pace is how an account's recent work compared with its estimates, and scales its next ones. Each
account learns alone, so that its odd inputs change nobody else's chunks or reservations.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Select, bindparam, exists, func, select, text, update

from db.database import now
from db.rows import JobRow
from db.tables import Moment, accounts, chunks, paces, turns

_IN_QUEUE = turns.c.queue == bindparam("in_queue")
_CORRECT = (
    update(turns)
    .where(_IN_QUEUE, turns.c.account_id == bindparam("account"))
    .values(end_seconds=turns.c.end_seconds + bindparam("seconds"))
)
_START = """CASE WHEN turns.end_seconds > excluded.start_seconds
    THEN turns.end_seconds ELSE excluded.start_seconds END"""
_TAKE = text(f"""
    INSERT INTO turns (queue, account_id, served_at, start_seconds, end_seconds)
    SELECT :in_queue, :account_id, :served_at,
        coalesce(max(start_seconds), 0), coalesce(max(start_seconds), 0) + :seconds
    FROM turns WHERE queue = :in_queue
    ON CONFLICT (queue, account_id) DO UPDATE SET
        start_seconds = {_START}, end_seconds = {_START} + :seconds, served_at = excluded.served_at
""").bindparams(bindparam("served_at", type_=Moment))
LEAST_PACE, MOST_PACE = 0.5, 100.0
NOTICEABLE_SECONDS = 0.05
PRIOR_SECONDS = 1.0  # of work that went as estimated, so that one slow start means little
KEPT_SHARE, FORGOTTEN_AFTER = 0.9, timedelta(days=1)

_PACES = select(paces).where(
    paces.c.account_id == bindparam("account_id"), paces.c.learnt_at > bindparam("since")
)
_LEARN = text(f"""
    INSERT INTO paces (account_id, digest, kind, method, estimated, measured, learnt_at)
    VALUES (:account_id, :digest, :kind, :method, :estimated, :measured, :learnt_at)
    ON CONFLICT (account_id, digest, kind, method) DO UPDATE SET
        estimated = paces.estimated * {KEPT_SHARE} + excluded.estimated,
        measured = paces.measured * {KEPT_SHARE} + excluded.measured,
        learnt_at = excluded.learnt_at
""").bindparams(bindparam("learnt_at", type_=Moment))


def accounts_in_turn(runnable: Any) -> Select:
    """The accounts with a chunk that is `runnable` in the queue `in_queue`, the next one first."""
    own = chunks.c.account_id == accounts.c.id
    leased = chunks.c.queue == bindparam("in_queue"), chunks.c.lease.is_not(None)
    held = select(func.count()).where(own, *leased).correlate(accounts).scalar_subquery()
    return (
        select(accounts.c.id)
        .outerjoin(turns, _IN_QUEUE & (turns.c.account_id == accounts.c.id))
        .where(exists().where(runnable, own).correlate(accounts))
        .order_by(held, turns.c.end_seconds.nulls_first(), turns.c.served_at, accounts.c.id)
    )


def take_turn(connection: Connection, queue: str, account_id: int, seconds: float) -> None:
    turn = {"in_queue": queue, "account_id": account_id, "seconds": seconds, "served_at": now()}
    connection.execute(_TAKE, turn)


def correct_turn(connection: Connection, queue: str, account_id: int, overrun: float) -> None:
    """A turn was charged by its estimate, and has now been measured."""
    if abs(overrun) >= NOTICEABLE_SECONDS:
        connection.execute(_CORRECT, {"in_queue": queue, "account": account_id, "seconds": overrun})


def read_paces(connection: Connection, account_id: int) -> Callable[[str, str, str | None], float]:
    """Gives a pace by digest, kind and method."""
    recent = {"account_id": account_id, "since": now() - FORGOTTEN_AFTER}
    rows = connection.execute(_PACES, recent).all()

    def pace_of(digest: str, kind: str, method: str | None) -> float:
        for row in rows:
            if (row.digest, row.kind, row.method) == (digest, kind, method or ""):
                pace = (row.measured + PRIOR_SECONDS) / (row.estimated + PRIOR_SECONDS)
                return min(max(pace, LEAST_PACE), MOST_PACE)
        return 1.0

    return pace_of


def learn_pace(connection: Connection, job: JobRow, estimated: float, measured: float) -> None:
    """From a chunk, whose estimate had been scaled by its job's pace."""
    if max(estimated, measured) >= NOTICEABLE_SECONDS:
        work = {"digest": job.encoder_digest, "kind": job.kind, "method": job.method or ""}
        sums = {"estimated": estimated / job.pace, "measured": measured}
        owner = {"account_id": job.account_id, "learnt_at": now()}
        connection.execute(_LEARN, owner | work | sums)
