"""A job's results: by the page, or streamed whole as CSV, JSON Lines or npz.

`reaas.schemas.jobs` gives the layout of the npz.
"""

import json
import zipfile
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any, Literal

import numpy as np
from flask import Response, request
from numpy.lib import format as npy
from pydantic import Field

from api.routing import BINARY, TEXT, ById, Parameters, caller, csv_text, keyed_routes, parts, reply
from db.database import Database
from db.queue import jobs
from db.rows import JobRow
from db.storage import results
from db.storage.results import PartExtent, ResultPart, is_answered
from kinds.registry import KINDS
from reaas.schemas import ResultPage

FEATURES_A_PAGE, BYTES_A_PAGE = 1 << 19, 16 << 20

routes = keyed_routes("results", __name__)

BYTES_A_WRITE = 1 << 20
GATHERED_CHARACTERS = 8 << 20  # of a column; a longer one is read again when its turn comes

Extents = Sequence[PartExtent]
ReadParts = Callable[[], Iterable[ResultPart]]  # each call reads them anew


class ResultsQuery(Parameters):
    cursor: int = Field(0, ge=0, le=2**31 - 1, description="The `next` of the page before.")
    limit: int = Field(1000, ge=1, le=10_000, description="A page of large results is shorter.")
    format: Literal["json", "npz", "csv", "jsonl"] = Field(
        "json", description="All but `json` stream every finished input."
    )


_CONTENT = {
    "application/json": {"schema": {"$ref": "#/components/schemas/ResultPage"}},
    "application/octet-stream": BINARY,
    "application/jsonl": TEXT,
    "text/csv": TEXT,
}


@routes.get("/jobs/<id>/results", responses={200: {"content": _CONTENT}})
def get_results(path: ById, query: ResultsQuery) -> Response:
    """The inputs finished so far, in input order."""
    database = parts().database
    with database.reading() as connection:
        job = jobs.get_job(connection, caller().account_id, path.id)
    if query.format == "json":
        return reply(read_page(job, query.cursor, query.limit), exclude_unset=True)
    ranges = _readable(job)
    write, media_type = FORMATS[query.format]
    content = partial(write, job, ranges, partial(stored_parts, database, job, ranges))
    response = Response(content(), mimetype=media_type)
    if request.environ["SERVER_PROTOCOL"] == "HTTP/1.0" and query.format != "npz":
        # It has no chunks, so only a length shows that a file was cut. A zip shows that itself.
        response.content_length = sum(map(len, content()))
    response.headers.set("Content-Disposition", "attachment", filename=f"{job.id}.{query.format}")
    return response


def read_page(job: JobRow, start: int, limit: int) -> ResultPage:
    database = parts().database
    ranges = _readable(job, start, limit + 1)
    fitting = 1 + bisect_left(list(accumulate(part.bytes for part in ranges)), BYTES_A_PAGE)
    found: list[dict[str, Any]] = []
    kind, features = KINDS[job.kind], 0
    for record in islice(records(job, stored_parts(database, job, ranges[:fitting]), start), limit):
        rows = kind.rows.count_of(record) if kind.rows else 1
        features += rows * job.dimension if kind.vectors else 0
        if found and features > FEATURES_A_PAGE:
            break
        found.append(record)
    has_more = bool(found) and found[-1]["index"] + 1 < ranges[-1].stop
    cursor = str(found[-1]["index"] + 1) if has_more else None
    return ResultPage.model_validate({"data": found, "next": cursor})


def stored_parts(
    database: Database, job: JobRow, ranges: Sequence[results.PartExtent]
) -> Iterator[results.ResultPart]:
    """Holds no connection between reads, so that a slow download keeps none from others."""
    for starts in results.in_reads(ranges):
        with database.reading() as connection:
            read = results.read_parts(connection, job.id, starts)
        yield from read


def _readable(job: JobRow, *window: int) -> Sequence[results.PartExtent]:
    if job.withheld:  # unpaid
        return []
    with parts().database.reading() as connection:
        return results.finished_ranges(connection, job.id, *window)


def records(job: JobRow, stored: Iterable[ResultPart], start: int = 0) -> Iterator[dict[str, Any]]:
    kind = KINDS[job.kind]
    for part in stored:
        row = 0
        for index, entry in enumerate(part.entries, part.start):
            first, row = row, row + (kind.rows.count_of(entry) if kind.rows else 1)
            if index < start:
                continue
            record = {"index": index, **entry}
            if kind.vectors and part.features is not None and is_answered(entry):
                own = part.features[first:row] if kind.rows else part.features[first]
                record[kind.vectors] = own.tolist()
            yield record


def write_jsonl(job: JobRow, extents: Extents, read: ReadParts) -> Iterator[bytes]:
    for part in read():
        yield "".join(json.dumps(record) + "\n" for record in records(job, [part])).encode()


def write_csv(job: JobRow, extents: Extents, read: ReadParts) -> Iterator[bytes]:
    """A line for each input, or for each of its draws or views."""
    kind = KINDS[job.kind]
    keys = ["index", "id", kind.rows.name] if kind.rows else ["index", "id"]
    names = [*keys, *_columns(job), "error"]
    width = job.dimension if kind.vectors else 0

    def lines(record: dict[str, Any]) -> Iterator[list[Any]]:
        vectors = record.get(kind.vectors or "")
        for place, vector in enumerate(vectors if kind.rows and vectors else [vectors]):
            if kind.rows and vectors:
                numbers = record.get(kind.rows.numbers)
                record[kind.rows.name] = numbers[place] if numbers else place
            yield [*(_cell(record.get(name)) for name in names), *(vector or [None] * width)]

    yield csv_text([[*names, *(f"feature_{i}" for i in range(width))]]).encode()
    for part in read():
        rows = (line for record in records(job, [part]) for line in lines(record))
        yield csv_text(rows).encode(errors="replace")


def write_npz(job: JobRow, extents: Extents, read: ReadParts) -> Iterator[bytes]:
    """Features stream through, while the other columns are gathered."""
    sink, kind = _Sink(), KINDS[job.kind]
    table = _Table(job, read)
    with zipfile.ZipFile(sink, "w") as archive:  # type: ignore[call-overload]

        def stream(name: str, dtype: str, shape: tuple, pieces: Iterable[Any]) -> Iterator[bytes]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(member, header)
                for piece in pieces:
                    member.write(np.asarray(piece, dtype).tobytes())
                    yield from sink.drain()

        def feature_rows() -> Iterator[np.ndarray]:
            for part in map(table.gather, read()):
                if part.features is not None:
                    yield part.features
                elif not kind.rows:
                    yield np.broadcast_to(np.nan, (len(part.entries), job.dimension))

        if kind.vectors:
            count = sum(
                extent.vectors if kind.rows else extent.stop - extent.start for extent in extents
            )
            yield from stream(kind.vectors, "<f4", (count, job.dimension), feature_rows())
        else:
            for part in read():
                table.gather(part)
        for name, dtype, count, values in table.arrays():
            yield from stream(name, dtype, (count,), _slices(values, dtype))
    yield from sink.drain()


def _slices(values: Iterable[Any], dtype: str) -> Iterator[list[Any]]:
    """By bytes, since one long text widens every row of its array."""
    rest, rows = iter(values), max(1, BYTES_A_WRITE // np.dtype(dtype).itemsize)
    return iter(lambda: list(islice(rest, rows)), [])


class _Table:
    """The arrays of an npz other than its vectors. Memory holds all but the longest texts."""

    def __init__(self, job: JobRow, read: ReadParts) -> None:
        self._columns, self._read = {"id": str, **_columns(job)}, read
        self._rows = KINDS[job.kind].rows
        self._values: dict[str, list[Any]] = {name: [] for name in self._columns}
        texts = [name for name, kind in self._columns.items() if kind not in (int, float, bool)]
        self._widths, self._lengths = dict.fromkeys(texts, 1), dict.fromkeys(texts, 0)
        self._indices: list[int] = []
        self._errors: dict[int, str] = {}

    def gather(self, part: ResultPart) -> ResultPart:
        for index, entry in enumerate(part.entries, part.start):
            self._indices.append(index)
            if "error" in entry:
                self._errors[index] = entry["error"]
        for name, values in self._values.items():
            cells = self._cells(name, part)
            if name in self._widths:
                self._widths[name] = max([self._widths[name], *map(len, cells)])
                self._lengths[name] += sum(map(len, cells))
            values += cells if self._is_held(name) else ()
        return part

    def arrays(self) -> Iterator[tuple[str, str, int, Iterable[Any]]]:
        """Each array's name, type, length and values."""
        count, errors = len(self._indices), self._errors
        yield "index", "<i8", count, self._indices
        if self._rows:
            starts = accumulate((rows or 0 for rows in self._values[self._rows.count]), initial=0)
            yield "offsets", "<i8", count, islice(starts, count)
        for name, values in self._values.items():
            dtype = f"<U{self._widths[name]}" if name in self._widths else "<f8"
            cells = values if self._is_held(name) else self._read_again(name)
            yield "ids" if name == "id" else name, dtype, count, cells
        yield "error_index", "<i8", len(errors), errors
        width = max([1, *map(len, errors.values())])
        yield "error_message", f"<U{width}", len(errors), errors.values()

    def _is_held(self, name: str) -> bool:
        return self._lengths.get(name, 0) <= GATHERED_CHARACTERS

    def _read_again(self, name: str) -> Iterator[Any]:
        for part in self._read():
            yield from self._cells(name, part)

    def _cells(self, name: str, part: ResultPart) -> list[Any]:
        values = [entry.get(name) for entry in part.entries]
        return [_cell(value) or "" for value in values] if name in self._widths else values


def _columns(job: JobRow) -> dict[str, type]:
    kind = KINDS[job.kind]
    return kind.columns[job.modality] | ({"certificate": str} if kind.signs(job.options) else {})


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict | bool) else value


class _Sink:
    """A file that cannot seek, which makes zipfile write straight through."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        pass

    def drain(self) -> list[bytes]:
        pieces, self._pieces = self._pieces, []
        return pieces


FORMATS: dict[str, tuple[Callable[[JobRow, Extents, ReadParts], Iterator[bytes]], str]] = {
    "npz": (write_npz, "application/octet-stream"),
    "csv": (write_csv, "text/csv"),
    "jsonl": (write_jsonl, "application/jsonl"),
}
