"""Results, which are stored a chunk to a row."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, bindparam, insert, select

from db.errors import not_found
from db.tables import results

_OF_JOB = results.c.job_id == bindparam("job_id")
_RANGES = (
    select(results.c.start, results.c.stop, results.c.bytes)
    .where(_OF_JOB, results.c.stop > bindparam("after"))
    .order_by(results.c.start)
    .limit(bindparam("most"))
)
_PARTS = select(results).where(_OF_JOB, results.c.start.in_(bindparam("starts", expanding=True)))
_ADD = insert(results)
PARTS_A_READ, BYTES_A_READ = 500, 1 << 20


@dataclass(frozen=True)
class Part:
    """Consecutive inputs' results. An entry has `id`, and values or `error` or `skipped`."""

    start: int
    entries: list[dict[str, Any]]
    features: np.ndarray | None = None


def is_answered(entry: dict[str, Any]) -> bool:
    return "error" not in entry and "skipped" not in entry


def finished_ranges(
    connection: Connection, job_id: str, after: int = 0, most: int = 2**31 - 1
) -> Sequence[Row]:
    """The `start`, `stop` and `bytes` of each stored part that reaches past `after`, in order."""
    return connection.execute(_RANGES, {"job_id": job_id, "after": after, "most": most}).all()


def in_reads(ranges: Sequence[Row]) -> Iterator[list[int]]:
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


def store_part(connection: Connection, job_id: str, part: Part) -> None:
    entries = json.dumps(part.entries, allow_nan=False, separators=(",", ":"))
    features = None if part.features is None else np.asarray(part.features, "<f4").tobytes()
    place = {"job_id": job_id, "start": part.start, "stop": part.start + len(part.entries)}
    size = len(entries) + len(features or b"")
    connection.execute(_ADD, {**place, "bytes": size, "entries": entries, "features": features})


def read_parts(connection: Connection, job_id: str, starts: list[int]) -> list[Part]:
    rows = connection.execute(_PARTS, {"job_id": job_id, "starts": starts}).all()
    if len(rows) < len(starts):  # deleted while it was being read
        raise not_found("job", job_id)
    return [
        Part(
            row.start,
            json.loads(row.entries),
            row.features and np.frombuffer(row.features, "<f4").reshape(row.stop - row.start, -1),
        )
        for row in sorted(rows, key=lambda row: row.start)
    ]


def all_entries(connection: Connection, job_id: str) -> Iterator[dict[str, Any]]:
    for starts in in_reads(finished_ranges(connection, job_id)):
        for part in read_parts(connection, job_id, starts):
            yield from part.entries
