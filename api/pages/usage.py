"""One account's usage in a month, as both its owner and an admin see it."""

from datetime import timedelta
from typing import Any, Literal

from flask import Response
from pydantic import Field
from sqlalchemy import Connection

from api.accounts import usage_reply
from api.context import parts
from api.pages import charts
from api.pages.area import Fields
from db.customers import quotas
from db.customers.usage import days_of, this_month, usage_report
from reaas.schemas import UsageQuery
from reaas.schemas.admin import Month

Unit = Literal["queries", "compute_seconds"]


class InMonth(Fields):
    month: Month = Field(default_factory=this_month)

    @property
    def neighbours(self) -> tuple[str, str | None]:
        """The month before, and the one after unless that is still to come."""
        days = days_of(self.month)
        before, after = (
            f"{day:%Y-%m}" for day in (days[0] - timedelta(1), days[-1] + timedelta(1))
        )
        return before, after if after <= this_month() else None


class MonthView(InMonth):
    unit: Unit = "queries"


def read_month(connection: Connection, account_id: int, view: MonthView) -> dict[str, Any]:
    days = days_of(view.month)
    daily = usage_report(connection, ["encoder", "day"], days[0], days[-1], account_id)
    series = charts.series_by(daily, "encoder", view.unit)
    standing = quotas.read_standing(connection, account_id)
    return {
        "view": view,
        "days": days,
        "series": series,
        "chart": charts.stack_by_day(series, days),
        "lines": usage_report(connection, ["encoder", "kind"], days[0], days[-1], account_id),
        "standing": standing,
        "limits": parts().config,
        "quotas": quotas.quotas_of(standing),
    }


def usage_file(query: UsageQuery, account_id: int | None) -> Response:
    response = usage_reply(query.model_copy(update={"format": "csv"}), account_id)
    response.headers.set("Content-Disposition", "attachment", filename="usage.csv")
    return response
