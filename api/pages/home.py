"""The pages that need no key: what the service is, and its API."""

import json

from flask import Response, abort, request
from flask_openapi import APIBlueprint

from api import examples
from api.pages import fears, guard
from api.pages.layout import show
from db.catalog.encoders import describe

routes = APIBlueprint("home", __name__, doc_ui=False)


@routes.get("/")
def home() -> Response:
    encoders = examples.public_encoders()
    first = examples.first_call(encoders)
    address = f"{'https' if guard.uses_tls() else 'http'}://{request.host}"
    offers = {row.name: fears.offers([describe(row)], row.modality) for row in encoders}
    body = first and json.dumps(first)
    return show("home.html", encoders=encoders, offers=offers, address=address, body=body)


@routes.get("/docs")
def docs() -> Response:
    return show("docs.html", script="docs.js")


@routes.get(examples.HEAD_PATH)
def example_head() -> Response:
    if not (served := examples.public_encoders()):
        abort(404, examples.UNSERVED)
    return Response(examples.untrained_head(served[0]), mimetype="application/octet-stream")
