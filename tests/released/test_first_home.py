"""A home and a backup of 7a53f9d open whole, on both databases."""

from contextlib import closing

import pytest

import reaas
from tests.released import homes
from tests.released.compare import assert_alike, assert_same, only
from tests.released.homes import USAGE, get, signed_in
from tests.released.release import FIRST
from tests.service.stepped import SteppedService
from tests.support.servers import wait_until
from tests.support.stack import Stack

SAVED, END = FIRST.home["saved"], FIRST.home["end"]
UNFINISHED = [name for name, job in SAVED["jobs"].items() if job["finished_at"] is None]
PAGES = ("uploads", "webhooks/secret", "webhooks/deliveries")
TIGHTENED = r"(local|lipschitz) radii.*\.radius"


def test_the_stored_home_has_finished_and_unfinished_jobs_of_every_kind():
    states = {(job["kind"], job["status"]) for job in SAVED["jobs"].values()}
    for kind in ("features", "f2iperturb", "verifications"):
        assert {(kind, "succeeded"), (kind, "queued")} <= states
    assert {("features", status) for status in ("running", "failed", "cancelled")} <= states


@pytest.mark.slow
def test_a_home_upgrades_and_its_jobs_finish(servers, receiver, request, tmp_path):
    urls = homes.server_urls(servers)
    if servers:
        code = request.getfixturevalue("released_code")
        homes.upgrade_postgres(FIRST, tmp_path, code, urls, receiver.url)
    else:
        homes.upgrade_sqlite(FIRST, tmp_path, receiver.url)
    receiver.requests.clear()
    with closing(SteppedService(Stack(tmp_path, **urls))) as service:
        homes.check_nothing_changed(FIRST, service, PAGES)
        service.stack.start("scheduler", "quick", "search")
        alice = signed_in(FIRST, service, "alice")
        check_jobs_finish_and_are_billed_once(alice)
        check_webhooks_are_sent_once(alice, receiver)
        check_the_old_upload_serves_a_new_job(alice)


def test_a_backup_restores(servers, receiver, tmp_path):
    urls = homes.server_urls(servers)
    homes.restore_backup(FIRST, tmp_path, urls, receiver.url)
    with closing(SteppedService(Stack(tmp_path, **urls))) as service:
        homes.check_nothing_changed(FIRST, service, PAGES)


def ended(http, job_id):
    def look():
        job = get(http, f"jobs/{job_id}", headers={"Prefer": "wait=5"})
        return job["finished_at"] and job

    return wait_until(look, job_id, 240)


def check_jobs_finish_and_are_billed_once(alice):
    for name in UNFINISHED:
        then = END["jobs"][name]
        job = ended(alice, then["id"])
        assert_alike(job, only(then, "status", "counts", "queries", "summary", "metadata"), name)
        results = get(alice, f"jobs/{job['id']}/results")["data"]
        assert_alike(results, [*map(without_wording, END["results"][name])], name, TIGHTENED)
    billed = [only(row, "encoder", "kind", "method", "queries") for row in END["usage"]]
    assert_same(get(alice, USAGE)["data"], billed, "usage")
    assert get(alice, "account")["quotas"]["queries"]["reserved"] == 0


def without_wording(result):
    return {name: value for name, value in result.items() if name not in ("error", "note")}


def check_webhooks_are_sent_once(alice, receiver):
    hooked = {END["jobs"][name]["id"] for name in ("half done", "queued image features")}
    wait_until(lambda: receiver.events().keys() == hooked, "the webhooks")
    for _, headers, body in receiver.requests:
        event = reaas.verify_webhook(body, headers, SAVED["webhooks/secret"]["secret"])
        assert event.type == "job.succeeded"
    logged = [delivery["job"] for delivery in get(alice, "webhooks/deliveries")["data"]]
    assert sorted(logged) == sorted([*hooked, SAVED["jobs"]["image features"]["id"]])


def check_the_old_upload_serves_a_new_job(alice):
    body = {"upload": SAVED["uploads"]["data"][0]["id"]}
    job = ended(alice, alice.post("/v1/features", json=body).raise_for_status().json()["id"])
    results = get(alice, f"jobs/{job['id']}/results")["data"]
    assert_alike(results, SAVED["results"]["image features"])
