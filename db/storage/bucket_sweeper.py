"""Deleting objects. Only a released one is deleted, and only a grace period after its release.

A copy of the database, such as a staging service made from a snapshot, has the same folder, and
each would delete what the other needs. So every sweeper leaves a witness there several times in
each grace period, and deletes nothing while it sees a witness that its database does not know.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta

import structlog
from sqlalchemy import Connection, delete, insert, select, update

from db.database import Database, new_id, now, upsert
from db.errors import BlobOutage
from db.storage.bucket import BLOBS, NAMES_A_PAGE, S3Blobs
from db.tables import objects
from reaas.errors import ReaasError

WITNESSES = "witnesses/"
ROUNDS_A_GRACE = 6
GRACES_BETWEEN_SEARCHES = 24  # a search for orphans lists the whole folder

log = structlog.get_logger()


class SharedFolder(ReaasError):
    """Another copy of the database has swept the same folder."""


class Sweeper:
    def __init__(self, database: Database, store: S3Blobs, grace_seconds: float) -> None:
        self._database, self._store, self._grace = database, store, grace_seconds
        self._bucket = store.bucket
        self._next_round = self._next_search = 0.0
        self._searched_up_to = ""
        self._busy = False

    def step(self) -> bool:
        """Do a little of what is due, and say whether more is. Call it often."""
        if time.monotonic() >= self._next_round:
            self._leave_witness()
            self._next_round = time.monotonic() + self._grace / ROUNDS_A_GRACE
            self._busy = True
        if self._busy:
            if self._strange_witnesses():
                self._busy = False
                raise SharedFolder(
                    "another copy of this database has used its folder in the bucket, so nothing "
                    "is deleted there; once that copy is gone, run `reaas-server blobs claim`"
                )
            self._busy = self._release_orphans() | self._delete_released()
        return self._busy

    def claim(self) -> int:
        """Forget the other copies. One that still runs soon leaves another witness."""
        strange = self._strange_witnesses()
        for start in range(0, len(strange), NAMES_A_PAGE):
            for name, reason in self._delete(strange[start : start + NAMES_A_PAGE]).items():
                raise BlobOutage(f"{name} was not deleted: {reason}")
        return len(strange)

    def _leave_witness(self) -> None:
        """Its row commits first, so that this database always knows it."""
        folder, name = self._folder(), WITNESSES + new_id("witness")
        with self._database.writing() as connection:
            connection.execute(insert(objects).values(name=name, released_at=now()))
        self._bucket.put(folder + name, b"")

    def _strange_witnesses(self) -> list[str]:
        strange = []
        for names in self._pages(WITNESSES):
            with self._database.reading() as connection:
                strange += _unknown(connection, names)
        if not strange:
            return []
        # Another of our own sweepers may have deleted one, and then its row, since the listing.
        return [name for names in self._pages(WITNESSES) for name in names if name in strange]

    def _release_orphans(self) -> bool:
        """Give a row to each of one page's objects that has none.

        An object that is being written has a row that has not committed. Inserting the same name
        waits for that transaction, and succeeds only if it fails. No clock is involved.
        """
        if time.monotonic() < self._next_search:
            return False
        names = next(self._pages(BLOBS, self._searched_up_to), [])
        with self._database.writing() as connection:
            orphans = _unknown(connection, names)
            if rows := [{"name": name, "released_at": now()} for name in orphans]:
                add = upsert(connection.dialect.name, objects).on_conflict_do_nothing()
                connection.execute(add, rows)
        self._searched_up_to = names[-1] if names else ""
        if not names:
            self._next_search = time.monotonic() + self._grace * GRACES_BETWEEN_SEARCHES
        return bool(names)

    def _delete_released(self) -> bool:
        due = objects.c.released_at <= now() - timedelta(seconds=self._grace)
        oldest = select(objects.c.name).where(due).order_by(objects.c.released_at)
        with self._database.reading() as connection:
            names = connection.scalars(oldest.limit(NAMES_A_PAGE)).all()
        if names and (refused := self._delete(names)):
            name, reason = next(iter(refused.items()))
            log.error("objects were not deleted", count=len(refused), first=name, error=reason)
        return bool(names)

    def _delete(self, names: Sequence[str]) -> dict[str, str]:
        """A name that the store refuses waits another grace period, behind the others."""
        folder = self._folder()
        reasons = self._bucket.delete([folder + name for name in names])
        refused = {name.removeprefix(folder): reason for name, reason in reasons.items()}
        is_refused = objects.c.name.in_(refused)
        with self._database.writing() as connection:
            connection.execute(delete(objects).where(objects.c.name.in_(names), ~is_refused))
            connection.execute(update(objects).where(is_refused).values(released_at=now()))
        return refused

    def _pages(self, beginning: str, after: str = "") -> Iterator[list[str]]:
        folder = self._folder()
        while page := self._bucket.names(folder + beginning, after and folder + after):
            names = [name.removeprefix(folder) for name in page]
            yield names
            after = names[-1]

    def _folder(self) -> str:
        with self._database.reading() as connection:
            return self._store.folder(connection)


def _unknown(connection: Connection, names: Sequence[str]) -> list[str]:
    known = set(connection.scalars(select(objects.c.name).where(objects.c.name.in_(names))))
    return [name for name in names if name not in known]
