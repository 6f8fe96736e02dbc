"""Gathering what the admin page shows."""

from datetime import timedelta
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from api.admin import charts
from api.routing import Parameters
from db import accounts, overview, quotas, workers
from db.database import now
from db.usage import usage_report
from tasks.queue import QUEUES

FAILURES_SHOWN = 20


class View(Parameters):
    days: int = Field(30, ge=1, le=366)
    unit: Literal["queries", "compute_seconds"] = "queries"


def read_dashboard(connection: Connection, view: View) -> dict[str, Any]:
    moment = now()
    days = [moment.date() - timedelta(back) for back in reversed(range(view.days))]
    usage = usage_report(connection, ["account", "day"], days[0], days[-1])
    series = charts.series_by_account(usage, view.unit)
    standings = [
        (account, quotas.read_standing(connection, account.id))
        for account in accounts.list_accounts(connection)
    ]
    keys = accounts.list_keys(connection)
    return {
        "view": view,
        "moment": moment,
        "days": days,
        "queries": sum(row["queries"] for row in usage),
        "compute_seconds": sum(row["compute_seconds"] for row in usage),
        "series": series,
        "chart": charts.stack_by_day(series, days),
        "accounts": [(row, standing, quotas.quotas_of(standing)) for row, standing in standings],
        "backlogs": {queue: overview.backlog(connection, queue) for queue in QUEUES},
        "workers": workers.live_workers(connection),
        "jobs": overview.job_counts(connection),
        "deliveries": overview.failing_delivery_counts(connection),
        "failed_jobs": overview.failed_jobs(connection, FAILURES_SHOWN),
        "failing_deliveries": overview.failing_deliveries(connection, FAILURES_SHOWN),
        "keys": sorted(keys, key=lambda key: (not key.revoked_at, key.id), reverse=True),
    }
