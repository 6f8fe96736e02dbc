"""Objects under one prefix of an S3 bucket. Whatever goes wrong there is an outage."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from db.errors import BlobOutage

# A call may be made inside a transaction, so both of its attempts must end well within
# `db.database.BUSY_SECONDS`. These bound a silence, not a whole transfer.
CONNECT_SECONDS, SILENT_SECONDS = 3, 5
SHORTEST_REST_SECONDS = 0.5
PARALLEL_CALLS = 8
NAMES_A_PAGE = 1000  # the most that S3 lists at once


def parse_url(url: str) -> tuple[str, str]:
    """The bucket, and the prefix with its closing slash."""
    match = re.fullmatch(r"s3://([\w.-]{3,255})(/[^?#\s]*)?", url, re.ASCII | re.IGNORECASE)
    if match is None:
        raise ValueError("it must look like s3://bucket/prefix; AWS_ENDPOINT_URL names the server")
    return match[1], "".join(f"{part}/" for part in (match[2] or "").split("/") if part)


class Bucket:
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
