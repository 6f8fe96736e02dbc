"""`Prefer: wait`. Waiting requests hold only some of the threads, and no account all of those."""

import re
import time

from api.shares import Shares
from db.database import Database
from db.queue.end_notices import Endings
from db.queue.jobs import get_job
from db.rows import JobRow


def preferred_wait(header: str | None) -> float | None:
    """The seconds in a Prefer header (RFC 7240), which may list other preferences too."""
    match = re.search(r'(?:^|,)\s*wait\s*=\s*"?(\d+(?:\.\d+)?)', header or "", re.IGNORECASE)
    return float(match[1]) if match else None


def prefers_minimal(header: str | None) -> bool:
    return bool(re.search(r'(?:^|,)\s*return\s*=\s*"?minimal', header or "", re.IGNORECASE))


class WaitingRoom:
    def __init__(self, database: Database, threads: int) -> None:
        self._database = database
        self._endings = Endings(database)
        self._seats = Shares(threads * 3 // 4)

    def wait(self, job: JobRow, seconds: float) -> JobRow:
        """The job once it ends or time is up, or at once if there is no seat."""
        started = time.monotonic()
        with self._seats.holding(job.account_id) as seated, self._endings.watching(job.id) as ended:
            while seated and job.finished_at is None:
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
