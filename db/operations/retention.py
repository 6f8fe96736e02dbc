"""Removing what has expired or been deleted, a little at a time. Usage is never removed."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from sqlalchemy import Column, Connection, delete, exists, select, tuple_, update

from db.catalog.classifiers import remove_classifiers
from db.customers import quotas
from db.database import now
from db.storage.blobs import block_key, features_key, store_of
from db.storage.encoder_files import PIECE_BYTES, StoredFile
from db.storage.job_files import drop_job_files
from db.tables import (
    UPLOAD_IS_UNUSED,
    blocks,
    chunks,
    deliveries,
    jobs,
    loose_files,
    results,
    uploads,
    workers,
)

ROWS_A_STEP = 500
BYTES_A_STEP = 32 << 20  # a longer write would hold up SQLite's other writers


def remove_jobs(connection: Connection) -> bool:
    """Take one step, and say whether more may be left. So do the others."""
    stopped = ~exists().where(chunks.c.job_id == jobs.c.id)
    expired = select(jobs.c.id).where(jobs.c.expires_at <= now(), stopped)
    expired = expired.order_by(jobs.c.expires_at)
    ids = connection.scalars(expired.limit(ROWS_A_STEP).with_for_update(skip_locked=True)).all()
    if not ids:
        return False
    quotas.release_bytes(connection, jobs.c.stored_bytes, ids)
    trainings = select(jobs.c.id).where(jobs.c.id.in_(ids)).filter_by(kind="trainings")
    for training in connection.scalars(trainings).all():
        drop_job_files(connection, training)
    removed = _remove(connection, ids, jobs.c.id, results.c.job_id, features_key)
    return removed < len(ids) or len(ids) == ROWS_A_STEP


def remove_uploads(connection: Connection) -> bool:
    expired = select(uploads.c.id).where(uploads.c.expires_at <= now(), UPLOAD_IS_UNUSED)
    locked = connection.scalars(expired.limit(ROWS_A_STEP).with_for_update(skip_locked=True)).all()
    if not locked:
        return False
    # Look again under the lock: a job may have been accepted just before it was taken.
    close = update(uploads).where(uploads.c.id.in_(locked), UPLOAD_IS_UNUSED).values(ready=False)
    ids = connection.scalars(close.returning(uploads.c.id)).all()
    quotas.release_bytes(connection, uploads.c.bytes, ids)
    removed = _remove(connection, ids, uploads.c.id, blocks.c.upload_id, block_key)
    return removed < len(locked) or len(locked) == ROWS_A_STEP


def remove_files(connection: Connection) -> bool:
    expired = select(loose_files).where(loose_files.c.expires_at <= now()).limit(1)
    row = connection.execute(expired.with_for_update(skip_locked=True)).first()
    if row is None:
        return False
    keys = StoredFile.of(row).keys
    kept = max(0, len(keys) - 1 - BYTES_A_STEP // PIECE_BYTES)
    store_of(connection).delete(connection, keys[kept:])
    change = update(loose_files).values(bytes=kept * PIECE_BYTES) if kept else delete(loose_files)
    connection.execute(change.filter_by(file_id=row.file_id))
    return True


def remove_logs(connection: Connection) -> bool:
    connection.execute(delete(workers).where(workers.c.seen_at < now() - timedelta(days=1)))
    settled = deliveries.c.expires_at <= now(), deliveries.c.status != "pending"
    old = select(deliveries.c.id).where(*settled).limit(ROWS_A_STEP).correlate(None)
    return bool(connection.execute(delete(deliveries).where(deliveries.c.id.in_(old))).rowcount)


def _remove(
    connection: Connection,
    ids: Sequence[str],
    owner: Column,
    link: Column,
    key: Callable[[str, int], str],
) -> int:
    """Delete some of the owners' blobs with their rows. Returns how many owners went too."""
    start = link.table.c.start
    parts = select(link, start, link.table.c.bytes).where(link.in_(ids)).limit(ROWS_A_STEP)
    chosen, total = [], 0
    for owner_id, first, length in connection.execute(parts).all():
        chosen.append((owner_id, first))
        total += length
        if total >= BYTES_A_STEP:
            break
    store_of(connection).delete(connection, [key(*place) for place in chosen])
    connection.execute(delete(link.table).where(link.in_(ids), tuple_(link, start).in_(chosen)))
    emptied = delete(owner.table).where(owner.in_(ids), ~exists().where(link == owner))
    return connection.execute(emptied).rowcount


REMOVALS = (remove_jobs, remove_uploads, remove_classifiers, remove_files, remove_logs)
