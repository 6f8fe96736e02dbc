"""`keys`, `accounts` and `usage`."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from reaas.cli.tables import print_listing
from reaas.errors import ReaasError
from service.commands import transaction

if TYPE_CHECKING:
    from db.operations.actions import Actions

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
accounts = typer.Typer(help="Quotas and suspension.", no_args_is_help=True)

Quota = Annotated[str | None, typer.Option(metavar="N", help="A calendar month's, or 'none'.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@contextmanager
def _acting() -> Iterator["Actions"]:
    """Says what was done on standard error, since a script may be reading a key from the other."""
    from db.operations.actions import Actions

    with transaction() as connection:
        actions = Actions(connection, "command")
        yield actions
    print(" ".join(actions.said), file=sys.stderr)


@keys.command("create")
def create_key(
    account: str,
    admin: Annotated[
        bool, typer.Option("--admin", help="Also opens /admin and /v1/admin.")
    ] = False,
    expires: Annotated[
        float | None, typer.Option(metavar="DAYS", help="It stops working after this many days.")
    ] = None,
) -> None:
    """Print a new key, which is shown only once, and create its account if need be."""
    with _acting() as actions:
        _, key = actions.create_key(account, admin, expires)
    print(key)


@keys.command("list")
def list_keys() -> None:
    """List keys by id and first characters."""
    from db.customers.accounts import list_keys

    with transaction() as connection:
        rows = [astuple(key) for key in list_keys(connection)]
    dates = ["created", "revoked", "expires"]
    print_listing(["id", "account", "starts with", "admin", *dates, "made by", "last used"], rows)


@keys.command("revoke")
def revoke_key(key: Annotated[str, typer.Argument(help="Its id, or the key itself.")]) -> None:
    """Refuse a key from now on. Its jobs go on, and stay with its account."""
    with _acting() as actions:
        actions.revoke_key(key)


@accounts.command("set")
def set_quotas(account: str, queries: Quota = None, seconds: Quota = None) -> None:
    """Set monthly quotas of queries and compute seconds, and create the account if need be."""
    given = {"queries": queries, "seconds": seconds}
    quotas = {unit: _quota(unit, text) for unit, text in given.items() if text is not None}
    if not quotas:
        raise ReaasError("give --queries, --seconds or both")
    with _acting() as actions:
        actions.ensure_account(account)
        actions.set_quotas(account, **quotas)


@accounts.command("list")
def list_accounts() -> None:
    """List accounts, with this month's usage and quotas."""
    from db.customers.accounts import list_accounts
    from db.customers.quotas import read_standing

    with transaction() as connection:
        found = [(row, read_standing(connection, row.id)) for row in list_accounts(connection)]
    print_listing(
        ["account", "queries", "quota", "seconds", "quota", "active jobs", "suspended"],
        [
            [
                row.name,
                now.used_queries,
                row.quota_queries,
                now.used_seconds,
                row.quota_seconds,
                now.active_jobs,
                row.suspended_at,
            ]
            for row, now in found
        ],
    )


@accounts.command()
def suspend(account: str) -> None:
    """Refuse all of an account's requests, and pause its jobs."""
    with _acting() as actions:
        actions.set_suspended(account, True)


@accounts.command()
def resume(account: str) -> None:
    """Lift a suspension. Its jobs go on."""
    with _acting() as actions:
        actions.set_suspended(account, False)


def usage(
    start: Annotated[
        str | None, typer.Option("--from", metavar="DAY", help="As 2026-01-31, UTC.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="DAY", help="Included.")] = None,
    by: Annotated[
        str, typer.Option(help="Any of account, key, encoder, kind, method, day and month.")
    ] = "account,kind,day",
    format: Format = Format.table,
) -> None:
    """Report every account's queries and compute seconds."""
    from pydantic import ValidationError

    from api.routing import csv_text
    from db.customers.usage import usage_report
    from reaas.schemas import UsageQuery

    try:
        query = UsageQuery.model_validate({"from": start, "to": end, "by": by})
    except ValidationError as error:
        first = error.errors()[0]
        raise ReaasError(
            f"--{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}"
        ) from None
    with transaction() as connection:
        report = usage_report(connection, query.dimensions, query.start, query.end)
    rows = [list(row.values()) for row in report]
    if format is Format.json:
        print(json.dumps({"data": report}, indent=2))
    elif format is Format.csv:
        print(csv_text([query.columns, *rows]), end="")
    else:
        print_listing(query.columns, rows)


def _quota(unit: str, text: str) -> float | None:
    if text.lower() == "none":
        return None
    try:
        limit = float(text)
    except ValueError:
        limit = math.nan
    if not 0 <= limit < 1e18:
        raise ReaasError(f"--{unit} takes a number, 0 or more, or 'none'; not {text!r}")
    return int(limit) if unit == "queries" else limit
