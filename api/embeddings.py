"""OpenAI's embeddings and models, over a features job that is billed only as it is delivered."""

import base64
import math
import re
import time
from datetime import timedelta

import numpy as np
from flask import Response, request

from api.results import stored_parts
from api.routing import ById, Idempotent, caller, keyed_routes, parts, reply
from api.submission import fingerprint, submit_job
from db.catalog import encoders
from db.database import now
from db.errors import Refusal, invalid
from db.queue import billing
from db.rows import EncoderRow, Idempotency, JobRow
from db.storage import results
from reaas.schemas import FeaturesRequest, Input
from reaas.schemas.embeddings import (
    Embedding,
    EmbeddingList,
    EmbeddingsRequest,
    EmbeddingUsage,
    ModelEntry,
    ModelList,
    OpenAIFailure,
)

_DATA_URI = re.compile(r"data:[^\s,]{0,200};base64,", re.IGNORECASE)
RETRIES_WITHIN = timedelta(hours=1)

routes = keyed_routes(
    "embeddings",
    __name__,
    dict.fromkeys((400, 401, 403, 404, 409, 413, 422, 429, 503, 504), OpenAIFailure),
)


@routes.get("/models", responses={200: ModelList})
def list_models() -> Response:
    """The encoders, as OpenAI's client lists them."""
    return reply(ModelList(data=[_describe(encoder) for encoder in _served()]))


@routes.get("/models/<id>", responses={200: ModelEntry})
def get_model(path: ById) -> Response:
    """One encoder, by name or digest."""
    return reply(_describe(_find(path.id)))


@routes.post("/embeddings", responses={200: EmbeddingList})
def create_embeddings(header: Idempotent, body: EmbeddingsRequest) -> Response:
    """The features of texts or images, for OpenAI's client. An error costs nothing."""
    service, patience = parts(), _read_timeout()
    gives_up_at = time.monotonic() + patience
    encoder = _find(body.model)
    job = _submit(body, encoder, header.idempotency_key)
    wait = min(gives_up_at - time.monotonic(), service.config.max_wait_seconds)
    job = service.waiting_room.wait(job, wait, can_poll=False)
    if job.finished_at:
        response = reply(_embeddings(job, encoder, body))
        if time.monotonic() < gives_up_at:
            with service.database.writing() as connection:
                billing.collect_job(connection, job)
            response.headers["X-Job-Id"] = job.id
            return response
    message = f"{job.id} is not ready, and is free so far; send the same request again to get it"
    raise Refusal("not_ready", message)


def _submit(body: EmbeddingsRequest, encoder: EncoderRow, key: str | None) -> JobRow:
    """OpenAI's client sends no idempotency key, but counts its retries. So the content is the key.

    A request joins the same content's job while that is uncollected; a retry, also after that.
    """
    arrived, dimension = now(), encoder.facts.dimension
    if body.dimensions not in (None, dimension):
        raise invalid("dimensions", f"{encoder.name!r} gives {dimension}, and no other number")
    if body.modality not in (None, encoder.modality):
        raise invalid("modality", f"{encoder.name!r} takes {encoder.modality}, not {body.modality}")
    inputs = [_as_input(text, body.modality) for text in body.input]
    for index, item in enumerate(inputs):
        if item.modality != encoder.modality:
            message = f"{encoder.name!r} takes {encoder.modality}, and input {index} is not"
            raise invalid("input", f"{message}; an image is a base64 data: URI")
    content = fingerprint("embeddings", [encoder.name, encoder.digest, body.input])
    if key is None:
        key, is_retry = content, request.headers.get("X-Stainless-Retry-Count", 0, int) > 0
        with parts().database.writing() as connection:
            ended_before = arrived - RETRIES_WITHIN * is_retry
            billing.free_withheld_key(connection, caller().account_id, key, ended_before)
    features = FeaturesRequest(encoder=encoder.name, inputs=inputs)
    return submit_job(features, Idempotency(key, content), withheld=True)


def _read_timeout() -> float:
    """When OpenAI's client stops listening, as it says itself."""
    seconds = request.headers.get("X-Stainless-Read-Timeout", math.inf, float)
    return seconds if seconds > 0 else math.inf


def _as_input(text: str, modality: str | None) -> Input:
    uri = None if modality == "text" else _DATA_URI.match(text)
    return Input(image=text[uri.end() :]) if uri else Input(text=text)


def _embeddings(job: JobRow, encoder: EncoderRow, body: EmbeddingsRequest) -> EmbeddingList:
    if job.status == "cancelled":
        raise Refusal(
            "cancelled", f"{job.id} was cancelled" + (f": {job.error}" if job.error else "")
        )
    with parts().database.reading() as connection:
        extents = results.finished_ranges(connection, job.id)
    rows: list[np.ndarray] = []
    for part in stored_parts(parts().database, job, extents):
        for index, entry in enumerate(part.entries, part.start):
            if "error" in entry:
                raise invalid("input", f"input {index}: {entry['error']}")
            if entry.get("cut_short") and not body.truncate:
                raise invalid("input", f"input {index}: {_too_long(encoder)}")
        rows.extend([] if part.features is None else part.features)
    if len(rows) < job.total:
        raise Refusal("cancelled", f"{job.id} was deleted")
    as_base64 = body.encoding_format == "base64"
    vectors = (base64.b64encode(row.data).decode() if as_base64 else row.tolist() for row in rows)
    return EmbeddingList(
        data=[Embedding(index=index, embedding=vector) for index, vector in enumerate(vectors)],
        model=encoder.name,
        usage=EmbeddingUsage(prompt_tokens=job.queries, total_tokens=job.queries),
    )


def _too_long(encoder: EncoderRow) -> str:
    unit = "words" if encoder.facts.has_synonyms else "tokens"
    return (
        f"the text is longer than the {encoder.facts.max_words:,} {unit} that {encoder.name!r} "
        'reads. Split it, or send "truncate": true to embed only its start'
    )


def _served() -> list[EncoderRow]:
    with parts().database.reading() as connection:
        return encoders.served_encoders(connection, caller().account)


def _find(name: str) -> EncoderRow:
    served = _served()
    for encoder in served:
        if name in (encoder.name, encoder.digest):
            return encoder
    names = ", ".join(encoder.name for encoder in served) or "none"
    raise Refusal("model_not_found", f"there is no model {name!r}; this service has: {names}")


def _describe(encoder: EncoderRow) -> ModelEntry:
    return ModelEntry(id=encoder.name, created=int(encoder.created_at.timestamp()))
