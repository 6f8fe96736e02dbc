"""Gathering what the admin's first page shows."""

from datetime import timedelta
from typing import Any

from pydantic import Field
from sqlalchemy import Connection

from api.pages import charts
from api.pages.area import Fields
from api.pages.usage import Unit
from db.customers import accounts
from db.customers.usage import usage_report
from db.database import now
from db.operations import overview
from db.queue import workers
from tasks.queue import QUEUES

FAILURES_SHOWN = 10


class View(Fields):
    days: int = Field(30, ge=1, le=366)
    unit: Unit = "queries"


def read_dashboard(connection: Connection, view: View) -> dict[str, Any]:
    today = now().date()
    days = [today - timedelta(back) for back in reversed(range(view.days))]
    usage = usage_report(connection, ["account", "day"], days[0], days[-1])
    series = charts.series_by(usage, "account", view.unit)
    return {
        "view": view,
        "days": days,
        "queries": sum(row["queries"] for row in usage),
        "compute_seconds": sum(row["compute_seconds"] for row in usage),
        "series": series,
        "chart": charts.stack_by_day(series, days),
        "ranked": charts.ranked(usage, "account", view.unit),
        "numbers": {account.name: account.id for account in accounts.list_accounts(connection)},
        "backlogs": {queue: overview.backlog(connection, queue) for queue in QUEUES},
        "workers": workers.live_workers(connection),
        "counts": overview.job_counts(connection),
        "with_failures": overview.count_jobs_with_failures(connection),
        "deliveries": overview.failing_delivery_counts(connection),
        "jobs": overview.find_jobs(connection, FAILURES_SHOWN, has_failures=True)[0],
        "failing_deliveries": overview.failing_deliveries(connection, FAILURES_SHOWN),
    }
