"""Who may call. It goes by the path, so that a new route cannot forget to check."""

from flask import Response, g, request

from api.context import parts
from api.problems import problem
from db.customers.accounts import authenticate


def check_access() -> Response | None:
    if not request.path.startswith("/v1/"):
        return None
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return problem("unauthorized", "send an API key as 'Authorization: Bearer KEY'")
    with parts().database.reading() as connection:
        caller = authenticate(connection, key.strip())
    if caller is None:
        return problem("unauthorized", "this API key is unknown, expired or revoked")
    g.caller = caller
    if caller.suspended:
        return problem("account_suspended", f"the account {caller.account!r} is suspended")
    if request.path.startswith("/v1/admin/") and not caller.admin:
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
