import pytest
from playwright.sync_api import expect

from db import tables
from db.customers import accounts
from db.queue import workers
from tests.operations.history import bill, fail_job, fail_webhook
from tests.pages.browsing import (
    MARKUP,
    act,
    embedded_only,
    find,
    fits_a_phone,
    follow,
    key_row,
    press,
    rows,
    said,
    sign_in,
    tiles,
    usage_file,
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
    [(*event, attempts)] = rows(page, "webhooks")
    assert event == [f"job.failed {unheard}", "<b>", "given up"]
    assert attempts.startswith("127.0.0.1:9 ") and attempts.endswith(MARKUP)
    assert page.locator("img, script, th b, td b").count() == 0 and "hush" not in page.content()
    assert fits_a_phone(page)

    name, (_, first, *others, total) = usage_file(page)
    assert first[1] == "<b>" and "'=1+1" in [row[1] for row in others]
    assert total[:4] == ["Total", "", "", "936"] and name.endswith(f"-to-{others[-1][0]}.csv")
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
    find(page, "émILE")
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
        notice = act(page, "Create key", "Create the key", account="<i>Dave")
    key = page.locator("#secret").inner_text()
    assert "Created the new account '<i>Dave'." in notice
    page.reload()
    assert key not in page.content()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    again = page.request.post(sent.value.url, data=sent.value.post_data, headers=form)
    assert key in again.text() and site.count("keys") == 3 and works(site, key)

    act(key_row(page, key), "Revoke", "Revoke for good")
    assert not works(site, key)
    act(key_row(page, own), "Revoke", "Revoke for good and sign out")
    assert page.get_by_role("button", name="Sign in").is_visible()
    log = site.stack.log.read_text()
    assert "key revoked" in log and key not in log and own not in log


@embedded_only
def test_an_admin_bills_a_month_and_neither_undoes_a_quota_nor_doubles_an_account(site, page):
    site.set_time("2031-12-10T12:00")
    for account, queries, days_ago in (("Émile", 7, 20), ("Émile", 9, 0), ("acme", 500, 20)):
        bill(site, account, queries, days_ago, seconds=0.00001)
    enter(site, page, "/accounts/")
    page.get_by_label("Month").fill("2031-11")
    assert usage_file(page)[1][-1] == ["Total", "", "507", "0.000020"]
    page.locator("[name=search]").fill("émile")
    name, table = usage_file(page)
    assert name == "usage-émile-2031-11.csv"
    assert [row[:3] for row in table[1:]] == [["2031-11", "Émile", "7"], ["Total", "", "7"]]
    follow(page, "Émile")
    page.get_by_label("Month", exact=True).fill("2031-11")
    name, table = usage_file(page)
    assert (name, table[1][0], table[-1][-2]) == ("usage-Émile-2031-11.csv", "2031-11-20", "7")

    site.change(accounts.set_quotas, "Émile", queries=1_234_000)
    notice = act(page, "Set quotas", "Set the quotas", seconds=0.1)
    assert "meanwhile been set to 1,234,000, and stays so" in notice
    site.change(accounts.set_quotas, "Émile", seconds=60)
    notice = act(page, "Set quotas", "Set the quotas", seconds=5)
    assert "compute seconds has meanwhile been set to 60" in notice
    account = site.change(accounts.find_account, "Émile")
    assert (account.quota_queries, account.quota_seconds) == (1_234_000, 60)
    follow(page, "Go back")
    assert "from 1,234,000 to none" in act(page, "Set quotas", "Set the quotas", queries="")
    notice = act(page, "Set quotas", "Set the quotas", queries=10**16)
    assert notice == "The quota of queries must be at most 1,000,000,000,000,000."
    page.goto(f"{site.url}/admin/accounts?month=2031-13")
    assert said(page) == "The month must be a year and a month, such as 2026-01."

    follow(page, "Keys")
    assert "no account “Acme”" in act(page, "Create key", "Create the key", account="Acme", days=3)
    assert site.count("accounts") == 3 and site.count("keys") == 1
    press(page, "For acme")
    assert "of 'acme', which expires on 2031-12-13" in said(page) and page.url.endswith("/keys")
    act(page, "Create key", "Create the key", account="E-mile")
    press(page, "For a new account, E-mile")
    assert "new account 'E-mile'. (There is also 'Émile'.)" in said(page)


@embedded_only
def test_an_admin_traces_a_key_through_every_list_and_is_never_interrupted(site, page):
    for account in ("acme", "Acme Labs", "other"):
        fail_webhook(site, account, "refused")
    for _ in range(5):
        site.change(accounts.create_key, "acme")
    key, job_id = site.stack.key("acme"), submit(site.http("acme"), inputs=inputs(1))
    site.claim()
    enter(site, page, "/")
    follow(page.locator("#webhooks"), "acme")
    act(page, "Suspend", "Suspend the account")
    assert tiles(page)[2] == "Active jobs 1 paused"
    follow(page, "All 6 keys")
    assert [(row[1], row[4].split()[0]) for row in rows(page, "keys")] == [
        ("acme", "suspended")
    ] * 6
    act(key_row(page, key), "Expire", "Set the expiry")
    for title, by_name, by_key in (
        ("Accounts", 2, 1),
        ("Keys", 7, 1),
        ("Log", 2, 1),
        ("Webhooks", 2, 1),
        ("Jobs", 3, 2),
    ):
        follow(page, title)
        for search, count in (("CME", by_name), (f" {key}", by_key)):
            find(page, search)
            assert len(rows(page, title.lower())) == count, (title, search)
        assert key not in page.url + page.content()
    page.goto(f"{site.url}/admin/jobs?status=running")
    assert rows(page, "jobs") == []
    follow(page, "Overview")
    assert tiles(page)[2] == "Active jobs 1 0 running, 0 queued, 1 paused"

    page.goto(f"{site.url}/admin/jobs?status=paused")
    follow(page, "Keep refreshing")
    page.locator("[name=search]").fill("half typ")
    page.get_by_role("button", name="Stop…").click()
    submit(site.http("other"), inputs=inputs(1))
    site.change(accounts.set_suspended, "other", True)
    with page.expect_request_finished(lambda request: request.resource_type == "fetch"):
        pass
    assert page.get_by_role("dialog").is_visible() and len(rows(page, "jobs")) == 1
    page.keyboard.press("Escape")
    expect(page.locator("#jobs tbody tr")).to_have_count(2)
    assert page.locator("[name=search]").input_value() == "half typ"

    follow(page, "Stop refreshing")
    site.backdate(tables.admin_sessions.c.expires_at)
    assert "sign in first" in act(page.locator(f"#{job_id}"), "Stop", "Stop the job")
    page.get_by_label("Admin key").fill(site.stack.key("root", admin=True))
    press(page, "Sign in")
    assert page.url.endswith("/admin/jobs?status=paused")
