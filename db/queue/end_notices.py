"""Waiting for a job to end: told at once by PostgreSQL, polling on SQLite or behind a pooler."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from db.database import OUTAGES, Database, is_behind_pooler

CHANNEL = "job_ended"
REMEMBERED = 256


class Endings:
    """One listening connection serves all of a process's waiting requests."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[threading.Event, str] = {}
        self._recent: deque[str] = deque(maxlen=REMEMBERED)
        self.closed = False
        self._is_told = database.is_postgres
        if self._is_told:
            threading.Thread(target=self._listen, name="endings", daemon=True).start()

    @contextmanager
    def watching(self, job_id: str) -> Iterator[threading.Event]:
        ended = threading.Event()
        self._waiters[ended] = job_id
        if self.closed or job_id in self._recent.copy():  # since the caller last read the job
            ended.set()
        try:
            yield ended
        finally:
            del self._waiters[ended]

    def close(self) -> None:
        self.closed = True
        for ended in self._waiters.copy():
            ended.set()

    def pause(self, waited: float) -> float:
        """How long to wait before looking again. A notice can be lost, so never for ever."""
        return 1.0 if self._is_told else min(0.1, 0.005 + waited / 10)

    def _listen(self) -> None:
        import psycopg

        while not self.closed:
            with suppress(psycopg.Error, *OUTAGES), self._database.own_connection() as listener:
                if is_behind_pooler(listener):  # its notices would go to some other client
                    self._is_told = False
                    return
                listener.execute(f"LISTEN {CHANNEL}")
                while not self.closed:
                    for notice in listener.notifies(timeout=1):
                        self._tell(notice.payload)
            time.sleep(1)

    def _tell(self, ended_id: str) -> None:
        self._recent.append(ended_id)
        for ended, job_id in self._waiters.copy().items():
            if job_id == ended_id:
                ended.set()
