"""Who may call, and the changes that are logged in their name."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog
from flask import Response, g, request

from api.problems import problem
from api.routing import caller, parts
from db.customers.accounts import Caller, authenticate, record_use
from db.database import OUTAGES
from db.operations.actions import Actions, Via

log = structlog.get_logger()


def bearer_token() -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def holder_of(key: str) -> Caller | None:
    with parts().database.reading() as connection:
        holder = authenticate(connection, key)
    note_use(holder)
    return holder


def note_use(holder: Caller | None) -> None:
    """A write every few minutes, which a full disk may refuse without failing the request."""
    if holder and holder.is_use_unrecorded:
        with suppress(*OUTAGES), parts().database.writing(durable=False) as connection:
            record_use(connection, holder)


def check_access() -> Response | None:
    """It goes by the path, so that a new route cannot forget to check."""
    if not request.path.startswith("/v1/"):
        return None
    if (key := bearer_token()) is None:
        return problem("unauthorized", "send an API key as 'Authorization: Bearer KEY'")
    if (holder := holder_of(key)) is None:
        return problem("unauthorized", "this API key is unknown, expired or revoked")
    g.caller = holder
    if holder.suspended:
        return problem("account_suspended", f"the account {holder.account!r} is suspended")
    if request.path.startswith("/v1/admin/") and not holder.admin:
        return problem("forbidden", "this route needs an admin key")
    return check_rate()


def check_rate() -> Response | None:
    if not parts().threads.hold_for_request(g.caller.account_id):
        return problem("rate_limited", "this account has too many requests in progress at once")
    if seconds := parts().rate_limit.seconds_to_wait(g.caller.account_id):
        rate = parts().config.requests_per_minute
        response = problem("rate_limited", f"the limit is {rate:,} requests a minute")
        response.headers["Retry-After"] = str(seconds)
        return response
    return None


@contextmanager
def acting(via: Via = "api") -> Iterator[Actions]:
    with parts().database.writing() as connection:
        actions = Actions(connection, via, caller())
        yield actions
    for entry in actions.logged:
        log.info(entry.action, account=entry.account, target=entry.target, by=entry.by_key)
