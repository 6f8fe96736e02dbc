"""What an account may use, and what it has used."""

from flask import Response
from flask_openapi.types import ResponseDict

from api.context import caller, parts
from api.routing import TEXT, csv_text, keyed_routes, reply
from db.customers import quotas
from db.customers.usage import usage_report
from db.database import now
from reaas.schemas import Account, Limits, Usage, UsageQuery

USAGE_RESPONSES: ResponseDict = {
    200: {
        "content": {
            "application/json": {"schema": {"$ref": "#/components/schemas/Usage"}},
            "text/csv": TEXT,
        }
    }
}

routes = keyed_routes("account", __name__)


@routes.get("/account", responses={200: Account})
def get_account() -> Response:
    """Your limits, your quotas and what is left of them."""
    with parts().database.reading() as connection:
        standing = quotas.read_standing(connection, caller().account_id)
    account = Account(
        name=caller().account,
        month=f"{now():%Y-%m}",
        quotas=quotas.quotas_of(standing),
        stored_bytes=standing.stored_bytes,
        limits=Limits(**parts().config.model_dump(include=set(Limits.model_fields))),
    )
    return reply(account)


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
