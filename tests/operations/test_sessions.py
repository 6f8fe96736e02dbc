"""Signing in to /admin and /console, which share one mechanism, and what their forms refuse."""

import re
from datetime import timedelta

import pytest

from api.app import create_app
from db import tables
from db.customers import accounts
from db.database import now
from db.operations import actions
from tests.operations.signing_in import csrf, session


@pytest.mark.parametrize("area", ["admin", "console"])
def test_a_cookie_works_in_every_process_until_its_session_ends(service, area, request):
    other = create_app(service.stack.settings)  # it shares only the database
    request.addfinalizer(other.extensions["reaas"].waiting_room.close)

    def opens(cookie, area=area):
        client = other.test_client(use_cookies=False)
        return (
            "Sign out" in client.get(f"/{area}", headers={"Cookie": f"reaas_{area}={cookie}"}).text
        )

    endings = {
        "revoked": lambda: service.change(accounts.revoke_key, key),
        "suspended": lambda: service.change(accounts.set_suspended, "suspended", True),
        "key expired": lambda: service.backdate(tables.keys.c.expires_at),
        "session expired": lambda: service.backdate(tables.admin_sessions.c.expires_at),
        "signed out": lambda: http.post(f"/{area}/sign-out", data={"csrf": csrf(http, area)}),
    }
    for ending, end in endings.items():
        http, key = session(service, area, ending, expires_at=now() + timedelta(1))
        cookie = http.cookies[f"reaas_{area}"]
        token, _, signature = cookie.partition(".")
        assert opens(cookie) and key not in cookie and opens(cookie, "admin") == (area == "admin")
        assert not any(opens(it) for it in (token, f"{token}.{signature[::-1]}", key))
        end()
        assert not opens(cookie), ending


@pytest.mark.parametrize("area", ["admin", "console"])
def test_a_forged_form_does_nothing(service, area):
    (http, key), (other, _) = session(service, area, "victim"), session(service, area, "other")
    forms, own, others = {"account": "mallory", "key": key}, csrf(http, area), csrf(other, area)
    before = service.rows("SELECT * FROM keys"), service.rows("SELECT * FROM admin_sessions")
    paths = [
        re.sub("<.*>", service.change(accounts.find_key, key).id, rule.rule)
        for rule in service.app.url_map.iter_rules()
        if rule.rule.startswith(f"/{area}/") and "POST" in rule.methods
    ]
    assert len(paths) >= 8
    for path in paths:
        for token, site in [("", None), ("é", None), (others, None), (own, "same-site")]:
            headers = {"Sec-Fetch-Site": site} if site else {}
            answer = http.post(path, data=forms | {"csrf": token}, headers=headers)
            assert answer.status_code == 403 and "another site" in answer.text
    after = service.rows("SELECT * FROM keys"), service.rows("SELECT * FROM admin_sessions")
    assert after == before


def test_a_mistake_is_a_page_that_names_it_and_a_form_never_leads_elsewhere(service):
    http, _ = session(service, "admin", "root")
    token = {"csrf": csrf(http, "admin")}
    for path, form, status, words in [
        ("keys", {"account": " "}, 422, "1 to 100 printable characters"),
        ("keys", {"account": "a\0b"}, 422, "1 to 100 printable characters"),
        ("keys", {"account": "a", "days": "nan"}, 422, "at most 36,500 days"),
        ("accounts/1/quotas", {"queries": "-1"}, 422, "The quota of queries must be 0 or more."),
        ("accounts/1/quotas", {"queries": "1.5"}, 422, "must be a whole number."),
        ("keys/key_1/expire", {}, 422, "The number of days must be filled in."),
        ("accounts/1/suspend", {}, 422, "lock yourself out"),
        ("accounts/2/suspend", {}, 404, "no account"),
        ("accounts?month=2026-13", None, 422, "a year and a month"),
        ("accounts/99999999999", None, 422, "not one that these pages make"),
        ("jobs?search=%00", None, 422, "The search must have only printable characters."),
    ]:
        method = "GET" if form is None else "POST"
        answer = http.request(method, f"/admin/{path}", data=token | (form or {}))
        assert (answer.status_code, words in answer.text) == (status, True), (path, answer.text)
        assert answer.headers["Content-Type"].startswith("text/html")
    assert service.count("admin_log") == 0 and service.count("accounts") == 1
    for back in ("//127.0.0.1:9/admin", "/admin/../docs", "/administer", "/admin?\r\nX: y"):
        answer = http.post("/admin/accounts/1/resume", data=token | {"back": back})
        assert answer.headers["Location"] == "/admin"


def test_a_console_key_makes_no_key_stronger_than_itself(service, monkeypatch):
    admins, _ = service.change(accounts.create_key, "alice", admin=True)
    http, own = session(service, "console", "alice", expires_at=now() + timedelta(2))
    form = {"csrf": csrf(http, "console"), "account": "mallory", "admin": "on"}
    for days in ("", "30"):
        assert http.post("/console/keys", data=form | {"days": days}).status_code == 303
        new = service.change(accounts.list_keys)[-1]
        expiry = service.change(accounts.find_key, own).expires_at
        assert (new.account, new.admin, new.expires_at) == ("alice", False, expiry)
    assert admins not in http.get("/console/keys").text
    assert http.post(f"/console/keys/{admins}/revoke", data=form).status_code == 404
    monkeypatch.setattr(actions, "CONSOLE_KEYS", 4)
    assert "revoke one first" in http.post("/console/keys", data=form).text


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_signing_in_counts_towards_the_rate_limit(make_service):
    service = make_service(requests_per_minute=1)
    http, key = session(service, "console", "alice")
    http.cookies.clear()
    answer = http.post("/console/sign-in", data={"key": key, "csrf": csrf(http, "console")})
    assert answer.status_code == 429 and service.count("admin_sessions") == 1


def test_pages_forbid_scripts_and_frames_and_hide_their_cookie(service):
    http, _ = session(service, "admin", "root", Origin="https://reaas.example")
    [cookie] = http.cookies.jar
    assert cookie.secure and cookie.has_nonstandard_attr("HttpOnly") and cookie.path == "/admin"
    for path in ("/", "/admin", "/console", "/console/jobs", "/docs"):
        headers = http.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert ("script" in policy) == (path == "/docs") and "unsafe" not in policy
        assert headers["Cache-Control"] == "no-store"
