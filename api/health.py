"""Routes that need no key: health checks and the API's own documentation."""

import json
from pathlib import Path

import flask_openapi_swagger
from flask import Response, current_app, jsonify
from flask_openapi import APIBlueprint

from api import examples
from api.context import parts
from api.problems import documented
from db.queue import workers
from tasks.queue import broker_is_up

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
    with parts().database.reading() as connection:
        queues = sorted({worker.queue for worker in workers.live_workers(connection)})
    return jsonify(status="ok", broker=broker_is_up(parts().celery), queues_served=queues)


@routes.get("/openapi.json", doc_ui=False)
def openapi_document() -> Response:
    document = current_app.api_doc  # type: ignore[attr-defined]
    documented_here = examples.with_examples(document, examples.public_encoders())
    return Response(json.dumps(documented_here), mimetype="application/json")  # in its own order
