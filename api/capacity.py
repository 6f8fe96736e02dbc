"""Sharing what one API process has, such as threads, so that no account can take it all."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from flask import request
from werkzeug.wsgi import ClosingIterator

from db.database import Database
from db.queue.end_notices import Endings
from db.queue.jobs import get_job
from db.rows import JobRow

_EXITS = "reaas.exits"


class Shares:
    """An account may hold as much as is left for the others: half, if it is the only one."""

    def __init__(self, total: int) -> None:
        self._free = total
        self._held: Counter[int] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, account_id: int, amount: int = 1) -> Iterator[bool]:
        """Says whether the amount was granted."""
        with self._lock:
            granted = self._held[account_id] + amount <= self._free
            taken = amount if granted else 0
            self._change(account_id, taken)
        try:
            yield granted
        finally:
            with self._lock:
                self._change(account_id, -taken)

    def hold_for_request(self, account_id: int) -> bool:
        """Hold one until the last byte of the answer has been sent."""
        return request.environ[_EXITS].enter_context(self.holding(account_id))

    def _change(self, account_id: int, amount: int) -> None:
        self._held[account_id] += amount
        self._free -= amount


def releasing_shares(app: Callable[..., Iterable[bytes]]) -> Callable[..., Iterable[bytes]]:
    """Flask's own teardown comes before the answer is sent, and a client can stall that."""

    def wrapped(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        with ExitStack() as environ[_EXITS]:
            answer = app(environ, start_response)
            return ClosingIterator(answer, environ[_EXITS].pop_all().close)

    return wrapped


class WaitingRoom:
    """Requests that wait hold only some of the threads, and no account all of those."""

    def __init__(self, database: Database, threads: int) -> None:
        self._database = database
        self._endings = Endings(database)
        self._seats = Shares(threads * 3 // 4)

    def wait(self, job: JobRow, seconds: float, can_poll: bool = True) -> JobRow:
        """The job once it ends or time is up; or at once if there is no seat, and the caller can
        poll. One that cannot is held only to its account's share of the threads."""
        started = time.monotonic()
        with self._seats.holding(job.account_id) as seated, self._endings.watching(job.id) as ended:
            while (seated or not can_poll) and job.finished_at is None:
                waited = time.monotonic() - started
                ended.wait(min(self._endings.pause(waited), seconds - waited))
                with self._database.reading() as connection:
                    job = get_job(connection, job.account_id, job.id)
                if time.monotonic() - started >= seconds or self._endings.closed:
                    break
        return job

    def close(self) -> None:
        """Send everyone away with the job as it stands, so that the server can stop."""
        self._endings.close()
