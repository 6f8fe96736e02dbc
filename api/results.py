"""A job's results, by the page or streamed whole."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any, Literal

from flask import Response, request
from pydantic import Field

from api import exports
from api.context import caller, parts
from api.routing import BINARY, TEXT, ById, Parameters, keyed_routes, reply
from db.database import Database
from db.queue import jobs
from db.rows import JobRow
from db.storage import results
from kinds.registry import KINDS
from reaas.schemas import ResultPage

FEATURES_A_PAGE, BYTES_A_PAGE = 1 << 19, 16 << 20

routes = keyed_routes("results", __name__)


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
    write, media_type = exports.FORMATS[query.format]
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
    for record in islice(
        exports.records(job, stored_parts(database, job, ranges[:fitting]), start), limit
    ):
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
