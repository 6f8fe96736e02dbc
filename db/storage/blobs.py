"""Bytes by key: blocks of inputs, features, and pieces of encoder files. Each is a few megabytes.

SQL is the truth about what exists. A blob is a row of `blobs`, or else an object in a bucket that
a row of `objects` names. Either way it comes and goes with the transaction that puts or deletes it.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, null, select, update

from db.database import BlobStore
from db.errors import BlobOutage
from db.tables import blobs, objects

_KEYS: Any = bindparam("keys", expanding=True)
_IN_TABLE, _IN_BUCKET = blobs.c.key.in_(_KEYS), objects.c.key.in_(_KEYS)
_PUT, _DELETE = insert(blobs), delete(blobs).where(_IN_TABLE)
_RELEASE = update(objects).where(_IN_BUCKET).values(key=None, released_at=bindparam("moment"))


def _reading(content: Any) -> Any:
    """One statement, so that a blob on its way into the bucket is seen in one of the two places."""
    in_table = select(blobs.c.key, content.label("content"), null().label("name")).where(_IN_TABLE)
    in_bucket = select(objects.c.key, null(), objects.c.name).where(_IN_BUCKET)
    return in_table.union_all(in_bucket)


_GET = _reading(blobs.c.content)
_GET_PART = _reading(func.substr(blobs.c.content, bindparam("first"), bindparam("count")))


class SqlBlobs:
    def put(self, connection: Connection, key: str, content: bytes | memoryview) -> None:
        connection.execute(_PUT, {"key": key, "content": content})

    def get(
        self, connection: Connection, keys: Sequence[str], part: range | None = None
    ) -> dict[str, bytes]:
        if part is None:
            rows = connection.execute(_GET, {"keys": keys}).all()
        else:
            wanted = {"keys": keys, "first": part.start + 1, "count": len(part)}
            rows = connection.execute(_GET_PART, wanted).all()
        found = {key: content for key, content, name in rows if name is None}
        names = {key: name for key, _, name in rows if name is not None}
        return found | self._read_objects(connection, names, part) if names else found

    def delete(self, connection: Connection, keys: Sequence[str]) -> None:
        """The table comes first: that waits for a move of the blob, whose object then shows."""
        if connection.execute(_DELETE, {"keys": keys}).rowcount < len(keys):
            connection.execute(_RELEASE, {"keys": keys, "moment": datetime.now(UTC)})

    def _read_objects(
        self, connection: Connection, names: Mapping[str, str], part: range | None
    ) -> dict[str, bytes]:
        raise BlobOutage("this service keeps blobs in a bucket, and REAAS_BLOB_URL is not set here")


def store_of(connection: Connection) -> BlobStore:
    """The store that this connection's `Database` was given."""
    store = connection.get_execution_options().get("blob_store")
    return SqlBlobs() if store is None else store


def block_key(upload_id: str, start: int) -> str:
    return f"inputs/{upload_id}/{start}"


def features_key(job_id: str, start: int) -> str:
    return f"features/{job_id}/{start}"


def piece_key(file_id: str, number: int) -> str:
    return f"encoders/{file_id}/{number}"
