"""The encoders on offer. Never their weights."""

from flask import Response

from api.context import parts
from api.routing import keyed_routes, reply
from db import encoders, workers
from reaas.schemas import Encoder, EncoderList
from reaas.schemas.verifications import default_verifier, verifiers

routes = keyed_routes("encoders", __name__)


@routes.get("/encoders", responses={200: EncoderList})
def list_encoders() -> Response:
    """The encoders that take new jobs, the defaults first."""
    with parts().database.reading() as connection:
        served = encoders.served_encoders(connection)
        missing = workers.unavailable_methods(connection)
    defaults, listed = encoders.default_names(served), []
    for encoder in served:
        facts = encoder.facts
        costs = {
            key: cost
            for key, cost in facts["costs"].items()
            if key.partition("/")[2] not in missing
        }
        usable = {"methods": [name for name in facts["methods"] if name not in missing]}
        named = {
            "name": encoder.name,
            "digest": encoder.digest,
            "default": encoder.name in defaults,
        }
        if offered := verifiers(facts):
            named |= {"verifiers": offered, "default_verifier": default_verifier(facts)}
        listed.append(Encoder(**facts | usable | named, seconds_per_input=costs))
    return reply(EncoderList(data=listed))
