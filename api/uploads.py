"""Uploads: a file of inputs, stored once for many jobs."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog
from flask import Response, request
from pydantic import Field

from api.problems import documented
from api.routing import (
    BINARY,
    TEXT,
    ById,
    Idempotent,
    Paging,
    Parameters,
    caller,
    keyed_routes,
    parts,
    reply,
)
from db.errors import Refusal
from db.rows import Idempotency, UploadRow
from db.storage import uploads
from reaas.data import read_upload
from reaas.data.columns import NO_CHOICES, TableChoices
from reaas.progress import printable
from reaas.schemas import Upload, UploadList
from reaas.schemas.base import Name
from reaas.sdk.journal import fingerprint

READ_BYTES = 1 << 20
NO_ROOM = "the service has no room to take in this body now; try again shortly"

log = structlog.get_logger()
routes = keyed_routes("uploads", __name__)


class Reading(Parameters):
    """As the flags of the same names."""

    name: Name | None = Field(None, description="The file's own, for reports.")
    text_column: Name | None = None
    label_column: Name | None = None
    id_column: Name | None = None
    encoding: Name | None = Field(None, description="Of a CSV that is not UTF-8, such as cp1252.")
    part: Name | None = Field(None, description="`train` or `test`, of a zip that holds both.")


@routes.post(
    "/uploads",
    request_body={
        "required": True,
        "content": {"text/plain": TEXT, "application/octet-stream": BINARY},
    },
    responses={201: Upload, **documented(409)},
)
def create_upload(header: Idempotent, query: Reading) -> Response:
    """Store an .npz, a zip, one image, JSON Lines, or a CSV of texts. The body is the file itself.

    Labels are kept, for `POST /v1/trainings`, so the provider sees them. They come from a zip's
    folders or its metadata.csv, the array `labels`, the key `label`, or a CSV's column.
    """
    choices = TableChoices(**query.model_dump(exclude={"name"}))
    limit, key = parts().config.max_upload_bytes, header.idempotency_key
    with spooled_body(limit, key) as (path, idempotency):
        if idempotency and (given := query.model_dump(exclude_none=True)):
            idempotency = Idempotency(idempotency.key, fingerprint(idempotency, given))
        upload = store_file(path, idempotency, query.name, choices)
    response = reply(_describe(upload), 201)
    response.headers["Location"] = f"/v1/uploads/{upload.id}"
    return response


@routes.get("/uploads", responses={200: UploadList})
def list_uploads(query: Paging) -> Response:
    """Your uploads, newest first."""
    with parts().database.reading() as connection:
        rows, cursor = uploads.list_uploads(
            connection, caller().account_id, query.cursor, query.limit
        )
    return reply(UploadList(data=[_describe(row) for row in rows], next=cursor))


@routes.get("/uploads/<id>", responses={200: Upload})
def get_upload(path: ById) -> Response:
    """An upload's count, size and classes."""
    with parts().database.reading() as connection:
        return reply(_describe(uploads.get_upload(connection, caller().account_id, path.id)))


@routes.delete("/uploads/<id>", responses={204: None})
def delete_upload(path: ById) -> tuple[str, int]:
    """Remove an upload. Jobs already accepted still finish, and results stay."""
    with parts().database.writing() as connection:
        uploads.delete_upload(connection, caller().account_id, path.id)
    return "", 204


def store_file(
    path: Path,
    idempotency: Idempotency | None = None,
    name: str | None = None,
    choices: TableChoices = NO_CHOICES,
) -> UploadRow:
    database, config, account_id = parts().database, parts().config, caller().account_id
    if idempotency:
        with database.reading() as connection:
            if repeat := uploads.find_repeat(connection, account_id, idempotency):
                return repeat
    dataset = read_upload(path, config.reader_limits, name and printable(name), choices)
    return uploads.store_upload(database, account_id, dataset, config, idempotency)


@contextmanager
def spooled_body(limit: int, key: str | None) -> Iterator[tuple[Path, Idempotency | None]]:
    """A zip's directory is at its end, so the body goes to disk before it can be read."""
    if request.mimetype == "multipart/form-data":
        raise Refusal("malformed_request", "send the file itself as the body, and not as a form")
    request.max_content_length = limit
    digest, room, account_id = hashlib.sha256(), parts().spooled_bytes, caller().account_id
    with ExitStack() as exits:
        try:
            folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="reaas-upload-"))
            with (path := Path(folder, "body")).open("wb") as file:
                while piece := request.stream.read(READ_BYTES):
                    if not exits.enter_context(room.holding(account_id, len(piece))):
                        raise Refusal("rate_limited", "too much is being uploaded at once")
                    file.write(piece)
                    if key:
                        digest.update(piece)
        except OSError as error:  # the disk's: Werkzeug has its own error for the client's
            log.error("the temporary folder takes no upload", error=str(error))
            raise Refusal("unavailable", NO_ROOM) from None
        if path.stat().st_size < (request.content_length or 0):
            raise Refusal("malformed_request", "the body ended before its Content-Length")
        yield path, Idempotency(key, digest.hexdigest()) if key else None


def _describe(upload: UploadRow) -> Upload:
    return Upload(**vars(upload) | {"notes": upload.notes or []})
