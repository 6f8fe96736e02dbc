"""Uploads: a file of inputs, stored once for many jobs."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog
from flask import Response, request

from api.problems import documented
from api.routing import BINARY, TEXT, ById, Idempotent, Paging, caller, keyed_routes, parts, reply
from db.errors import Refusal
from db.rows import Idempotency, UploadRow
from db.storage import blocks, uploads
from reaas.data import read_upload
from reaas.schemas import Upload, UploadList

READ_BYTES = 1 << 20
NO_ROOM = "the service has no room to take in this body now; try again shortly"

log = structlog.get_logger()
routes = keyed_routes("uploads", __name__)


@routes.post(
    "/uploads",
    request_body={
        "required": True,
        "content": {"text/plain": TEXT, "application/octet-stream": BINARY},
    },
    responses={201: Upload, **documented(409)},
)
def create_upload(header: Idempotent) -> Response:
    """Store an .npz, a zip of images, one image, or JSON Lines. The body is the file itself."""
    database, config, account_id = parts().database, parts().config, caller().account_id
    with spooled_body(config.max_upload_bytes, header.idempotency_key) as (path, idempotency):
        upload = None
        if idempotency:
            with database.reading() as connection:
                upload = uploads.find_repeat(connection, account_id, idempotency)
        if upload is None:
            dataset = read_upload(path, config.reader_limits)
            batches = dataset.batches(blocks.BLOCK_BYTES)
            content = blocks.pack_all(dataset.ids, batches, config.max_pixels)
            upload = uploads.store_upload(
                database, account_id, dataset.modality, content, config, idempotency
            )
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
    """An upload's count and size."""
    with parts().database.reading() as connection:
        return reply(_describe(uploads.get_upload(connection, caller().account_id, path.id)))


@routes.delete("/uploads/<id>", responses={204: None})
def delete_upload(path: ById) -> tuple[str, int]:
    """Remove an upload. Jobs already accepted still finish, and results stay."""
    with parts().database.writing() as connection:
        uploads.delete_upload(connection, caller().account_id, path.id)
    return "", 204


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
    return Upload(**vars(upload))
