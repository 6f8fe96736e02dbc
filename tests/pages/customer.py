import csv
import re

import numpy as np

from db.customers import accounts
from tasks.webhooks import Courier
from tests.operations.history import HOOK, fail_webhook
from tests.pages.browsing import (
    MARKUP,
    act,
    download,
    embedded_only,
    fits_a_phone,
    follow,
    key_row,
    press,
    rows,
    said,
    sign_in,
    tiles,
    works,
)
from tests.service.stepped import inputs, job, refusal, submit, upload
from tests.support.receiver import Receiver
from tests.support.servers import wait_until
from tests.support.tiny import random_images


def enter(site, page, account, path=""):
    sign_in(page, f"{site.url}/console{path}", site.stack.key(account))


def deliver(site):
    courier = Courier(site.database, site.stack.settings)
    courier.dispatch()
    wait_until(lambda: not courier.is_busy(), "the webhooks")


def test_a_customer_follows_a_job_reads_its_errors_and_downloads_it(site, page):
    alice = site.http("alice")
    job_id = submit(alice, inputs=[*inputs(2), {"id": MARKUP, "image": "AAAA"}])
    enter(site, page, "alice", f"/jobs/{job_id}")
    follow(page, "Keep refreshing")
    site.work()
    page.wait_for_url(f"**/{job_id}")  # it stops refreshing by itself
    assert "partly failed" in page.locator("h1").inner_text() and fits_a_phone(page)
    [(failed, why)] = rows(page, "errors")
    assert failed == MARKUP and "image" in why and page.locator("img").count() == 0
    with download(page, "Download CSV").open() as file:
        assert [bool(row["error"]) for row in csv.DictReader(file)] == [False, False, True]
    assert np.isfinite(np.load(download(page, "Download NumPy"))["features"][:2]).all()
    assert bool(site.certificate) == all(it["secure"] for it in page.context.cookies())


def test_a_customer_frees_storage_by_deleting_results_and_uploads(site, page):
    alice = site.http("alice")
    held = upload(alice, random_images(3))
    small, large = submit(alice, inputs=inputs(1)), submit(alice, upload=held)
    site.work()
    enter(site, page, "alice")
    page.get_by_role("link", name="Stored").click()
    page.wait_for_url("**/storage")
    assert [row[0].split()[-1] for row in rows(page, "jobs")] == [large, small]
    assert fits_a_phone(page)
    for gone in (large, held):
        assert gone in act(page.locator(f"#{gone}"), "Delete", "Delete it")
    follow(page, "features on tiny")
    assert small in act(page, "Delete", "Delete it")
    follow(page, "Overview")
    assert tiles(page)[0].startswith("Queries 4 ") and tiles(page)[3].startswith("Stored 0 B ")


def test_a_job_is_cancelled_by_keyboard_alone_and_only_once_confirmed(site, page):
    def tab_to(text):
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText") == text:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {text!r}")

    alice = site.http("alice")
    job_id = submit(alice, inputs=inputs(2))
    enter(site, page, "alice")
    tab_to("Cancel…")
    page.keyboard.press("Escape")
    assert job(alice, job_id)["status"] == "queued" and page.get_by_role("dialog").count() == 0
    page.keyboard.press("Enter")
    with page.expect_navigation():
        tab_to("Cancel the job")
    assert said(page) == f"Cancelled {job_id} after 0 of its 2 inputs."
    assert job(alice, job_id)["status"] == rows(page, "jobs")[0][1] == "cancelled"


def test_a_customer_replays_a_webhook_that_was_given_up(site, page):
    with Receiver(status=500) as receiver:
        job_id = submit(site.http("alice"), inputs=inputs(1), webhook_url=receiver.url)
        site.work()
        deliver(site)
        enter(site, page, "alice", "/webhooks?status=failed")
        [(_, status, attempts, _)] = rows(page, "webhooks")
        assert status == "given up" and attempts.endswith("the receiver answered 500")
        receiver.status = 200
        assert job_id in act(page, "Replay", "Send it again")
        deliver(site)
    page.get_by_label("Status").select_option("")
    press(page, "Find")
    assert rows(page, "webhooks")[0][1] == "delivered" and list(receiver.events()) == [job_id]
    press(page, "Show the signing secret")
    assert site.http("alice").get("/v1/webhooks/secret").json()["secret"] in said(page)
    assert fits_a_phone(page)


def test_usage_quotas_keys_and_sessions_cross_the_turn_of_a_day_and_a_month(site, page):
    def use(count):
        submit(alice, inputs=inputs(count))
        site.work()

    def bars():
        return page.locator(".plot title").all_text_contents()

    site.set_time("2031-12-30T23:50")
    alice = site.http("alice")
    site.change(accounts.set_quotas, "alice", queries=5)
    use(2)
    enter(site, page, "alice", "/keys")
    made = []
    for days in (1, "", ""):
        act(page, "Create key", "Create the key", days=days)
        made.append(page.locator("#secret").inner_text())
    expiring, revoked = (key_row(page, key) for key in made[1:])
    assert "expire on 2032-01-01" in act(expiring, "Expire", "Set the expiry", days=2)
    act(revoked, "Revoke", "Revoke for good")
    assert "cannot be extended" in act(expiring, "Expire", "Set the expiry", days=3)
    follow(page, "Go back")
    assert fits_a_phone(page) and len(rows(page, "keys")) == 4

    site.set_time("2031-12-31T00:05")
    use(3)
    follow(page, "Overview")
    assert bars() == ["2031-12-30, tiny: 2", "2031-12-31, tiny: 3"]
    assert tiles(page)[0] == "Queries 5 of 5 in December 0 left" and "used up" in page.content()
    refusal(alice.post("/v1/features", json={"inputs": inputs(1)}), 403, "quota_exceeded")
    assert [works(site, key) for key in made] == [True, True, False]

    site.set_time("2032-01-01T00:05")
    use(1)
    assert [works(site, key) for key in made] == [False, True, False]
    enter(site, page, "alice")  # the session has ended, or there would be no form
    assert tiles(page)[0] == "Queries 1 of 5 in January 4 left" and fits_a_phone(page)
    assert bars() == ["2032-01-01, tiny: 1"]
    follow(page, "The month before")
    assert rows(page, "usage")[0][:2] == ["tiny features", "5"]
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    assert started.value.suggested_filename == "usage-alice-2031-12.csv"
    assert len(started.value.path().read_text().splitlines()) == 4

    sign_in(page, f"{site.url}/admin/accounts?search=alice", site.stack.key("root", admin=True))
    assert rows(page, "accounts")[0][1] == "1 of 5"
    page.get_by_label("Month").fill("2031-12")
    press(page, "Find")
    assert rows(page, "accounts")[0][1] == "5"
    follow(page, "alice")
    assert len(bars()) == 2


def test_a_customer_neither_sees_nor_changes_anothers_things(site, page):
    """`tests/operations/test_access.py` tries the same on every route, without a browser."""
    ids = {}
    for account in ("alice", "bob"):
        http = site.http(account)
        ended = submit(http, inputs=inputs(1), webhook_url="http://127.0.0.1:9/never-called")
        site.work()
        [delivery] = http.get("/v1/webhooks/deliveries").json()["data"]
        key = site.change(accounts.find_key, site.stack.key(account))
        ids[account] = {"/keys": key.id, "/webhooks": delivery["id"], "/storage": ended}
    for account in ids:
        ids[account]["/jobs"] = submit(site.http(account), inputs=inputs(1))
    before = [site.rows(f"SELECT * FROM {table}") for table in ("jobs", "keys", "deliveries")]
    enter(site, page, "bob")
    assert "alice" not in page.content() and tiles(page)[0].split()[1] == "1"
    for path, button, answer in (
        ("/jobs", "Cancel", "Cancel the job"),
        ("/storage", "Delete", "Delete it"),
        ("/keys", "Revoke", "Revoke for good"),
        ("/webhooks", "Replay", "Send it again"),
    ):
        hers, his = ids["alice"][path], ids["bob"][path]
        page.goto(f"{site.url}/console{path}")
        assert his in page.content() and hers not in page.content()
        page.locator("form[popover]").evaluate_all(
            "(forms, ids) => forms.forEach(it => it.action = it.action.replace(...ids))",
            [his, hers],
        )
        assert act(page, button, answer).startswith("There is no ")
    assert page.goto(f"{site.url}/console/jobs/{ids['alice']['/jobs']}").status == 404
    assert page.goto(f"{site.url}/admin/accounts").status == 403
    assert before == [site.rows(f"SELECT * FROM {it}") for it in ("jobs", "keys", "deliveries")]


@embedded_only
def test_a_customer_keeps_their_account_through_an_expiry_and_a_leak(site, page):
    def new_key():
        return page.locator("#secret").inner_text()

    def secret():
        return site.rows("SELECT webhook_secret FROM accounts")[0][0]

    first = site.stack.key("alice")
    enter(site, page, "alice", "/keys")
    assert "now signed in with the new key" in act(page, "Expire", "Set the expiry", days=2)
    leaked = new_key()
    assert site.change(accounts.find_key, leaked).expires_at is None
    act(page, "Create key", "Create the key")
    thiefs = new_key()
    maker = site.change(accounts.find_key, thiefs).id
    _, hidden = site.change(accounts.create_key, "alice", made_by=maker)
    site.change(accounts.revoke_key, thiefs)
    page.reload()
    _, created, used, *_ = key_row(page, hidden).locator("th, td").all_inner_texts()
    assert created.endswith(f"with {thiefs[:12]}…") and used == "none recorded"
    assert works(site, hidden) and fits_a_phone(page)
    page.reload()
    assert re.match(
        r"\d{4}-", key_row(page, hidden).locator("[data-name='Last used']").inner_text()
    )

    before = secret()
    assert hidden[:12] in key_row(page, leaked).locator("fieldset").text_content()
    notice = act(key_row(page, leaked), "Revoke", "Revoke for good", offspring=True, secret=True)
    assert "Revoked 1 key made with" in notice and secret() != before
    last = new_key()
    assert [works(site, key) for key in (first, leaked, hidden, last)] == [True, False, False, True]
    follow(page, "Webhooks")
    before = secret()
    act(page, "Replace it", "Replace the secret")
    assert new_key() == secret() != before

    press(page, "Sign out")
    enter(site, page, "alice", "/keys")  # with the key that has two days left
    assert "only the provider" in key_row(page, last).get_by_text("No other").first.text_content()
    assert "cannot outlive" in act(page, "Create key", "Create the key", days=30)


@embedded_only
def test_a_customer_is_told_what_is_reserved_what_is_failing_and_what_is_gone(site, page):
    alice = site.http("alice")
    retried = fail_webhook(site, "alice", "[Errno -2] Name or service not known", [300])
    deleted = fail_webhook(site, "alice", "refused")
    alice.delete(f"/v1/jobs/{deleted}")
    submit(alice, inputs=[{"image": "AAAA"}], webhook_url=HOOK)  # not yet tried, so not failing
    site.work()
    site.change(accounts.set_quotas, "alice", queries=2)
    waiting = submit(alice, inputs=inputs(2), webhook_url=HOOK)
    enter(site, page, "alice")
    assert "reserved by unfinished jobs" in page.inner_text(".notice")
    assert "used up" not in page.content()
    page.goto(f"{site.url}/console/jobs/{waiting}")
    assert "posted to 127.0.0.1:9" in page.inner_text("#webhooks")

    follow(page, "Webhooks")
    page.get_by_label("Status").select_option("failing")
    press(page, "Find")
    events = [row[0] for row in rows(page, "webhooks")]
    assert events == [f"job.failed of a deleted job {deleted}", f"job.failed {retried}"]
    follow(page, "job.failed")  # the only link
    [(_, status, attempts, _)] = rows(page, "webhooks")
    assert status.startswith("pending") and attempts.endswith(": Name or service not known")
    page.goto(f"{site.url}/console/jobs/{deleted}")
    assert "It may have been deleted" in page.content()
    follow(page, "Go back")
    assert page.url.endswith("/console/jobs")
