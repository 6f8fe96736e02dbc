"""Signing in to the pages without a browser."""

import re

import httpx

from db.customers import accounts


def csrf(http, area):
    return re.search(r'name="csrf" value="(\w+)"', http.get(f"/{area}").text)[1]


def session(service, area, account, admin=False, expires_at=None, **headers):
    """A client that has signed in with a new key, and that key."""
    key = service.change(accounts.create_key, account, admin or area == "admin", expires_at)[1]
    http = httpx.Client(base_url=service.stack.url, transport=httpx.WSGITransport(service.app))
    form = {"key": key, "csrf": csrf(http, area)}
    assert http.post(f"/{area}/sign-in", data=form, headers=headers).status_code == 303
    return http, key
