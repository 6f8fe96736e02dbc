"""Removing what has expired or been deleted, a little at a time. Usage is never removed."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    delete,
    exists,
    func,
    select,
    tuple_,
    update,
)

from db.database import now
from db.tables import blocks, deliveries, jobs, results, uploads, workers

ROWS_A_STEP = 500
BYTES_A_STEP = 32 << 20  # a longer write would hold up SQLite's other writers


def remove_jobs(connection: Connection) -> bool:
    """Take one step, and say whether there was anything to do. So do the others."""
    expired = select(jobs.c.id).where(jobs.c.expires_at <= now()).order_by(jobs.c.expires_at)
    ids = connection.scalars(expired.limit(ROWS_A_STEP).with_for_update(skip_locked=True)).all()
    if ids:
        _remove(connection, ids, jobs.c.id, results.c.job_id, results.c.bytes)
    return bool(ids)


def remove_uploads(connection: Connection) -> bool:
    unused = ~exists().where(jobs.c.upload_id == uploads.c.id)
    expired = select(uploads.c.id).where(uploads.c.expires_at <= now(), unused)
    locked = connection.scalars(expired.limit(ROWS_A_STEP).with_for_update(skip_locked=True)).all()
    if not locked:
        return False
    # Look again under the lock: a job may have been accepted just before it was taken.
    close = update(uploads).where(uploads.c.id.in_(locked), unused).values(ready=False)
    ids = connection.scalars(close.returning(uploads.c.id)).all()
    _remove(connection, ids, uploads.c.id, blocks.c.upload_id, func.length(blocks.c.content))
    return True


def remove_logs(connection: Connection) -> bool:
    connection.execute(delete(workers).where(workers.c.seen_at < now() - timedelta(days=1)))
    settled = deliveries.c.expires_at <= now(), deliveries.c.status != "pending"
    old = select(deliveries.c.id).where(*settled).limit(ROWS_A_STEP).correlate(None)
    return bool(connection.execute(delete(deliveries).where(deliveries.c.id.in_(old))).rowcount)


def _remove(
    connection: Connection, ids: Sequence[str], owner: Column, link: Column, size: ColumnElement
) -> None:
    """Delete some of the owners' large rows, and then the owners that have none left."""
    start = link.table.c.start
    parts = select(link, start, size).where(link.in_(ids)).limit(ROWS_A_STEP)
    chosen, total = [], 0
    for owner_id, first, length in connection.execute(parts).all():
        chosen.append((owner_id, first))
        total += length
        if total >= BYTES_A_STEP:
            break
    connection.execute(delete(link.table).where(link.in_(ids), tuple_(link, start).in_(chosen)))
    connection.execute(delete(owner.table).where(owner.in_(ids), ~exists().where(link == owner)))
