"""The encoders on offer. Never their weights."""

from flask import Response

from api.context import caller, parts
from api.routing import keyed_routes, reply
from db.catalog import encoders
from db.queue import workers
from reaas.schemas import EncoderList

routes = keyed_routes("encoders", __name__)


@routes.get("/encoders", responses={200: EncoderList})
def list_encoders() -> Response:
    """The encoders that take new jobs, the defaults first."""
    with parts().database.reading() as connection:
        served = encoders.served_encoders(connection, caller().account)
        missing = workers.unavailable_methods(connection)
    return reply(EncoderList(data=[encoders.describe(encoder, missing) for encoder in served]))
