"""The admin page's cookie, its defence against forged requests, and its security headers."""

import hmac
import secrets

from flask import Response, g, request

from api.context import parts
from db import sessions

COOKIE = "reaas_admin"
MAX_FORM_BYTES = 4096
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def identify() -> None:
    """Find the cookie's holder. A stranger gets a cookie too, which the sign-in form is tied to."""
    g.cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe(32)
    with parts().database.reading() as connection:
        if holder := sessions.session_holder(connection, g.cookie):
            g.caller = holder


def csrf_token() -> str:
    return hmac.new(g.cookie.encode(), b"csrf", "sha256").hexdigest()


def is_forged() -> bool:
    request.max_content_length = MAX_FORM_BYTES
    # A neighbouring host or port can plant a cookie, but cannot hide where its request comes from.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return True
    return not hmac.compare_digest(request.form.get("csrf", "").encode(), csrf_token().encode())


def protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if "cookie" in g and g.cookie != request.cookies.get(COOKIE):
        # Behind a proxy that ends TLS, only the browser's Origin says that there is any.
        secure = request.is_secure or (request.origin or "").startswith("https:")
        response.set_cookie(
            COOKIE, g.cookie, path="/admin", secure=secure, httponly=True, samesite="Lax"
        )
    return response
