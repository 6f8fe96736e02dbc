"""Hosted classifiers, and the public keys that their certificates are checked with."""

import threading

from flask import Response
from flask_openapi import APIBlueprint

from api.routing import BINARY, ById, caller, keyed_routes, parts, reply
from api.uploads import spooled_body
from db.catalog import classifiers, signing
from reaas.schemas import Classifier, ClassifierList, KeySet
from reaas.schemas.classifiers import HEAD_FILE

_IN_MEMORY = threading.Semaphore(2)  # heads at once; checking one takes three times its size

routes = keyed_routes("classifiers", __name__)
key_routes = APIBlueprint("signing", __name__, abp_tags=[{"name": "classifiers"}])


@routes.put(
    "/classifiers/<id>",
    request_body={"required": True, "content": {"application/octet-stream": BINARY}},
    responses={200: Classifier, 201: Classifier},
)
def put_classifier(path: ById) -> Response:
    """Host a head under a name. The body is the `head.safetensors` that `reaas certify` saved.

    Another file under the same name is a new version, and new jobs use it.
    """
    database, config = parts().database, parts().config
    with spooled_body(config.max_head_bytes, None) as (file, _), _IN_MEMORY:
        row, is_new = classifiers.put_classifier(
            database, caller(), path.id, file.read_bytes(), config
        )
    with database.reading() as connection:
        described = classifiers.describe(connection, caller().account_id, row)
    return reply(described, 201 if is_new else 200)


@routes.get("/classifiers", responses={200: ClassifierList})
def list_classifiers() -> Response:
    """The current version of each of your classifiers."""
    with parts().database.reading() as connection:
        return reply(
            ClassifierList(data=classifiers.list_classifiers(connection, caller().account_id))
        )


@routes.get("/classifiers/<id>", responses={200: Classifier})
def get_classifier(path: ById) -> Response:
    """A classifier by its name, or one version by its digest."""
    with parts().database.reading() as connection:
        row = classifiers.get_classifier(connection, caller().account_id, path.id)
        return reply(classifiers.describe(connection, caller().account_id, row))


@routes.get(
    "/classifiers/<id>/head", responses={200: {"content": {"application/octet-stream": BINARY}}}
)
def get_head(path: ById) -> Response:
    """The `head.safetensors` of one of your classifiers, for `reaas certify --from`."""
    return head_response(path.id)


def head_response(called: str) -> Response:
    """A head follows from features that its account paid for, and holds nothing of the weights."""
    with _IN_MEMORY, parts().database.reading() as connection:
        content = classifiers.read_head(connection, caller().account_id, called)
    response = Response(content, mimetype="application/octet-stream")
    response.headers.set("Content-Disposition", "attachment", filename=HEAD_FILE)
    return response


@routes.delete("/classifiers/<id>", responses={204: None})
def delete_classifier(path: ById) -> tuple[str, int]:
    """Remove every version of a name, or one by its digest. Jobs already accepted still finish."""
    with parts().database.writing() as connection:
        classifiers.delete_classifier(connection, caller().account_id, path.id)
    return "", 204


@key_routes.get("/.well-known/jwks.json", responses={200: KeySet})
def get_signing_keys() -> Response:
    """Every public key that has signed and is not revoked, the current one first. Needs no key."""
    response = reply(signing.key_set(parts().database))
    response.headers["Cache-Control"] = "no-cache"  # a new key signs at once
    return response
