"""Whose turn it is in a queue: the account that holds the fewest processes, then the least time.

Time is shared by start-time fair queueing. An account's turn starts where its last one ended, or
at the queue's latest start if that is later, so that idle time is not saved up.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Select, bindparam, exists, func, select, text, update

from db.database import now
from db.queue.paces import NOTICEABLE_SECONDS
from db.tables import Moment, accounts, chunks, turns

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
_LAST = select(func.max(turns.c.served_at)).where(_IN_QUEUE)


def accounts_in_turn(runnable: Any) -> Select:
    """The accounts with a chunk that is `runnable` in the queue `in_queue`, the next one first."""
    own = chunks.c.account_id == accounts.c.id
    leased = chunks.c.queue == bindparam("in_queue"), chunks.c.lease.is_not(None)
    held = select(func.count()).where(own, *leased).scalar_subquery()
    return (
        select(accounts.c.id)
        .outerjoin(turns, _IN_QUEUE & (turns.c.account_id == accounts.c.id))
        .where(exists().where(runnable, own))
        .order_by(held, turns.c.end_seconds.nulls_first(), turns.c.served_at, accounts.c.id)
    )


def take_turn(connection: Connection, queue: str, account_id: int, seconds: float) -> None:
    turn = {"in_queue": queue, "account_id": account_id, "seconds": seconds, "served_at": now()}
    connection.execute(_TAKE, turn)


def correct_turn(connection: Connection, queue: str, account_id: int, overrun: float) -> None:
    """A turn was charged by its estimate, and has now been measured."""
    if abs(overrun) >= NOTICEABLE_SECONDS:
        connection.execute(_CORRECT, {"in_queue": queue, "account": account_id, "seconds": overrun})


def last_turn(connection: Connection, queue: str) -> datetime | None:
    return connection.scalar(_LAST, {"in_queue": queue})
