"""Results, which are stored a chunk to a row."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, insert, select

from db.errors import not_found
from db.storage.blobs import features_key, store_of
from db.tables import results

_OF_JOB = results.c.job_id == bindparam("job_id")
_RANGES = (
    select(results.c.start, results.c.stop, results.c.bytes, results.c.vectors)
    .where(_OF_JOB, results.c.stop > bindparam("after"))
    .order_by(results.c.start)
    .limit(bindparam("most"))
)
_PARTS = (
    select(results)
    .where(_OF_JOB, results.c.start.in_(bindparam("starts", expanding=True)))
    .order_by(results.c.start)
)
_ADD = insert(results)
PARTS_A_READ, BYTES_A_READ = 500, 1 << 20


@dataclass(frozen=True)
class ResultPart:
    """Consecutive inputs' results. An entry has `id`, and values or `error` or `skipped`."""

    start: int
    entries: list[dict[str, Any]]
    features: np.ndarray | None = None
    tally: dict[str, float] = field(default_factory=dict)  # its part of the job's
    shared: dict[str, bytes] = field(default_factory=dict)  # the features of its shared charges

    @cached_property
    def text(self) -> str:
        return json.dumps(self.entries, allow_nan=False, separators=(",", ":"))


@dataclass(frozen=True)
class PartExtent:
    start: int
    stop: int
    bytes: int
    vectors: int


def is_answered(entry: dict[str, Any]) -> bool:
    return "error" not in entry and "skipped" not in entry


def queries_taken(entries: Sequence[dict[str, Any]], reserved: Sequence[int]) -> Iterator[int]:
    """An answer that took fewer queries than were reserved for it says how many."""
    for entry, most in zip(entries, reserved, strict=True):
        yield min(entry.get("queries", most), most)


def finished_ranges(
    connection: Connection, job_id: str, after: int = 0, most: int = 2**31 - 1
) -> Sequence[PartExtent]:
    """The stored parts that reach past `after`, in order."""
    rows = connection.execute(_RANGES, {"job_id": job_id, "after": after, "most": most}).all()
    return [PartExtent(*row) for row in rows]


def in_reads(ranges: Sequence[PartExtent]) -> Iterator[list[int]]:
    """Group the parts' starts, so that a read is neither one tiny row nor a whole job."""
    starts, total = [], 0
    for part in ranges:
        starts.append(part.start)
        total += part.bytes
        if total >= BYTES_A_READ or len(starts) == PARTS_A_READ:
            yield starts
            starts, total = [], 0
    if starts:
        yield starts


def store_part(connection: Connection, job_id: str, part: ResultPart) -> int:
    """Returns the bytes that it takes."""
    vectors = np.asarray([] if part.features is None else part.features, "<f4")
    place = {"job_id": job_id, "start": part.start, "stop": part.start + len(part.entries)}
    size = len(part.text) + vectors.nbytes
    row = place | {"bytes": size, "entries": part.text, "vectors": len(vectors)}
    connection.execute(_ADD, row)
    if len(vectors):
        store_of(connection).put(connection, features_key(job_id, part.start), vectors.tobytes())
    return size


def read_parts(connection: Connection, job_id: str, starts: list[int]) -> list[ResultPart]:
    rows = connection.execute(_PARTS, {"job_id": job_id, "starts": starts}).all()
    keys = {start: features_key(job_id, start) for start in starts}
    blobs = store_of(connection).get(connection, list(keys.values()))
    if len(rows) < len(starts) or len(blobs) < sum(row.vectors > 0 for row in rows):
        raise not_found("job", job_id)  # deleted while it was being read
    return [
        ResultPart(
            row.start,
            json.loads(row.entries),
            np.frombuffer(blobs[keys[row.start]], "<f4").reshape(row.vectors, -1)
            if row.vectors
            else None,
        )
        for row in rows
    ]


def all_entries(connection: Connection, job_id: str) -> Iterator[dict[str, Any]]:
    for starts in in_reads(finished_ranges(connection, job_id)):
        for row in connection.execute(_PARTS, {"job_id": job_id, "starts": starts}).all():
            yield from json.loads(row.entries)
