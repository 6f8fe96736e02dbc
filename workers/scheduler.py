"""The scheduler: plain loops over SQL, so that it works when the broker does not."""

import signal
import threading
import time
from collections.abc import Callable

import structlog
from celery import Celery

from db.database import OUTAGES, Database, cause_of, what_is_down
from db.operations import retention
from db.queue import leases
from db.storage.bucket import S3Blobs
from db.storage.bucket_sweeper import SharedFolder, Sweeper
from tasks.config import Config
from tasks.queue import QUEUES, create_celery, wake
from tasks.webhooks import Courier

TICK_SECONDS = 0.5
REMOVAL_SECONDS = 5
BREATH_SECONDS = 0.1  # between steps of a long removal, for SQLite's other writers

log = structlog.get_logger()


class Scheduler:
    """Each duty has a thread, so that a hanging broker holds up no webhook. Two may run at once."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._database = config.connect()
        self._celery = create_celery(config)
        self._courier = Courier(self._database, config)
        self._stopping = self._courier.stopping
        self._healthy_since = time.monotonic()

    def run(self) -> None:
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: self._stopping.set())
        duties = [
            (self._free_leases, TICK_SECONDS),
            (lambda: wake_workers(self._database, self._celery), TICK_SECONDS),
            (self._courier.dispatch, TICK_SECONDS),
            (lambda: remove_expired(self._database), REMOVAL_SECONDS),
        ]
        if isinstance(store := self._database.blob_store, S3Blobs):
            sweeper = Sweeper(self._database, store, self._config.blob_grace_seconds)
            duties.append((sweeper.step, REMOVAL_SECONDS))
        threads = [threading.Thread(target=self._repeat, args=duty, daemon=True) for duty in duties]
        for thread in threads:
            thread.start()
        log.info("scheduler started")
        self._stopping.wait()
        deadline = time.monotonic() + self._config.shutdown_seconds
        while time.monotonic() < deadline and (
            self._courier.is_busy() or any(thread.is_alive() for thread in threads)
        ):
            time.sleep(BREATH_SECONDS)
        log.info("scheduler stopped")

    def _repeat(self, duty: Callable[[], bool | None], pause: float) -> None:
        while not self._stopping.is_set():
            more = None
            try:
                more = duty()
            except OUTAGES as error:
                self._healthy_since = time.monotonic()
                log.warning(f"{what_is_down(error)} unreachable", error=cause_of(error))
            except SharedFolder as error:
                log.error("the bucket is shared", error=str(error))
            except Exception:
                log.exception("a duty of the scheduler failed")
            self._stopping.wait(BREATH_SECONDS if more else pause)

    def _free_leases(self) -> None:
        # A lease that ran out just after an outage or a restart says nothing about its chunk.
        settled = time.monotonic() - self._healthy_since > 2 * self._config.lease_seconds
        free_expired_leases(self._database, leases.LOST if settled else leases.BLAMELESS)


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
        wake(celery, queue, unless_waiting=1)


def remove_expired(database: Database) -> bool:
    """Take one small step of each kind, and say whether more may be left."""
    worked = []
    for remove in retention.REMOVALS:
        with database.writing() as connection:
            worked.append(remove(connection))
    return any(worked)
