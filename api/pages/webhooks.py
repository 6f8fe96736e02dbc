"""The list of webhooks: everyone's for an admin, and their own for a customer."""

from typing import Literal

from flask import Response
from flask_openapi import APIBlueprint

from api.pages.area import ROWS_A_PAGE, Searched
from api.pages.layout import show
from api.routing import parts
from db.operations import overview
from reaas.schemas.base import Name


class DeliveryFilter(Searched):
    status: Literal["failing", "pending", "delivered", "failed"] | None = None
    cursor: Name | None = None


def add_webhook_pages(routes: APIBlueprint) -> None:
    routes.get("/webhooks")(list_deliveries)


def list_deliveries(query: DeliveryFilter) -> Response:
    wanted = query.model_dump() | query.scope
    with parts().database.reading() as connection:
        deliveries, cursor = overview.find_deliveries(connection, ROWS_A_PAGE, **wanted)
    return show("webhooks.html", deliveries=deliveries, cursor=cursor, query=query)
