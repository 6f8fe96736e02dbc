"""The pages' cookies, their defence against forged requests, and their security headers.

`/admin` and `/console` each have a cookie of their own, named and scoped by `g.area`.
"""

import hmac
import secrets
from typing import Any

from flask import Response, g, request
from itsdangerous import BadData, URLSafeTimedSerializer

from api.access import note_use
from api.routing import parts
from db.customers import accounts

STRANGERS_FORM_BYTES = 4096
NOTICE_SECONDS = 60
POLICY = (
    "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
SCRIPTED_POLICY = f"{POLICY}; script-src 'self'; connect-src 'self'"
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def identify() -> None:
    """Find the cookie's holder. A stranger gets a cookie too, which the sign-in form is tied to."""
    g.cookie = request.cookies.get(_name()) or secrets.token_urlsafe(32)
    with parts().database.reading() as connection:
        holder = accounts.session_holder(connection, g.cookie)
    note_use(holder)
    if holder and g.area.admits(holder):
        g.caller = holder


def derived(purpose: str) -> bytes:
    """Bytes that only this session's holder can work out."""
    return hmac.digest(g.cookie.encode(), purpose.encode(), "sha256")


def csrf_token() -> str:
    return derived("csrf").hex()


def is_forged() -> bool:
    if "caller" not in g:
        request.max_content_length = STRANGERS_FORM_BYTES
    # A neighbouring host or port can plant a cookie, but cannot hide where its request comes from.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return True
    given = request.headers.get("X-CSRF-Token") or request.form.get("csrf", "")
    return not hmac.compare_digest(given.encode(), csrf_token().encode())


def leave_notice(**notice: Any) -> None:
    """For the next page only. It travels in a cookie, so that no secret is stored or in a URL."""
    g.notice = URLSafeTimedSerializer(derived("notice")).dumps(notice)


def take_notice() -> dict[str, Any]:
    signed = request.cookies.get(_name("_notice")) if "cookie" in g else None
    if signed is None:
        return {}
    g.notice = ""
    try:
        return URLSafeTimedSerializer(derived("notice")).loads(signed, NOTICE_SECONDS)
    except BadData:
        return {}


def uses_tls() -> bool:
    """Behind a proxy that ends TLS, only the proxy or the browser can say that there is any."""
    claims = (request.scheme, request.headers.get("X-Forwarded-Proto"), request.origin)
    return any(claim.startswith("https") for claim in claims if claim)


def protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if "sandbox" in response.headers.setdefault("Content-Security-Policy", POLICY):
        del response.headers["Cross-Origin-Opener-Policy"]  # a browser shows no page with both
    if "cookie" in g and g.cookie != request.cookies.get(_name()):
        _set_cookie(response, _name(), g.cookie, None)
    if "notice" in g:
        _set_cookie(response, _name("_notice"), g.notice, NOTICE_SECONDS if g.notice else 0)
    return response


def _name(suffix: str = "") -> str:
    return f"reaas_{g.area.name}{suffix}"


def _set_cookie(response: Response, name: str, value: str, life: int | None) -> None:
    response.set_cookie(
        name, value, life, path=g.area.path, secure=uses_tls(), httponly=True, samesite="Lax"
    )
