import pytest

from db.customers import accounts
from db.queue import workers
from tests.operations.history import bill, fail_job, fail_webhook
from tests.pages.browsing import (
    MARKUP,
    act,
    download,
    fits_a_phone,
    follow,
    press,
    rows,
    said,
    sign_in,
    tiles,
    works,
)
from tests.service.stepped import inputs, job, quota, submit


def enter(site, page, path=""):
    sign_in(page, f"{site.url}/admin{path}", site.stack.key("root", admin=True))


def test_the_overview_shows_every_customer_and_every_failure_as_text(site, page):
    bill(site, "=1+1", 600, seconds=30)
    bill(site, "<b>", 300, days_ago=6, seconds=90)
    bill(site, "<b>", 5000, days_ago=30)
    for number in range(7):
        bill(site, f"small {number}", 8 - number, days_ago=3, seconds=0)
    fail_job(site, MARKUP, input_id=MARKUP)
    partly = submit(site.http("tiniest"), inputs=[*inputs(1), {"id": MARKUP, "image": "AAAA"}])
    unheard = fail_webhook(site, "<b>", MARKUP)
    submit(site.http("=1+1"), inputs=inputs(3))
    worker = {"name": "search-1@far", "queue": "search", "device": "cuda:1", "processes": 1}
    site.change(workers.record_heartbeat, worker | {"missing_methods": []})
    enter(site, page)

    assert page.locator(".tile b").all_inner_texts() == ["936", "2 min", "1", "3", "1"]
    today, earlier = (page.locator(f".plot .s{n}").bounding_box() for n in (0, 1))
    assert today["height"] == pytest.approx(2 * earlier["height"], abs=1) and today["height"] > 150
    assert today["x"] > earlier["x"]
    follow(page, "4 other accounts")
    assert page.locator("#others li").last.inner_text().split() == ["tiniest", "1"]
    assert rows(page, "workers")[0][:3] == ["search-1@far", "cuda:1", "1"]
    assert rows(page, "queues")[0][:4] == ["quick", "1", "0", "3"]
    assert "the quick queue, and no worker" in page.locator(".notice").inner_text()
    assert [row[1:4] for row in rows(page, "failures")] == [
        ["<b>", "failed", "0 of 1, 1 failed"],
        ["tiniest", "partly failed", "1 of 2, 1 failed"],
        [MARKUP, "failed", "0 of 1, 1 failed"],
    ]
    assert MARKUP in rows(page, "failures")[2][0]
    assert rows(page, "webhooks") == [["<b>", f"127.0.0.1:9 {unheard}", "given up", "1", MARKUP]]
    assert page.locator("img, script, th b, td b").count() == 0 and "hush" not in page.content()
    assert fits_a_phone(page)

    lines = download(page, "Download CSV").read_text().splitlines()
    assert [line.split(",")[0] for line in lines[:3]] == ["account", "<b>", "'=1+1"]
    follow(page, "Compute seconds")
    follow(page, "90 days")
    assert page.locator(".ranking b").all_inner_texts()[:2] == ["91", "30"]
    follow(page.locator(f"#{partly}"), "features on tiny")
    assert rows(page, "errors")[0][0] == MARKUP and "Download" not in page.content()


def test_an_admin_finds_one_account_among_hundreds_and_limits_suspends_and_resumes_it(site, page):
    name = "Émile & <Co>/.."
    with site.database.writing() as connection:
        for number in range(300):
            accounts.ensure_account(connection, f"customer {number:03}")
    emile = site.http(name)
    bill(site, name, 40)
    kept, stopped = (submit(emile, inputs=inputs(count)) for count in (3, 2))
    in_hand = site.claim()
    enter(site, page, "/accounts")
    follow(page, "Next")
    assert rows(page, "accounts")[0][0] == "customer 025" and "26 to 50 of 302" in page.content()
    page.get_by_label("Name", exact=True).fill("émILE")
    press(page, "Find")
    assert rows(page, "accounts") == [[name, "40", "1", "2"]] and fits_a_phone(page)
    follow(page, name)

    assert "queries from none to 100" in act(page, "Set quotas", "Set the quotas", queries=100)
    assert tiles(page)[0].endswith(" 55 left, 5 reserved")
    assert "and paused 2 jobs" in act(page, "Suspend", "Suspend the account")
    site.run(in_hand)
    assert site.claim() is None and not works(site, site.stack.key(name))
    page.reload()
    assert said(page) == "" and " 40 of 100" in tiles(page)[0] and fits_a_phone(page)

    follow(page, "All its jobs")
    page.get_by_label("Status").select_option("active")
    press(page, "Find")
    assert [row[2] for row in rows(page, "jobs")] == ["paused", "paused"]
    assert f"Stopped {stopped}" in act(page.locator(f"#{stopped}"), "Stop", "Stop the job")
    assert len(rows(page, "jobs")) == 1
    follow(page, name)
    act(page, "Resume", "Resume the account")
    site.work()
    assert job(emile, kept)["status"] == "succeeded" and quota(emile)["used"] == 43
    assert "an admin" in job(emile, stopped)["error"]

    follow(page, "Log")
    log = rows(page, "log")
    assert [row[0].split()[0] for row in log] == ["Resumed", "Stopped", "Suspended", "Changed"]
    assert all(name in what and who.startswith("root on these pages") for what, who, _ in log)


def test_a_key_is_made_once_however_often_its_page_is_reloaded_or_its_form_sent(site, page):
    sign_in(page, f"{site.url}/admin/keys", site.stack.key("carol"))
    assert said(page) == "That is not a working admin key."
    own = site.stack.key("root", admin=True)
    page.get_by_label("Admin key").fill(own)
    press(page, "Sign in")
    with page.expect_request(lambda request: request.method == "POST") as sent:
        notice = act(page, "Create key", "Create the key", account="<i>Carol")
    key = page.locator("#secret").inner_text()
    assert "Created the new account '<i>Carol'. (There is also 'carol'.)" in notice
    page.reload()
    assert key not in page.content()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    again = page.request.post(sent.value.url, data=sent.value.post_data, headers=form)
    assert key in again.text() and site.count("keys") == 3 and works(site, key)

    act(page.locator("#keys tr", has_text=key[:12]), "Revoke", "Revoke for good")
    assert not works(site, key)
    act(page.locator("#keys tr", has_text=own[:12]), "Revoke", "Revoke for good and sign out")
    assert page.get_by_role("button", name="Sign in").is_visible()
    log = site.stack.log.read_text()
    assert "key revoked" in log and key not in log and own not in log
