"""What clients may know of encoders, free of charge: their facts and synonyms, never weights."""

from functools import lru_cache

from flask import Response
from pydantic import Field
from safetensors import deserialize

from api.routing import Parameters, caller, keyed_routes, parts, reply
from db.catalog import encoders
from db.errors import invalid
from db.queue import fairness, workers
from kinds.synonyms import synonyms_in
from reaas.errors import InputError
from reaas.schemas import Encoder, EncoderList
from reaas.schemas.base import Name
from reaas.schemas.requests import Synonyms, SynonymsRequest
from reaas.words.lexicon import LEXICON_TENSOR, Lexicon

routes = keyed_routes("encoders", __name__)

synonym_routes = keyed_routes("synonyms", __name__)


@routes.get("/encoders", responses={200: EncoderList})
def list_encoders() -> Response:
    """The encoders that take new jobs, the defaults first."""
    return reply(EncoderList(data=listed_encoders()))


def listed_encoders() -> list[Encoder]:
    with parts().database.reading() as connection:
        served = encoders.served_encoders(connection, caller().account)
        missing = workers.unavailable_methods(connection)
        pace_of = fairness.read_paces(connection, caller().account_id)
    described = [encoders.describe(encoder, missing) for encoder in served]
    for encoder in described:
        for work in encoder.seconds_per_input:
            kind, _, method = work.partition("/")
            encoder.pace[work] = pace_of(encoder.digest, kind, method)
    return described


class WordQuery(Parameters):
    word: Name = Field(examples=["good"])
    encoder: Name | None = Field(None, description="A name or a digest; else the text default.")


@synonym_routes.get("/synonyms", responses={200: Synonyms})
def look_up_word(query: WordQuery) -> Response:
    """The synonyms that may replace a word."""
    return _look_up("word", query.word, query.encoder)


@synonym_routes.post("/synonyms", responses={200: Synonyms})
def look_up_text(body: SynonymsRequest) -> Response:
    """The words that the encoder reads in a text, each with the synonyms that may replace it."""
    return _look_up("text", body.text, body.encoder)


def _look_up(field: str, text: str, encoder: str | None) -> Response:
    with parts().database.reading() as connection:
        chosen = encoders.resolve_encoder(connection, encoder, "text", caller().account)
    if not chosen.facts.has_synonyms:
        raise invalid("encoder", f"{chosen.name!r} has no table of synonyms")
    try:
        return reply(look_up(text, chosen.digest))
    except InputError as error:
        raise invalid(field, str(error)) from None


def look_up(text: str, digest: str) -> Synonyms:
    return synonyms_in(text, lexicon_of(digest), parts().config.max_words)


@lru_cache(maxsize=4)
def lexicon_of(digest: str) -> Lexicon:
    with parts().database.reading() as connection:
        content = encoders.read_encoder_file(connection, digest)
    return Lexicon.from_bytes(dict(deserialize(content))[LEXICON_TENSOR]["data"])
