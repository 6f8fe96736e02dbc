"""The admin page in Chromium, served by gunicorn."""

import re
import shutil
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from db import accounts, tables, workers
from tests.operations.history import bill, fail_job, fail_webhook
from tests.service.stepped import SteppedService, inputs, submit
from tests.support.stack import Stack

MARKUP = '"><img src=x><b>'


@pytest.fixture(scope="module")
def service(real_servers, tiny, tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("admin"), *real_servers, api_processes=2)
    with closing(SteppedService(stack)) as service:
        stack.add_encoder("tiny", tiny)
        stack.start("api")
        yield service


@pytest.fixture(scope="module")
def browser(require):
    require(shutil.which("chromium"), "chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)


@pytest.fixture
def page(browser, service):
    """Fails if the page asks anything of another host, or breaks its own security policy."""
    with browser.new_context(base_url=service.stack.url) as context:
        page, urls, messages = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        yield page
    assert [url for url in urls if not url.startswith((f"{service.stack.url}/", "data:"))] == []
    assert [text for text in messages if "Content Security Policy" in text] == []


def sign_in(page, key):
    page.goto("/admin")
    page.get_by_label("Admin key").fill(key)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def csrf(http):
    return re.search(r'name="csrf" value="(\w+)"', http.get("/admin").text)[1]


def session(service, account, **headers):
    """A client of gunicorn that has signed in with a new admin key, and that key."""
    key = service.change(accounts.create_key, account, admin=True)[1]
    http = httpx.Client(base_url=service.stack.url, trust_env=False, timeout=60)
    answer = http.post("/admin/sign-in", data={"key": key, "csrf": csrf(http)}, headers=headers)
    assert answer.status_code == 303
    return http, key


def opens(service, cookie):
    """Asks the API in this process, which shares only its database with gunicorn's."""
    page = service.http("alice").get("/admin", headers={"Cookie": f"reaas_admin={cookie}"})
    return "Sign out" in page.raise_for_status().text


def cells(page, section, text):
    row = page.locator(f"#{section} tbody tr", has_text=text)
    return [" ".join(cell.split()) for cell in row.locator("th, td").all_inner_texts()]


def test_the_page_shows_usage_quotas_queues_workers_and_failures_as_text(service, page):
    bill(service, "=1+1", 600, seconds=30)
    bill(service, "<b>", 300, days_ago=6, seconds=90)
    bill(service, "<b>", 5000, days_ago=30)
    service.change(accounts.set_quotas, "=1+1", queries=1000)
    failed = fail_job(service, MARKUP, input_id=MARKUP)
    unheard = fail_webhook(service, "<b>", MARKUP)
    submit(service.http("=1+1"), inputs=inputs(3))
    worker = {"name": "search-1@far", "queue": "search", "device": "cuda:1", "processes": 1}
    service.change(workers.record_heartbeat, worker | {"missing_methods": []})
    sign_in(page, service.stack.key("root", admin=True))

    assert cells(page, "workers", "far")[:3] == ["search-1@far", "cuda:1", "1"]
    assert page.locator(".tile b").all_inner_texts() == ["900", "2 min", "1", "2", "1"]
    assert page.locator(".ranking span").all_inner_texts() == ["=1+1", "<b>"]
    today, earlier = (page.locator(f".plot .s{n}").bounding_box() for n in (0, 1))
    assert today["height"] == pytest.approx(2 * earlier["height"], abs=1) and today["height"] > 200
    assert today["x"] > earlier["x"]
    assert cells(page, "accounts", "=1+1")[1] == "600 of 1,000, 3 reserved"
    assert page.locator("progress").evaluate("bar => bar.value") == pytest.approx(0.603)
    assert cells(page, "queues", "quick")[:4] == ["quick", "1", "0", "3"]
    assert "the quick queue, and no worker" in page.locator(".notice").inner_text()
    account, _, _, why = cells(page, "failures", failed)
    assert account == MARKUP and MARKUP in why
    receiver = f"{unheard} 127.0.0.1:9"
    assert cells(page, "webhooks", unheard) == ["<b>", receiver, "given up", "1", MARKUP]
    assert page.locator("img, script, th b, td b").count() == 0 and "hush" not in page.content()

    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    lines = download.value.path().read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["account", "<b>", "'=1+1"]
    page.get_by_role("link", name="Compute seconds").click()
    expect(page.locator(".ranking b")).to_have_text(["90", "30"])
    page.get_by_role("link", name="90 days", exact=True).click()
    expect(page.locator(".ranking b")).to_have_text(["91", "30"])
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_keys_are_created_and_revoked_on_the_page(service, page):
    def status(key):
        headers = {"Authorization": f"Bearer {key}"}
        return service.http("alice").get("/v1/account", headers=headers).status_code

    def revoke(key):
        row = page.locator("#keys tr", has_text=key[: accounts.PREFIX_LENGTH])
        row.get_by_text("Revoke…").click()
        with page.expect_navigation():
            row.get_by_role("button", name="Revoke for good").click()

    sign_in(page, service.stack.key("alice"))
    expect(page.get_by_role("alert")).to_have_text("That is not a working admin key.")
    own = service.change(accounts.create_key, "root", admin=True)[1]
    sign_in(page, own)
    page.get_by_label("Account", exact=True).fill("<i>carol")
    page.get_by_role("button", name="Create key").click()
    key = page.locator("#new-key").inner_text()
    assert status(key) == 200 and "key of <i>carol." in page.get_by_role("status").inner_text()
    revoke(key)
    assert status(key) == 401 and key not in page.content()
    revoke(own)
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    log = service.stack.log.read_text()
    assert "key revoked" in log and key not in log and own not in log


@pytest.mark.parametrize("ending", ["revoked", "suspended", "expired", "signed out"])
def test_a_cookie_works_in_every_process_until_its_session_ends(service, ending):
    http, key = session(service, ending)
    cookie = http.cookies["reaas_admin"]
    token, _, signature = cookie.partition(".")
    assert opens(service, cookie) and key not in cookie
    assert not any(opens(service, it) for it in (token, f"{token}.{signature[::-1]}", key))
    if ending == "revoked":
        service.change(accounts.revoke_key, key)
    elif ending == "suspended":
        service.change(accounts.set_suspended, ending, True)
    elif ending == "expired":
        service.backdate(tables.admin_sessions.c.expires_at)
    else:
        http.post("/admin/sign-out", data={"csrf": csrf(http)})
    assert not opens(service, cookie)


def test_a_forged_form_does_nothing(service):
    (http, key), (other, _) = session(service, "victim"), session(service, "other")
    forms = {"account": "mallory", "key": key}
    [(key_id,)] = service.rows("SELECT id FROM keys WHERE prefix = :prefix", prefix=key[:12])
    before = service.rows("SELECT * FROM keys"), service.rows("SELECT * FROM admin_sessions")
    for path in ("keys", f"keys/{key_id}/revoke", "sign-in", "sign-out"):
        for token, site in [
            ("", None),
            ("é", None),
            (csrf(other), None),
            (csrf(http), "same-site"),
        ]:
            headers = {"Sec-Fetch-Site": site} if site else {}
            answer = http.post(f"/admin/{path}", data=forms | {"csrf": token}, headers=headers)
            assert answer.status_code == 403 and "another site" in answer.text
    after = service.rows("SELECT * FROM keys"), service.rows("SELECT * FROM admin_sessions")
    assert after == before
    blank = http.post("/admin/keys", data={"account": " ", "csrf": csrf(http)})
    assert blank.status_code == 422 and "1 to 100 printable characters" in blank.text


def test_the_page_forbids_scripts_and_frames_and_hides_its_cookie(service):
    http, _ = session(service, "root", Origin="https://reaas.example")
    [cookie] = http.cookies.jar
    assert cookie.secure and cookie.has_nonstandard_attr("HttpOnly") and cookie.path == "/admin"
    headers = http.get("/admin").headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "script" not in policy and "unsafe" not in policy
    assert headers["Cache-Control"] == "no-store"


def test_the_api_documentation_renders_every_operation_with_no_outside_request(service, page):
    page.goto("/docs")
    paths = service.http("alice").get("/openapi.json").json()["paths"]
    expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
    page.locator(".opblock-summary", has_text="/v1/features").click()
    expect(page.get_by_text("Idempotency-Key").first).to_be_visible()
    assert page.locator(".errors-wrapper").count() == 0
