"""Repairs that need only SQL: expired leases, sleeping workers, expired data."""

import structlog
from celery import Celery

from db.database import Database
from db.operations import retention
from db.queue import leases
from tasks.queue import QUEUES, wake

log = structlog.get_logger()


def free_expired_leases(database: Database, blame: int) -> None:
    with database.reading() as connection:
        expired = leases.expired_chunks(connection)
    for chunk in expired:
        with database.writing() as connection:
            leases.give_back(connection, chunk, blame)
        log.warning("lease expired", job_id=chunk.job_id, start=chunk.start, worker=chunk.worker)


def wake_workers(database: Database, celery: Celery) -> None:
    with database.reading() as connection:
        waiting = [queue for queue in QUEUES if leases.has_waiting(connection, queue)]
    for queue in waiting:
        _share_processes(database, queue)
        wake(celery, queue, unless_waiting=1)


def _share_processes(database: Database, queue: str) -> None:
    with database.reading() as connection:
        chunk = leases.chunk_in_the_way(connection, queue)
    if chunk:
        with database.writing() as connection:
            leases.make_way(connection, chunk)
        log.info("chunk stopped for another account", job_id=chunk.job_id, start=chunk.start)


def remove_expired(database: Database) -> bool:
    """Take one small step of each kind, and say whether more may be left."""
    worked = []
    for remove in retention.REMOVALS:
        with database.writing() as connection:
            worked.append(remove(connection))
    return any(worked)
