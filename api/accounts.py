"""An account's own affairs: what it may use, what it has used, and its webhooks."""

from typing import Literal

from flask import Response
from flask_openapi.types import ResponseDict

from api.access import acting
from api.routing import TEXT, ById, Paging, caller, csv_text, keyed_routes, parts, reply
from db.customers import quotas, webhooks
from db.customers.usage import usage_report
from db.database import now
from db.rows import DeliveryRow
from reaas.schemas import Account, Delivery, DeliveryList, Limits, Usage, UsageQuery, WebhookSecret
from reaas.schemas.base import Name

USAGE_RESPONSES: ResponseDict = {
    200: {
        "content": {
            "application/json": {"schema": {"$ref": "#/components/schemas/Usage"}},
            "text/csv": TEXT,
        }
    }
}

routes = keyed_routes("account", __name__)

webhook_routes = keyed_routes("webhooks", __name__)


@routes.get("/account", responses={200: Account})
def get_account() -> Response:
    """Your limits, your quotas and what is left of them."""
    return reply(describe_account())


def describe_account() -> Account:
    with parts().database.reading() as connection:
        standing = quotas.read_standing(connection, caller().account_id)
    return Account(
        name=caller().account,
        month=f"{now():%Y-%m}",
        quotas=quotas.quotas_of(standing),
        stored_bytes=standing.stored_bytes,
        limits=Limits(**parts().config.model_dump(include=set(Limits.model_fields))),
    )


@routes.get("/usage", responses=USAGE_RESPONSES)
def get_usage(query: UsageQuery) -> Response:
    """Your queries and compute seconds, dated by when the work finished."""
    return usage_reply(query, caller().account_id)


def usage_reply(query: UsageQuery, account_id: int | None) -> Response:
    with parts().database.reading() as connection:
        rows = usage_report(connection, query.dimensions, query.start, query.end, account_id)
    if query.format == "json":
        return reply(Usage.model_validate({"data": rows}), exclude_unset=True)
    return Response(
        csv_text([query.columns, *(list(row.values()) for row in rows)]), mimetype="text/csv"
    )


class DeliveryFilter(Paging):
    job: Name | None = None
    status: Literal["pending", "delivered", "failed"] | None = None


@webhook_routes.get("/webhooks/secret", responses={200: WebhookSecret})
def get_secret() -> Response:
    """The secret that signs your webhooks."""
    with parts().database.reading() as connection:
        return reply(
            WebhookSecret(secret=webhooks.signing_secrets(connection, caller().account_id)[0])
        )


@webhook_routes.post("/webhooks/secret/rotate", responses={200: WebhookSecret})
def rotate_secret() -> Response:
    """Make a new secret. For a day, webhooks carry the old one's signature too."""
    with acting() as actions:
        secret = actions.rotate_secret(caller().account)
    return reply(WebhookSecret(secret=secret))


@webhook_routes.get("/webhooks/deliveries", responses={200: DeliveryList})
def list_deliveries(query: DeliveryFilter) -> Response:
    """Your events and the attempts to deliver them, newest first."""
    wanted = {"job_id": query.job, "status": query.status}
    given = {name: value for name, value in wanted.items() if value}
    with parts().database.reading() as connection:
        rows, cursor = webhooks.list_deliveries(
            connection, caller().account_id, query.cursor, query.limit, **given
        )
    return reply(DeliveryList(data=[_describe_delivery(row) for row in rows], next=cursor))


@webhook_routes.post("/webhooks/deliveries/<id>/replay", responses={202: Delivery})
def replay_delivery(path: ById) -> Response:
    """Send an event again, under the same `webhook-id`."""
    with parts().database.writing() as connection:
        delivery = webhooks.replay(connection, caller().account_id, path.id)
    return reply(_describe_delivery(delivery), 202)


def _describe_delivery(delivery: DeliveryRow) -> Delivery:
    return Delivery(**vars(delivery), job=delivery.job_id)
