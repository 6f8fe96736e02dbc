"""Routes that need no key: health checks and the API's own documentation."""

import json
import secrets
import time
from functools import lru_cache
from pathlib import Path

import flask_openapi_swagger
from flask import Response, current_app, jsonify
from flask_openapi import APIBlueprint

from api import examples
from api.problems import documented
from api.routing import parts
from db.database import Database, new_id
from db.queue import workers
from db.storage.blobs import SqlBlobs
from tasks.queue import broker_is_up

SECONDS_BETWEEN_WRITES = 2
TRIAL_BYTES = 64 << 10  # several pages, so that room left in one does not pass for room on the disk
_JSON = {"content": {"application/json": {"schema": {"type": "object"}}}}

routes = APIBlueprint(
    "health",
    __name__,
    abp_tags=[{"name": "health"}],
    static_folder=Path(flask_openapi_swagger.__file__).parent / "templates" / "swagger",
    static_url_path="/docs/assets",
)


@routes.get("/healthz", responses={200: _JSON})
def healthz() -> Response:
    """The process is alive."""
    return jsonify(status="ok")


@routes.get("/readyz", responses={200: _JSON, **documented(503)})
def readyz() -> Response:
    """Jobs can be accepted. That takes only the database; without the rest they wait."""
    _try_writing(parts().database, int(time.monotonic() / SECONDS_BETWEEN_WRITES))
    with parts().database.reading() as connection:
        queues = sorted({worker.queue for worker in workers.live_workers(connection)})
    return jsonify(status="ok", broker=broker_is_up(parts().celery), queues_served=queues)


@lru_cache(maxsize=1)
def _try_writing(database: Database, period: int) -> None:
    """A full disk still reads. One success serves its whole period, as anyone may ask."""
    key, table = new_id("trial"), SqlBlobs()
    with database.writing() as connection:
        table.put(connection, key, secrets.token_bytes(TRIAL_BYTES))
        table.delete(connection, [key])


@routes.get("/openapi.json", doc_ui=False)
def openapi_document() -> Response:
    document = current_app.api_doc  # type: ignore[attr-defined]
    documented_here = examples.with_examples(document, examples.public_encoders())
    return Response(json.dumps(documented_here), mimetype="application/json")  # in its own order
