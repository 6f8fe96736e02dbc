"""An account's webhook secret, and its log of deliveries."""

from typing import Literal

from flask import Response

from api.context import caller, parts
from api.routing import ById, Paging, keyed_routes, reply
from db.customers import webhooks
from db.rows import DeliveryRow
from reaas.schemas import Delivery, DeliveryList, WebhookSecret
from reaas.schemas.base import Name

routes = keyed_routes("webhooks", __name__)


class DeliveryFilter(Paging):
    job: Name | None = None
    status: Literal["pending", "delivered", "failed"] | None = None


@routes.get("/webhooks/secret", responses={200: WebhookSecret})
def get_secret() -> Response:
    """The secret that signs your webhooks."""
    with parts().database.reading() as connection:
        return reply(
            WebhookSecret(secret=webhooks.signing_secrets(connection, caller().account_id)[0])
        )


@routes.post("/webhooks/secret/rotate", responses={200: WebhookSecret})
def rotate_secret() -> Response:
    """Make a new secret. For a day, webhooks carry the old one's signature too."""
    with parts().database.writing() as connection:
        secret = webhooks.rotate_secret(connection, caller().account_id)
    return reply(WebhookSecret(secret=secret))


@routes.get("/webhooks/deliveries", responses={200: DeliveryList})
def list_deliveries(query: DeliveryFilter) -> Response:
    """Your events and the attempts to deliver them, newest first."""
    wanted = {"job_id": query.job, "status": query.status}
    given = {name: value for name, value in wanted.items() if value}
    with parts().database.reading() as connection:
        rows, cursor = webhooks.list_deliveries(
            connection, caller().account_id, query.cursor, query.limit, **given
        )
    return reply(DeliveryList(data=[_describe(row) for row in rows], next=cursor))


@routes.post("/webhooks/deliveries/<id>/replay", responses={202: Delivery})
def replay_delivery(path: ById) -> Response:
    """Send an event again, under the same `webhook-id`."""
    with parts().database.writing() as connection:
        delivery = webhooks.replay(connection, caller().account_id, path.id)
    return reply(_describe(delivery), 202)


def _describe(delivery: DeliveryRow) -> Delivery:
    return Delivery(**vars(delivery), job=delivery.job_id)
