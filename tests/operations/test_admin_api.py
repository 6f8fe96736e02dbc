import csv
import io
from datetime import timedelta

import pytest

from db import tables
from db.customers import accounts
from db.database import now
from db.operations import overview
from db.operations.actions import read_log
from db.queue import leases
from reaas.errors import ReaasError
from tests.hosted.heads import sdk_of
from tests.operations.history import bill, fail_webhook
from tests.service.stepped import inputs, job, quota, refusal, submit


def test_the_admin_report_has_every_account_and_names_stay_text_in_csv(service):
    for count, account in enumerate(["<b>", "=1+1", 'a,"b'], 1):
        submit(service.http(account), inputs=inputs(count))
    service.work()
    bill(service, "=1+1", 100, days_ago=2)
    admin, today = service.http("root", admin=True), {"by": "account", "from": str(now().date())}

    rows = admin.get("/v1/admin/usage", params={"by": "account"}).json()["data"]
    assert {row["account"]: row["queries"] for row in rows} == {"<b>": 1, "=1+1": 102, 'a,"b': 3}
    text = admin.get("/v1/admin/usage", params=today | {"format": "csv"}).text
    table = [row[:2] for row in csv.reader(io.StringIO(text))]
    assert table == [["account", "queries"], ["<b>", "1"], ["'=1+1", "2"], ['a,"b', "3"]]
    assert admin.get("/v1/usage").json()["data"] == []


def test_a_key_works_from_its_creation_to_its_revocation_and_is_shown_once(service):
    admin = service.http("root", admin=True)
    made = admin.post("/v1/admin/keys", json={"account": "carol"})
    assert made.status_code == 201
    key = made.json()
    carol = {"Authorization": f"Bearer {key.pop('key')}"}
    assert admin.get("/v1/account", headers=carol).json()["name"] == "carol"
    refusal(admin.get("/v1/admin/keys", headers=carol), 403, "forbidden")
    assert admin.get("/v1/admin/keys?account=carol").json() == {"data": [key]}

    for _ in range(2):
        assert admin.delete(f"/v1/admin/keys/{key['id']}").status_code == 204
    refusal(admin.get("/v1/account", headers=carol), 401, "unauthorized")
    listed = admin.get("/v1/admin/keys").json()["data"]
    assert [(row["admin"], bool(row["revoked_at"])) for row in listed] == [
        (True, False),
        (False, True),
    ]

    refusal(admin.delete("/v1/admin/keys/key_none"), 404, "not_found")
    for body in ({"account": " "}, {"account": "x" * 101}, {"account": "x", "admin": "no"}):
        refusal(admin.post("/v1/admin/keys", json=body), 422, "invalid_request")
    assert service.count("keys") == 2


def test_a_key_expires_and_its_life_can_only_be_shortened(service):
    admin = service.http("root", admin=True)
    key = admin.post("/v1/admin/keys", json={"account": "carol", "expires_days": 10}).json()
    path, carol = f"/v1/admin/keys/{key['id']}", {"Authorization": f"Bearer {key['key']}"}
    assert key["expires_at"].startswith(str((now() + timedelta(10)).date()))
    refusal(admin.patch(path, json={"expires_days": 11}), 422, "invalid_request")
    assert admin.patch(path, json={"expires_days": 0.5}).json()["expires_at"] < key["expires_at"]
    assert admin.get("/v1/account", headers=carol).is_success
    service.backdate(tables.keys.c.expires_at)
    assert "expired" in refusal(admin.get("/v1/account", headers=carol), 401, "unauthorized")
    refusal(admin.patch(path, json={"expires_days": 1}), 422, "invalid_request")


def test_accounts_are_found_paged_and_changed_and_each_change_is_logged_once(service):
    admin, odd = service.http("root", admin=True), "Uni/co de"

    def names(**query):
        page = admin.get("/v1/admin/accounts", params=query).json()
        rest = names(**query | {"cursor": page["next"]}) if page["next"] else []
        return [row["name"] for row in page["data"]] + rest

    for name in ("b", "B", "a%", odd):
        bill(service, name, 7)
    bill(service, odd, 50, days_ago=now().day)
    assert names(limit=2) == ["a%", "B", "b", "root", odd]
    assert (names(search="uN"), names(search="%")) == ([odd], ["a%"])
    path, last_month = f"/v1/admin/accounts/{odd}", f"{now() - timedelta(now().day):%Y-%m}"
    assert admin.get(path, params={"month": last_month}).json()["queries"] == 50

    for body in [{"quota_queries": 9, "quota_seconds": 2.5}, {"quota_seconds": None}] + 2 * [
        {"suspended": True}
    ]:
        account = admin.patch(path, json=body).json()
    assert [account[it] for it in ("queries", "quota_queries", "quota_seconds")] == [7, 9, None]
    assert names(suspended=True) == [odd]
    refusal(admin.patch("/v1/admin/accounts/typo", json={"quota_queries": 1}), 404, "not_found")
    own = admin.patch("/v1/admin/accounts/root", json={"quota_queries": 1, "suspended": True})
    assert "lock yourself out" in refusal(own, 422, "invalid_request")

    log = admin.get("/v1/admin/log").json()["data"]
    assert [entry["action"] for entry in log] == ["account suspended", "quotas set", "quotas set"]
    assert {(it["by"], it["via"], it["account"]) for it in log} == {("root", "api", odd)}
    assert log[1]["detail"].endswith("compute seconds from 2.5 to none.")
    assert admin.get("/v1/admin/log?account=b").json() == {"data": [], "next": None}


def test_a_suspended_accounts_jobs_wait_unbilled_and_an_admin_can_stop_them(service, alice):
    admin = service.http("root", admin=True)

    def found(**query):
        return [it["id"] for it in admin.get("/v1/admin/jobs", params=query).json()["data"]]

    partly = submit(alice, inputs=[*inputs(1), {"image": "AAAA"}], metadata={"hush": 1})
    service.work()
    kept, stopped = (submit(alice, inputs=inputs(count)) for count in (3, 2))
    in_hand = service.claim()
    admin.patch("/v1/admin/accounts/alice", json={"suspended": True}).raise_for_status()
    service.run(in_hand)
    assert not service.change(leases.has_waiting, "quick")
    assert service.change(overview.backlog, "quick").waiting == 0  # so no alarm rings
    others = submit(service.http("bob"), inputs=inputs(1))
    service.work()
    assert admin.get("/v1/admin/accounts/alice").json()["queries"] == 1
    assert admin.get(f"/v1/admin/jobs/{kept}").json()["paused"]
    assert found(status="active") == [stopped, kept] and found(has_failures=True) == [partly]
    assert found(account="bob", status="succeeded") == [others] and found(kind="samples") == []
    assert "hush" not in admin.get("/v1/admin/jobs").text

    for job_id, status in ((stopped, "cancelled"), (stopped, "cancelled"), (partly, "succeeded")):
        assert admin.post(f"/v1/admin/jobs/{job_id}/cancel").json()["status"] == status
    assert service.rows("SELECT target FROM admin_log WHERE action = 'job stopped'") == [(stopped,)]
    admin.patch("/v1/admin/accounts/alice", json={"suspended": False})
    service.work()
    assert job(alice, kept)["status"] == "succeeded" and quota(alice)["used"] == 4


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_the_client_says_that_an_admin_stopped_its_job(service, alice):
    job_id = submit(alice, inputs=inputs(1))
    service.http("root", admin=True).post(f"/v1/admin/jobs/{job_id}/cancel")
    with pytest.raises(ReaasError, match="was cancelled: an admin of the service stopped this job"):
        sdk_of(service, "alice").job(job_id).finish("Waiting")


def test_a_keys_use_is_written_once_in_five_minutes(service, alice, monkeypatch):
    def last_use():
        assert alice.get("/v1/account").is_success
        return service.change(accounts.find_key, service.stack.key("alice")).last_used_at

    first = last_use()
    with monkeypatch.context() as patch:
        patch.setattr(service.parts.database, "writing", lambda **_: pytest.fail("it wrote"))
        assert last_use() == first is not None
    monkeypatch.setattr(accounts, "now", lambda: first + timedelta(minutes=5))
    assert last_use() == first + timedelta(minutes=5)


def test_a_search_finds_the_same_on_either_database(service):
    jobs = {name: fail_webhook(service, name, "refused") for name in ("Émile", "50%")}
    key = service.change(accounts.find_key, service.stack.key("Émile"))
    service.http("root", admin=True).delete(f"/v1/admin/keys/{key.id}")
    for search in ("éMI", key.id, f"{key.prefix}…", jobs["Émile"]):
        [job], _ = service.change(overview.find_jobs, 9, search=search, paused=False)
        [event], _ = service.change(overview.find_deliveries, 9, search=search, status="failing")
        assert job.id == event.job_id == jobs["Émile"] and event.has_job
    assert [job.id for job in service.change(overview.find_jobs, 9, search="%")[0]] == [jobs["50%"]]
    for search, count in (("éMI", 1), (key.prefix, 1), ("%", 0), ("reaas_'", 0)):
        assert len(service.change(read_log, 9, search=search)[0]) == count
