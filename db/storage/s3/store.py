"""A store that puts blobs in a bucket, and still reads those in the table.

An object's row is inserted first, then the object is written, and only then can the row commit.
So a crash may leave an object without a row, which the sweeper finds, but never the reverse.
"""

import secrets
from collections.abc import Iterator, Mapping

from sqlalchemy import Connection, delete, exists, insert, select

from db.database import Database
from db.errors import BlobOutage
from db.storage.blobs import SqlBlobs
from db.storage.s3.bucket import Bucket
from db.tables import blobs, bucket_folder, objects

BLOBS = "blobs/"
_MARK, _MARK_TEXT = "README", b"This folder belongs to one REaaS database. Do not change it.\n"
_ADD = insert(objects)


class S3Blobs(SqlBlobs):
    def __init__(self, url: str) -> None:
        self.bucket = Bucket(url)
        self._folder = ""

    def put(self, connection: Connection, key: str, content: bytes | memoryview) -> None:
        # No name is used twice, so a dead worker's late request cannot overwrite its successor's.
        name = f"{BLOBS}{key.replace('/', '-')}-{secrets.token_hex(8)}"
        folder = self.folder(connection)
        connection.execute(_ADD, {"name": name, "key": key})
        self.bucket.put(folder + name, content)

    def folder(self, connection: Connection) -> str:
        """This database's own place under the prefix, which other services may share.

        Its mark stops a part with the wrong bucket from writing where no other part would look.
        """
        if not self._folder:
            folder = connection.execute(select(bucket_folder.c.name)).scalar_one() + "/"
            if connection.scalar(select(exists(objects.select()))):
                self.bucket.get([folder + _MARK])
            else:
                self.bucket.put(folder + _MARK, _MARK_TEXT)
            self._folder = folder
        return self._folder

    def is_up(self, connection: Connection) -> bool:
        try:
            self.bucket.get([self.folder(connection) + _MARK])
            return not self.bucket.delete([self._trial_name(connection)])
        except BlobOutage:
            return False

    def try_out(self, connection: Connection) -> None:
        """Put, get and delete an object, and raise an outage that names whatever fails."""
        name, content = self._trial_name(connection), secrets.token_bytes(64)
        self.bucket.put(name, content)
        if self.bucket.get([name]) != [content]:
            raise BlobOutage(f"{name} was not read back as it was written")
        if refused := self.bucket.delete([name]):
            raise BlobOutage(f"{name} was not deleted: {refused[name]}")

    def _trial_name(self, connection: Connection) -> str:
        return f"{self.folder(connection)}{BLOBS}trial-{secrets.token_hex(8)}"

    def _read_objects(
        self, connection: Connection, names: Mapping[str, str], part: range | None
    ) -> dict[str, bytes]:
        folder = self.folder(connection)
        contents = self.bucket.get([folder + name for name in names.values()], part)
        return dict(zip(names, contents, strict=True))


def move_blobs(database: Database, store: S3Blobs) -> Iterator[int]:
    """Move the table's blobs into the bucket, one a transaction. Yields each one's size."""
    key = ""
    while True:
        with database.writing() as connection:
            later = select(blobs.c.key).where(blobs.c.key > key).order_by(blobs.c.key).limit(1)
            key = connection.scalar(later) or ""
            if not key:
                return
            take = delete(blobs).filter_by(key=key).returning(blobs.c.content)
            content = connection.scalar(take)
            if content is None:  # it expired just now
                continue
            store.put(connection, key, content)
        yield len(content)
