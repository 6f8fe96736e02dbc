"""Every account's usage, quotas, jobs and keys. `api.access` lets only admin keys reach these."""

from typing import Literal

from flask import Response
from pydantic import Field

from api.access import acting
from api.accounts import USAGE_RESPONSES, usage_reply
from api.routing import ById, Paging, Parameters, keyed_routes, parts, reply
from db.customers import accounts
from db.customers.usage import AccountUsage, name_order, this_month, usage_by_account
from db.errors import not_found
from db.operations import overview
from db.operations.actions import read_log
from db.queue.jobs import describe
from reaas.schemas import UsageQuery
from reaas.schemas.admin import (
    AccountChange,
    Key,
    KeyChange,
    KeyList,
    KeyRequest,
    Log,
    LogEntry,
    ManagedAccount,
    ManagedAccountList,
    ManagedJob,
    ManagedJobList,
    Month,
    NewKey,
)
from reaas.schemas.base import Name
from reaas.schemas.jobs import Status

routes = keyed_routes("admin", __name__)


class OfAccount(Parameters):
    account: Name | None = Field(None, description="Only this account's.")


class InMonth(Parameters):
    month: Month | None = Field(None, description="Of the usage, as 2026-01; else this month.")


class AccountFilter(Paging, InMonth):
    search: Name | None = Field(None, description="A part of the name, in any letter case.")
    suspended: bool | None = None


class JobFilter(Paging, OfAccount):
    status: Literal[Status, "active"] | None = Field(None, description="`active`: not yet ended.")
    kind: Name | None = None
    has_failures: bool = Field(False, description="Only jobs in which an input has failed.")


class LogFilter(Paging, OfAccount):
    pass


@routes.get("/admin/usage", responses=USAGE_RESPONSES)
def get_all_usage(query: UsageQuery) -> Response:
    """Every account's queries and compute seconds."""
    return usage_reply(query, None)


@routes.post("/admin/keys", responses={201: NewKey})
def create_key(body: KeyRequest) -> Response:
    """Make a key, and its account if need be."""
    with acting() as actions:
        row, key = actions.create_key(body.account, body.admin, body.expires_days)
    return reply(NewKey(**vars(row), key=key), 201)


@routes.get("/admin/keys", responses={200: KeyList})
def list_keys(query: OfAccount) -> Response:
    """Every key, revoked ones included, oldest first."""
    with parts().database.reading() as connection:
        rows = accounts.list_keys(connection, query.account)
    return reply(KeyList(data=[Key(**vars(row)) for row in rows]))


@routes.patch("/admin/keys/<id>", responses={200: Key})
def expire_key(path: ById, body: KeyChange) -> Response:
    """Let a key expire, to give its holder time to change to another."""
    with acting() as actions:
        row = actions.expire_key(path.id, body.expires_days)
    return reply(Key(**vars(row)))


@routes.delete("/admin/keys/<id>", responses={204: None})
def revoke_key(path: ById) -> tuple[str, int]:
    """Refuse a key from now on. Its jobs go on, and stay with its account."""
    with acting() as actions:
        actions.revoke_key(path.id)
    return "", 204


@routes.get("/admin/accounts", responses={200: ManagedAccountList})
def list_accounts(query: AccountFilter) -> Response:
    """Accounts in order of name, with their quotas and a month's usage."""
    month = query.month or this_month()
    with parts().database.reading() as connection:
        found = usage_by_account(connection, month, query.search or "")
    wanted = [
        row
        for row in found
        if query.suspended in (None, bool(row.suspended_at))
        and name_order(row.name) > name_order(query.cursor or "")
    ]
    page = [_describe_account(row, month) for row in wanted[: query.limit]]
    cursor = page[-1].name if len(wanted) > query.limit else None
    return reply(ManagedAccountList(data=page, next=cursor))


@routes.get("/admin/accounts/<path:id>", responses={200: ManagedAccount})
def get_any_account(path: ById, query: InMonth) -> Response:
    """One account, by its name."""
    return _account_reply(path.id, query.month or this_month())


@routes.patch("/admin/accounts/<path:id>", responses={200: ManagedAccount})
def change_account(path: ById, body: AccountChange) -> Response:
    """Set an account's quotas, suspend it or resume it. It is never created."""
    given = body.model_dump(exclude_unset=True, exclude={"suspended"})
    limits = {field.removeprefix("quota_"): limit for field, limit in given.items()}
    with acting() as actions:
        actions.set_quotas(path.id, **limits)
        if body.suspended is not None:
            actions.set_suspended(path.id, body.suspended)
    return _account_reply(path.id, this_month())


@routes.get("/admin/jobs", responses={200: ManagedJobList})
def list_all_jobs(query: JobFilter) -> Response:
    """Every account's jobs, newest first."""
    with parts().database.reading() as connection:
        rows, cursor = overview.find_jobs(connection, **query.model_dump())
    return reply(ManagedJobList(data=[_describe_job(row) for row in rows], next=cursor))


@routes.get("/admin/jobs/<id>", responses={200: ManagedJob})
def get_any_job(path: ById) -> Response:
    """Any job's progress."""
    with parts().database.reading() as connection:
        return reply(_describe_job(overview.get_owned_job(connection, path.id)))


@routes.post("/admin/jobs/<id>/cancel", responses={200: ManagedJob})
def stop_job(path: ById) -> Response:
    """Stop any job. What has finished stays with its owner and is billed; the rest is free."""
    with acting() as actions:
        actions.stop_job(path.id)
    return get_any_job(path)


@routes.get("/admin/log", responses={200: Log})
def get_log(query: LogFilter) -> Response:
    """Who changed which account, key or job, newest first."""
    with parts().database.reading() as connection:
        rows, cursor = read_log(connection, **query.model_dump())
    return reply(Log(data=[LogEntry(**vars(row)) for row in rows], next=cursor))


def _account_reply(name: str, month: str) -> Response:
    with parts().database.reading() as connection:
        for row in usage_by_account(connection, month, name=name):
            return reply(_describe_account(row, month))
    raise not_found("account", name)


def _describe_account(row: AccountUsage, month: str) -> ManagedAccount:
    return ManagedAccount(**vars(row), month=month, suspended=bool(row.suspended_at))


def _describe_job(job: overview.OwnedJob) -> ManagedJob:
    return ManagedJob(**vars(describe(job)), account=job.account, paused=job.paused)
