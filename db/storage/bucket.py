"""Blobs in an S3 bucket. Whatever goes wrong there is an outage.

An object's row is inserted first, then the object is written, and only then can the row commit.
So a crash may leave an object without a row, which the sweeper finds, but never the reverse.
"""

import re
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, delete, exists, insert, select

from db.database import Database
from db.errors import BlobOutage
from db.storage.blobs import SqlBlobs
from db.tables import blobs, bucket_folder, objects

# A call may be made inside a transaction, so both of its attempts must end well within
# `db.database.BUSY_SECONDS`. These bound a silence, not a whole transfer.
CONNECT_SECONDS, SILENT_SECONDS = 3, 5
SHORTEST_REST_SECONDS = 0.5
PARALLEL_CALLS = 8
NAMES_A_PAGE = 1000  # the most that S3 lists at once
BLOBS = "blobs/"
_MARK, _MARK_TEXT = "README", b"This folder belongs to one REaaS database. Do not change it.\n"
_ADD = insert(objects)


def parse_url(url: str) -> tuple[str, str]:
    """The bucket, and the prefix with its closing slash."""
    match = re.fullmatch(r"s3://([\w.-]{3,255})(/[^?#\s]*)?", url, re.ASCII | re.IGNORECASE)
    if match is None:
        raise ValueError("it must look like s3://bucket/prefix; AWS_ENDPOINT_URL names the server")
    return match[1], "".join(f"{part}/" for part in (match[2] or "").split("/") if part)


class Bucket:
    """The objects under one prefix."""

    def __init__(self, url: str) -> None:
        self._name, self._prefix = parse_url(url)
        self._client: Any = None
        self._connecting, self._trying = threading.Lock(), threading.Lock()
        self._failure, self._rests_until = "", 0.0

    def put(self, name: str, content: bytes | memoryview) -> None:
        with self._calling() as client:
            client.put_object(Bucket=self._name, Key=self._prefix + name, Body=bytes(content))

    def get(self, names: Sequence[str], part: range | None = None) -> list[bytes]:
        """A missing object is an outage too: the cause may be one part's settings."""
        only = {"Range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
        with self._calling() as client:

            def read(name: str) -> bytes | None:
                try:
                    found = client.get_object(Bucket=self._name, Key=self._prefix + name, **only)
                except client.exceptions.NoSuchKey:
                    return None
                return found["Body"].read()

            if len(names) == 1:
                contents = [read(names[0])]
            else:
                with ThreadPoolExecutor(PARALLEL_CALLS) as pool:
                    contents = list(pool.map(read, names))
        if None in contents:
            missing = f"s3://{self._name}/{self._prefix}{names[contents.index(None)]}"
            raise BlobOutage(f"{missing} is missing; is REAAS_BLOB_URL the same on every part?")
        return [content for content in contents if content is not None]

    def names(self, beginning: str, after: str = "") -> list[str]:
        """The next page of the names that begin so, in order. It is empty only at the end."""
        query = {"Prefix": self._prefix + beginning, "MaxKeys": NAMES_A_PAGE}
        query |= {"StartAfter": self._prefix + after} if after else {}
        with self._calling() as client:
            for page in client.get_paginator("list_objects_v2").paginate(
                Bucket=self._name, **query
            ):
                if found := page.get("Contents"):
                    return [item["Key"].removeprefix(self._prefix) for item in found]
        return []

    def delete(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the names that the store refused, each with its reason.

        One request each: a batch needs a checksum, and stores disagree on which.
        """
        with self._calling() as client, ThreadPoolExecutor(PARALLEL_CALLS) as pool:

            def refusal_of(name: str) -> str | None:
                try:
                    client.delete_object(Bucket=self._name, Key=self._prefix + name)
                except client.exceptions.ClientError as error:
                    if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                        raise
                    code = error.response["Error"]["Code"]
                    return None if code == "NoSuchKey" else code
                return None

            reasons = zip(names, pool.map(refusal_of, names), strict=True)
            return {name: reason for name, reason in reasons if reason}

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        """After a failure, rest as long as it took, and then let one caller at a time try.

        The others fail at once. Else a bucket that hangs would hold every SQL connection.
        """
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        started, failure = time.monotonic(), self._failure
        if failure and (started < self._rests_until or not self._trying.acquire(blocking=False)):
            raise BlobOutage(failure)
        try:
            yield self._connected()
            self._failure = ""
        except (BotoCoreError, ClientError, HTTPError, OSError) as error:
            ended, cause = time.monotonic(), f"s3://{self._name}: {error}"
            self._rests_until = ended + max(SHORTEST_REST_SECONDS, ended - started)
            self._failure = cause
            raise BlobOutage(cause) from error
        finally:
            if failure:
                self._trying.release()

    def _connected(self) -> Any:
        with self._connecting:
            if self._client is None:
                import boto3
                from botocore.config import Config

                options = Config(
                    connect_timeout=CONNECT_SECONDS,
                    read_timeout=SILENT_SECONDS,
                    retries={"mode": "standard", "total_max_attempts": 2},
                    max_pool_connections=8 * PARALLEL_CALLS,
                    # Stores other than Amazon's may not know the newer checksums.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                try:
                    self._client = boto3.Session().client("s3", config=options)
                except ValueError as error:  # a malformed AWS_ENDPOINT_URL
                    raise BlobOutage(str(error)) from None
            return self._client


class S3Blobs(SqlBlobs):
    """Puts blobs in the bucket, and still reads those in the table."""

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
