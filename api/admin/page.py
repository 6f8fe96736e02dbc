"""The admin's pages: HTML forms and SVG."""

from datetime import date, timedelta
from typing import Any, Literal

from flask import Response
from pydantic import Field
from sqlalchemy import Connection

from api.access import acting
from api.pages.area import (
    ROWS_A_PAGE,
    Area,
    Fields,
    Numbered,
    Searched,
    closed_routes,
    done,
    posted,
)
from api.pages.jobs import add_job_pages
from api.pages.keys import add_key_pages, read_keys
from api.pages.layout import show
from api.pages.usage import (
    InMonth,
    MonthView,
    Unit,
    month_file,
    ranked,
    read_month,
    series_by,
    stack_by_day,
    usage_file,
)
from api.pages.webhooks import add_webhook_pages
from api.routing import Parameters, parts
from db.customers import accounts
from db.customers.usage import AccountUsage, days_of, this_month, usage_by_account, usage_report
from db.database import now
from db.errors import not_found
from db.operations import overview
from db.operations.actions import read_log
from db.operations.search import Search
from db.queue import workers
from reaas.schemas.admin import MAX_QUOTA
from reaas.schemas.base import Name
from tasks.queue import QUEUES

LATEST, FAILURES_SHOWN = 5, 10
MENU = {
    "Overview": "",
    "Accounts": "/accounts",
    "Jobs": "/jobs",
    "Keys": "/keys",
    "Webhooks": "/webhooks",
    "Log": "/log",
}

routes = closed_routes(Area("admin", MENU), __name__, static_folder="assets")
add_job_pages(routes)
add_key_pages(routes)
add_webhook_pages(routes)


class View(Fields):
    days: int = Field(30, ge=1, le=366)
    unit: Unit = "queries"

    def dates(self) -> list[date]:
        today = now().date()
        return [today - timedelta(back) for back in reversed(range(self.days))]


class ByNumber(Parameters):
    """Not by name: a browser would rewrite a name such as `..`."""

    id: int = Field(ge=1, lt=2**31)


class AccountFilter(Numbered, InMonth):
    search: Name | None = None
    only: Literal["suspended", "near_quota", "working"] | None = None
    order: Literal["name", "queries", "compute_seconds"] = "name"


class QuotaForm(Fields):
    queries: int | None = Field(None, ge=0, le=MAX_QUOTA)
    seconds: float | None = Field(None, ge=0, le=MAX_QUOTA)
    shown_queries: int | None = None
    shown_seconds: float | None = None


class LogFilter(Searched):
    cursor: Name | None = None


@routes.get("")
def show_overview(query: View) -> Response:
    with parts().database.reading() as connection:
        facts = _read_dashboard(connection, query)
    return show("admin/dashboard.html", **facts)


@routes.get("/usage.csv")
def download_usage(query: View) -> Response:
    days, by = query.dates(), ["day", "account", "kind"]
    with parts().database.reading() as connection:
        rows = usage_report(connection, by, days[0], days[-1])
    return usage_file(f"{days[0]} to {days[-1]}", by, rows)


@routes.get("/accounts")
def list_accounts(query: AccountFilter) -> Response:
    found = query.cut(_find_accounts(query))
    return show("admin/accounts.html", view=query, days=days_of(query.month), **found)


@routes.get("/accounts.csv")
def download_accounts(query: AccountFilter) -> Response:
    found = _find_accounts(query)
    rows = [vars(account) | {"month": query.month, "account": account.name} for account in found]
    title = " ".join(filter(None, (query.search, query.only, query.month)))
    return usage_file(title, ["month", "account"], rows)


@routes.get("/accounts/<id>")
def show_account(path: ByNumber, query: MonthView) -> Response:
    with parts().database.reading() as connection:
        account = _account(connection, path.id)
        facts = read_month(connection, account.id, query)
        facts |= {
            "jobs": overview.find_jobs(connection, LATEST, account=account.name)[0],
            "entries": read_log(connection, LATEST, account=account.name)[0],
        }
        keys, of_keys = read_keys(connection, account.name)
    return show("admin/account.html", account=account, latest=LATEST, keys=keys, **facts, **of_keys)


@routes.get("/accounts/<id>/usage.csv")
def download_account_usage(path: ByNumber, query: InMonth) -> Response:
    with parts().database.reading() as connection:
        account = _account(connection, path.id)
    return month_file(query.month, account.id, account.name)


@routes.post("/accounts/<id>/quotas")
def set_quotas(path: ByNumber) -> Any:
    form = posted(QuotaForm)
    with acting("admin") as actions:
        actions.edit_quotas(
            _account(actions.connection, path.id).name,
            queries=(form.shown_queries, form.queries),
            seconds=(form.shown_seconds, form.seconds),
        )
    return done(*actions.said)


@routes.post("/accounts/<id>/suspend")
def suspend(path: ByNumber) -> Any:
    return _set_suspended(path.id, True)


@routes.post("/accounts/<id>/resume")
def resume(path: ByNumber) -> Any:
    return _set_suspended(path.id, False)


@routes.get("/log")
def show_log(query: LogFilter) -> Response:
    with parts().database.reading() as connection:
        entries, cursor = read_log(connection, ROWS_A_PAGE, **query.model_dump())
    return show("admin/log.html", entries=entries, cursor=cursor, query=query)


def _read_dashboard(connection: Connection, view: View) -> dict[str, Any]:
    days = view.dates()
    usage = usage_report(connection, ["account", "day"], days[0], days[-1])
    series = series_by(usage, "account", view.unit)
    return {
        "view": view,
        "days": days,
        "queries": sum(row["queries"] for row in usage),
        "compute_seconds": sum(row["compute_seconds"] for row in usage),
        "series": series,
        "chart": stack_by_day(series, days),
        "ranked": ranked(usage, "account", view.unit),
        "numbers": {account.name: account.id for account in accounts.list_accounts(connection)},
        "backlogs": {queue: overview.backlog(connection, queue) for queue in QUEUES},
        "workers": workers.live_workers(connection),
        "counts": overview.job_counts(connection),
        "with_failures": overview.count_jobs_with_failures(connection),
        "deliveries": overview.failing_delivery_counts(connection),
        "jobs": overview.find_jobs(connection, FAILURES_SHOWN, has_failures=True)[0],
        "failing_deliveries": overview.find_deliveries(
            connection, FAILURES_SHOWN, status="failing"
        )[0],
    }


def _find_accounts(query: AccountFilter) -> list[AccountUsage]:
    with parts().database.reading() as connection:
        found = usage_by_account(connection, query.month)
        if query.search:
            search = Search.of(connection, query.search)
            found = [account for account in found if search.finds_account(account.id)]
    found = [account for account in found if _is_only(query.only, account)]
    if query.order != "name":
        found.sort(key=lambda account: -getattr(account, query.order))
    return found


def _set_suspended(account_id: int, suspended: bool) -> Any:
    with acting("admin") as actions:
        actions.set_suspended(_account(actions.connection, account_id).name, suspended)
    return done(*actions.said)


def _account(connection: Connection, account_id: int) -> AccountUsage:
    for account in usage_by_account(connection, this_month(), id=account_id):
        return account
    raise not_found("account", str(account_id))


def _is_only(wanted: str | None, account: AccountUsage) -> bool:
    used = (
        (account.queries, account.quota_queries),
        (account.compute_seconds, account.quota_seconds),
    )
    return {
        None: True,
        "suspended": bool(account.suspended_at),
        "working": bool(account.active_jobs),
        "near_quota": any(limit is not None and spent >= 0.9 * limit for spent, limit in used),
    }[wanted]
