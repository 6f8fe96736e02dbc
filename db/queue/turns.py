"""Whose turn it is in a queue: the account that holds the fewest processes, then the least time.

Time is shared by start-time fair queueing. An account's turn starts where its last one ended, or
at the queue's latest start if that is later, so that idle time is not saved up.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Select, bindparam, case, exists, func, select, update

from db.database import now, upsert
from db.queue.paces import NOTICEABLE_SECONDS
from db.statements import Statement
from db.tables import accounts, chunks, turns

_IN_QUEUE = turns.c.queue == bindparam("in_queue")
_CORRECT = Statement(
    update(turns)
    .where(_IN_QUEUE, turns.c.account_id == bindparam("account"))
    .values(end_seconds=turns.c.end_seconds + bindparam("seconds"))
)
_LAST = Statement(select(func.max(turns.c.served_at).label("at")).where(_IN_QUEUE))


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


@Statement
def _take(dialect: str) -> Any:
    seconds = bindparam("seconds", type_=turns.c.end_seconds.type)
    latest = select(func.coalesce(func.max(turns.c.start_seconds), 0.0)).where(_IN_QUEUE)
    clock = latest.correlate(None).scalar_subquery()
    new = upsert(dialect, turns).values(
        queue=bindparam("in_queue"), start_seconds=clock, end_seconds=clock + seconds
    )
    own, earliest = turns.c.end_seconds, new.excluded.start_seconds
    start = case((own > earliest, own), else_=earliest)
    times = {"start_seconds": start, "end_seconds": start + seconds}
    return new.on_conflict_do_update(
        index_elements=turns.primary_key.columns, set_=times | {"served_at": new.excluded.served_at}
    )


def take_turn(connection: Connection, queue: str, account_id: int, seconds: float) -> None:
    _take.send(connection, in_queue=queue, account_id=account_id, seconds=seconds, served_at=now())


def correct_turn(connection: Connection, queue: str, account_id: int, overrun: float) -> None:
    """A turn was charged by its estimate, and has now been measured."""
    if abs(overrun) >= NOTICEABLE_SECONDS:
        _CORRECT.send(connection, in_queue=queue, account=account_id, seconds=overrun)


def last_turn(connection: Connection, queue: str) -> datetime | None:
    return _LAST.send(connection, in_queue=queue).first.at
