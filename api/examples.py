"""The examples of /docs. They name this service's own encoders, so that each runs as it stands."""

import base64
import io
import json
from functools import cache
from typing import Any

import numpy as np
from PIL import Image
from safetensors.numpy import save

from api.problems import OPENAI_ROUTES, in_openais_shape, problem_text
from api.routing import parts
from db.catalog import encoders
from db.rows import EncoderRow
from reaas.schemas import Problem
from reaas.words.voters import HEAD_TOKENISER

TEXT = "A good film with a dull plot"
NAME = "example"  # of an account, and of a classifier
HEAD_PATH = "/docs/example.safetensors"
UNSERVED = "No public encoder of this service answers this."
INTRODUCTION = (
    "Press **Authorize** and paste your key. Then open a route and press **Execute**: its example "
    "runs as it stands, and is billed like any request. Where a route needs an `id`, take it from "
    "the answer of the route that the field names. Predictions need the classifier that "
    "`PUT /v1/classifiers/example` makes."
)
# Which route's answer has the id of a thing under this path.
ID_SOURCES = {
    "/v1/jobs": "POST /v1/features",
    "/v1/jobs/{id}/report": "POST /v1/trainings",
    "/v1/jobs/{id}/files/{name}": "POST /v1/trainings",
    "/v1/uploads": "POST /v1/uploads",
    "/v1/webhooks/deliveries": "GET /v1/webhooks/deliveries",
    "/v1/admin/jobs": "GET /v1/admin/jobs",
    "/v1/admin/keys": "POST /v1/admin/keys",
}
_JOB = {
    "id": "job_0647a1c2d3e4f5a1b2c3d4e5f6a7",
    "kind": "features",
    "status": "running",
    "encoder": "photo-small",
    "encoder_digest": "sha256:" + "3f9a" * 16,
    "method": None,
    "counts": {"total": 200, "done": 120, "failed": 1, "skipped": 0},
    "queries": 120,
    "compute_seconds": 4.2,
    "created_at": "2026-01-31T09:30:00Z",
    "finished_at": None,
    "expires_at": None,
    "metadata": {},
    "error": None,
    "summary": None,
}
ANSWERS: dict[str, dict[str, Any]] = {
    "Job": _JOB,
    "JobList": {"data": [_JOB], "next": None},
    "ResultPage": {"data": [{"index": 0, "id": "red", "features": [0.12, -0.4]}], "next": None},
}
# For each status, one of its codes and a detail.
ERRORS = {
    400: ("malformed_request", "the body is not JSON: Expecting value: line 1 column 1 (char 0)"),
    401: ("unauthorized", "this API key is unknown, expired or revoked"),
    403: ("account_suspended", "the account 'example' is suspended"),
    404: ("not_found", "there is no {thing} 'example'"),
    409: (
        "idempotency_conflict",
        f"this Idempotency-Key was used for a different request, which made {_JOB['id']}",
    ),
    413: ("too_large", "the body passes the limit of 33,554,432 bytes"),
    422: ("invalid_request", "limit: Input should be less than or equal to 1000"),
    429: ("rate_limited", "the limit is 3,000 requests a minute"),
    503: ("unavailable", "the database is unavailable; try again shortly"),
    504: ("not_ready", f"{_JOB['id']} is not ready, and is free so far"),
}
# What a route looks up, by the last word of its collection. A job looks up its upload.
_THINGS = {"deliveries": "delivery", "embeddings": "model", "synonyms": "encoder"}


def public_encoders() -> list[EncoderRow]:
    with parts().database.reading() as connection:
        return [encoder for encoder in encoders.served_encoders(connection) if not encoder.accounts]


def first_call(served: list[EncoderRow]) -> dict[str, Any] | None:
    """A body for /v1/features that is short enough to read."""
    if not served:
        return None
    only = {"text": TEXT} if served[0].modality == "text" else {"pixels": [[[0.9, 0.2, 0.1]]]}
    return {"encoder": served[0].name, "inputs": [only]}


def untrained_head(encoder: EncoderRow) -> bytes:
    """A head's file with two classes, which compares the first feature with the last."""
    certifier, settings = {
        "image": ("noise", {"sigma": 0.25, "radius": 0.1}),
        "text": ("edits", {"tokeniser": HEAD_TOKENISER}),
    }[encoder.modality]
    if encoder.facts.methods:
        certifier, settings = "margin", {}
    dimension = encoder.facts.dimension
    layer = {"layer": "Linear", "inputs": [0], "settings": {}}
    header = {
        "format_version": 1,
        "kind": "linear",
        "certifier": certifier,
        "classes": ["first", "last"],
        "graph": {"input_shape": [dimension], "nodes": [layer]},
        "settings": settings,
        "encoder_digest": encoder.digest,
    }
    weights = np.zeros((2, dimension))
    weights[0, 0] = weights[1, -1] = 1
    return save({"1.weight": weights, "1.bias": np.zeros(2)}, {"reaas_head": json.dumps(header)})


def with_examples(document: dict[str, Any], served: list[EncoderRow]) -> dict[str, Any]:
    document = json.loads(json.dumps(document))  # a copy in which no two routes share a part
    bodies = _bodies(served)
    document["info"]["description"] = INTRODUCTION
    for name, answer in ANSWERS.items():
        document["components"]["schemas"][name]["examples"] = [answer]
    names = {"/v1/models": served[0].name if served else None}
    put = document["paths"]["/v1/classifiers/{id}"]["put"]["requestBody"]
    put["description"] = f"With no head of your own yet, choose [this untrained one]({HEAD_PATH})."
    for path, operations in document["paths"].items():
        collection = path.partition("/{")[0]
        source = ID_SOURCES.get(path) or ID_SOURCES.get(collection)
        for method, operation in operations.items():
            operation["summary"] = operation.get("summary", "").replace("`", "")  # not Markdown
            body = bodies.get(f"{method.upper()} {path}", {})
            if body is None:
                operation["description"] = UNSERVED
            for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
                if media_type != "application/octet-stream":  # the reader chooses a file
                    content["example"] = body or {}
            for status, response in operation["responses"].items():
                for content in response["content"].values() if int(status) >= 400 else ():
                    content["example"] = _error(int(status), path)
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path" and parameter["name"] == "name":
                    parameter["example"] = "summary.json"
                elif parameter["in"] == "path" and source:
                    parameter["description"] = f"An `id` from `{source}`."
                elif parameter["in"] == "path":
                    parameter["example"] = names.get(collection, NAME)
                elif parameter["name"] == "Prefer":
                    parameter["example"] = "wait=30"
                elif body and method == "get" and parameter["name"] in body:
                    parameter["example"] = body[parameter["name"]]
    return document


def _error(status: int, path: str) -> dict[str, Any]:
    collection, has_id, _ = path.partition("/{")
    word = collection.rpartition("/")[2]
    thing = _THINGS.get(word, word.removesuffix("s") if has_id else "upload")
    code, detail = ERRORS[status]
    if status == 403 and path.startswith("/v1/admin/"):
        code, detail = "forbidden", "this route needs an admin key"
    field, _, message = detail.partition(": ")
    errors = [{"field": field, "message": message}] if status == 422 else []
    ours = Problem.model_validate_json(
        problem_text(status, code, detail.format(thing=thing), errors)
    )
    return (in_openais_shape(ours)[1] if path.startswith(OPENAI_ROUTES) else ours).model_dump()


def _bodies(served: list[EncoderRow]) -> dict[str, Any]:
    """Each route's body, or its query. None where no encoder would answer it."""

    def job(kind: str, **fields: Any) -> dict[str, Any] | None:
        for encoder in served:
            if kind in encoder.facts.kinds:
                return {"encoder": encoder.name, "inputs": _inputs(encoder.modality), **fields}
        return None

    words = next((encoder.name for encoder in served if encoder.facts.has_synonyms), None)
    inputs = _inputs(served[0].modality if served else "text")
    strings = [item.get("text") or f"data:image/png;base64,{item['image']}" for item in inputs]
    return {
        "POST /v1/features": job("features"),
        "POST /v1/f2iperturb": job("f2iperturb", feature_radii=[0.5, 0.25]),
        "POST /v1/samples": job("samples", sigma=0.5, count=2),
        "POST /v1/views": job("views", views=[[], [[0, 0, 0.5, 0.5]]]),
        "POST /v1/verifications": job("verifications"),
        "POST /v1/uploads": "\n".join(map(json.dumps, inputs)),
        "POST /v1/embeddings": {"model": served[0].name, "input": strings} if served else None,
        "POST /v1/predictions": {"classifier": NAME, "inputs": inputs} if served else None,
        "POST /v1/trainings": _training(served[0]) if served else None,
        "GET /v1/jobs/{id}/report": {} if served else None,
        "GET /v1/jobs/{id}/files/{name}": {} if served else None,
        "GET /v1/classifiers/{id}/head": {} if served else None,
        "PUT /v1/classifiers/{id}": {} if served else None,
        "GET /v1/models/{id}": {} if served else None,
        "GET /v1/synonyms": words and {"word": "good", "encoder": words},
        "POST /v1/synonyms": words and {"text": TEXT, "encoder": words},
        "POST /v1/admin/keys": {"account": NAME, "expires_days": 30},
        "PATCH /v1/admin/keys/{id}": {"expires_days": 7},
        "PATCH /v1/admin/accounts/{id}": {"quota_queries": 100_000, "suspended": False},
    }


def _training(encoder: EncoderRow) -> dict[str, Any]:
    if encoder.modality == "text":
        texts = {"glad": ("good", "good film", "so good"), "sad": ("bad", "bad film", "so bad")}
        inputs = [{"text": text, "label": label} for label in texts for text in texts[label]]
        aim = {"certifier": "edits", "radius": 1}
    else:
        shades = {"warm": ("red", "orange", "salmon"), "cool": ("blue", "navy", "teal")}
        inputs = [
            {"image": _square(own), "label": label} for label in shades for own in shades[label]
        ]
        aim = {"threat": "sticker"}
    return {"classifier": "trained", "encoder": encoder.name, **aim, "inputs": inputs}


def _inputs(modality: str) -> list[dict[str, str]]:
    if modality == "text":
        return [{"id": "mixed", "text": TEXT}, {"id": "glad", "text": "A fine story, well told"}]
    return [{"id": colour, "image": _square(colour)} for colour in ("red", "blue")]


@cache
def _square(colour: str) -> str:
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
