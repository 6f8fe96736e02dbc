"""Keeping a chunk's lease while it runs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from db.database import Database, cause_of
from db.queue import leases
from db.rows import ChunkRow

LONGEST_PAUSE = 2.0  # between renewals, and so before a cancel is noticed

log = structlog.get_logger()


class LeaseLost(BaseException):
    """The job was cancelled, or the chunk is another worker's. No runner may swallow this."""


class Renewer:
    """Renews a process's leases from one thread, which ends when it finds none to renew."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database, self._seconds = database, seconds
        self._held: dict[threading.Event, ChunkRow] = {}  # by the sign that its lease is lost
        self._lock, self._is_running = threading.Lock(), False

    @contextmanager
    def keeping(self, chunk: ChunkRow) -> Iterator[Callable[[], None]]:
        """Gives a checkpoint that raises once the lease is lost."""
        lost = threading.Event()

        def checkpoint() -> None:
            if lost.is_set():
                raise LeaseLost

        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._renew, name="lease", daemon=True).start()
            self._held[lost], self._is_running = chunk, True
        try:
            yield checkpoint
        finally:
            with self._lock:
                del self._held[lost]

    def _renew(self) -> None:
        while True:
            time.sleep(min(self._seconds / 4, LONGEST_PAUSE))
            with self._lock:
                held = self._held.copy()
                self._is_running = bool(held)
            if not held:
                return
            for lost, chunk in held.items():
                try:
                    with self._database.writing() as connection:
                        if not leases.renew_lease(connection, chunk, self._seconds):
                            lost.set()
                except Exception as error:  # the thread must live on, for the chunks to come
                    log.warning("lease not renewed", job_id=chunk.job_id, error=cause_of(error))
