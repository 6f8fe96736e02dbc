"""Reading results, which are stored a chunk to a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, bindparam, select

from db.errors import not_found
from db.tables import results

_OF_JOB = results.c.job_id == bindparam("job_id")
_RANGES = (
    select(results.c.start, results.c.stop)
    .where(_OF_JOB, results.c.stop > bindparam("after"))
    .order_by(results.c.start)
    .limit(bindparam("most"))
)
_PARTS = select(results).where(_OF_JOB, results.c.start.in_(bindparam("starts", expanding=True)))
INPUTS_A_READ = 1000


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
    """The `start` and `stop` of each stored part that reaches past `after`, in order."""
    return connection.execute(_RANGES, {"job_id": job_id, "after": after, "most": most}).all()


def in_reads(ranges: Sequence[Row]) -> Iterator[list[int]]:
    """Group the parts' starts, so that a read is neither one tiny row nor a whole job."""
    starts, inputs = [], 0
    for start, stop in ranges:
        starts.append(start)
        inputs += stop - start
        if inputs >= INPUTS_A_READ:
            yield starts
            starts, inputs = [], 0
    if starts:
        yield starts


def read_parts(connection: Connection, job_id: str, starts: list[int]) -> list[Part]:
    rows = connection.execute(_PARTS, {"job_id": job_id, "starts": starts}).all()
    if len(rows) < len(starts):  # deleted while it was being read
        raise not_found("job", job_id)
    return [
        Part(
            row.start,
            row.entries,
            row.features and np.frombuffer(row.features, "<f4").reshape(len(row.entries), -1),
        )
        for row in sorted(rows, key=lambda row: row.start)
    ]


def all_entries(connection: Connection, job_id: str) -> Iterator[dict[str, Any]]:
    for starts in in_reads(finished_ranges(connection, job_id)):
        for part in read_parts(connection, job_id, starts):
            yield from part.entries
