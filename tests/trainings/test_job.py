"""A training is a job like any other, whatever befalls its steps and purchases."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import torch

from db.catalog import encoders
from db.operations import backup
from db.queue import leases
from db.tables import chunks, jobs, loose_files
from reaas.certification.threads import one_thread
from tasks.trainings import take_step
from tasks.turns import Turn
from tasks.workplace import LeaseLost
from tests.operations.history import HOOK
from tests.service.stepped import SteppedService, inputs, job, quota, refusal, submit
from tests.support.stack import Stack
from tests.trainings.data import photos, reviews_csv, stored, zip_of
from workers import scheduler

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
SIGNS = zip_of(photos(12))
STICKER = {"threat": "sticker", "encoder": "tiny", "classifier": "mine"}


def start(http, **more):
    return submit(http, "trainings", upload=stored(http, SIGNS)["id"], **STICKER | more)


def run_until(service, reached):
    """Returns the first claim that it holds for, which has not been run."""
    while not reached(claim := service.claim()):
        service.run(claim)
    return claim


def is_a_round(claim):
    return claim.job.parent_id and claim.job.total == 2 and len(claim.job.options["views"]) > 1


def holdings(service):
    return service.rows("SELECT active_jobs, reserved_queries, reserved_seconds FROM holdings")


def assert_nothing_is_left(service, http, training):
    for upload in http.get("/v1/uploads").json()["data"]:
        http.delete(f"/v1/uploads/{upload['id']}")
    http.delete(f"/v1/jobs/{training}")
    http.delete("/v1/classifiers/mine")
    service.backdate(loose_files.c.expires_at)
    service.sweep()
    tables = ("jobs", "chunks", "uploads", "results", "job_options", "loose_files")
    assert {table: service.count(table) for table in tables} == dict.fromkeys(tables, 0)
    assert service.count("encoder_files") == service.count("blobs") == service.count("encoders")
    assert service.rows("SELECT stored_bytes FROM holdings") == [(0,)]
    assert holdings(service) == [(0, 0, 0)]


def test_every_chunk_may_run_twice_and_counts_once(make_service):
    service = make_service(chunk_seconds=1e-4)  # so that each fit also ends its step
    alice = service.http("alice")
    training, stages, bills = start(alice, webhook_url=HOOK), set(), []
    reserved = quota(alice)["reserved"]
    while stale := service.claim():
        service.backdate(chunks.c.lease_expires_at)
        scheduler.free_expired_leases(service.database, leases.BLAMELESS)
        service.run(stale)
        service.run(fresh := service.claim())
        service.run(fresh)
        [seen] = alice.get("/v1/jobs").json()["data"]
        stages.add(seen.get("progress", {}).get("stage"))
        bills.append(seen["queries"])
        assert seen["queries"] == quota(alice)["used"] <= reserved - quota(alice)["reserved"]
    ended = job(alice, training)
    assert ended["queries"] == ended["summary"]["queries_spent"]["total"]
    assert bills == sorted(bills) and {"Training views", "Whole images"} < stages
    assert ended["counts"] == {"total": 2, "done": 2, "failed": 0, "skipped": 0}
    [used] = alice.get("/v1/usage?by=kind").json()["data"]
    assert (used["kind"], used["queries"]) == ("trainings", ended["queries"])
    assert used["compute_seconds"] == pytest.approx(ended["compute_seconds"], abs=1e-5)
    assert service.count("classifiers") == service.count("deliveries") == 1
    assert_nothing_is_left(service, alice, training)


@pytest.mark.parametrize("in_a_step", [False, True])
def test_a_cancel_stops_the_bill_and_hosts_nothing(service, alice, in_a_step):
    training = start(alice)
    claim = run_until(service, is_a_round)
    refusal(alice.post(f"/v1/jobs/{claim.job.id}/cancel"), 404, "not_found")
    if in_a_step:
        service.run(claim)
        claim = run_until(service, lambda claim: claim.job.is_training)
    cancelled = alice.post(f"/v1/jobs/{training}/cancel").json()
    assert holdings(service) == [(0, 0, 0)]
    service.run(claim)
    assert service.claim() is None and service.count("classifiers") == 0
    assert 0 < cancelled["queries"] == job(alice, training)["queries"] == quota(alice)["used"]
    wasted = job(alice, training)["compute_seconds"]
    assert (
        cancelled["compute_seconds"]
        < wasted
        == pytest.approx(quota(alice, "seconds")["used"], abs=1e-5)
    )
    assert_nothing_is_left(service, alice, training)


@embedded_only
def test_a_fit_stops_when_its_lease_is_lost(service, alice):
    def checkpoint():
        if any(frame.name == "loss" for frame in traceback.extract_stack()):
            raise LeaseLost

    start(alice)
    claim = run_until(service, lambda claim: claim.job.is_training and claim.chunk.start == 1)
    with pytest.raises(LeaseLost):
        take_step(service.workplace, Turn(claim), "cpu", checkpoint)


@embedded_only
def test_a_step_that_overruns_fails_at_once_and_is_billed(service, alice):
    training, turn = start(alice), Turn(service.claim())
    turn.clock = lambda: 601
    take_step(service.workplace, turn, "cpu", lambda: None)
    ended = job(alice, training)
    assert ended["status"] == "failed" and "more than 600 seconds" in ended["error"]
    assert 0 < ended["compute_seconds"] == pytest.approx(quota(alice, "seconds")["used"], abs=1e-5)
    assert_nothing_is_left(service, alice, training)


def test_a_fit_leaves_other_chunks_their_threads():
    def threads_of_a_new_chunk():
        with ThreadPoolExecutor(1) as chunk:
            return chunk.submit(torch.get_num_threads).result()

    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with one_thread(), one_thread():
            assert (threads_of_a_new_chunk(), torch.get_num_threads()) == (3, 1)
        assert (threads_of_a_new_chunk(), torch.get_num_threads()) == (3, 3)
    finally:
        torch.set_num_threads(usual)


@embedded_only
def test_a_step_that_keeps_crashing_fails_its_job(service, alice):
    training = start(alice)
    while claim := service.claim():
        service.change(leases.give_back, claim.chunk, leases.CRASHED)
    assert job(alice, training)["error"] == leases.FATAL_STEP
    assert_nothing_is_left(service, alice, training)


@embedded_only
def test_it_waits_out_a_suspension_and_goes_on_from_a_backup(service, alice, tmp_path):
    training, root = start(alice), service.http("root", admin=True)
    service.change(leases.give_back, run_until(service, is_a_round).chunk, leases.BLAMELESS)
    root.patch("/v1/admin/accounts/alice", json={"suspended": True}).raise_for_status()
    assert service.claim() is None
    assert [own["id"] for own in root.get("/v1/admin/jobs").json()["data"]] == [training]
    root.patch("/v1/admin/accounts/alice", json={"suspended": False})
    backup.back_up(service.database, tmp_path / "backup")
    service.work()
    stack = Stack(tmp_path / "restored")
    backup.restore(stack.database, tmp_path / "backup")
    with closing(SteppedService(stack)) as restored:
        restored.work()
        ended, expected = job(restored.http("alice"), training), job(alice, training)
    assert (ended["status"], ended["queries"]) == ("succeeded", expected["queries"])
    assert ended["summary"]["classifier_digest"] == expected["summary"]["classifier_digest"]
    service.backdate(jobs.c.expires_at)
    refusal(alice.get(f"/v1/jobs/{training}/report"), 404, "not_found")
    assert_nothing_is_left(service, alice, training)


@embedded_only
def test_a_head_that_cannot_be_hosted_leaves_its_report(service, alice):
    training = start(alice)
    service.change(encoders.retire_encoder, "tiny")
    service.work()
    ended = job(alice, training)
    assert ended["status"] == "failed" and "not hosted" in ended["error"]
    assert ended["summary"]["hosted_as"] is None and service.count("classifiers") == 0
    assert alice.get(f"/v1/jobs/{training}/report").is_success


@embedded_only
def test_the_bill_is_known_and_reserved_before_anything_is_spent(service, alice):
    body = STICKER | {"upload": stored(alice, SIGNS)["id"]}
    bill = job(alice, submit(alice, "trainings", **body, dry_run=True))["summary"]
    assert (bill["queries"], bill["classes"]) == (10 * 7 + 2 * 17, {"blue": 5, "red": 5})
    assert service.claim() is None and holdings(service) == [(0, 0, 0)]
    root = service.http("root", admin=True)
    root.patch("/v1/admin/accounts/alice", json={"quota_queries": bill["queries"]})
    training = submit(alice, "trainings", key="once", **body)
    assert submit(alice, "trainings", key="once", **body) == training
    refusal(alice.post("/v1/trainings", json=body), 403, "quota_exceeded")
    refusal(alice.post("/v1/features", json={"inputs": inputs(1)}), 403, "quota_exceeded")
    assert not alice.post("/v1/trainings", json=body | {"dry_run": True}).json()["summary"][
        "fits_quota"
    ]
    service.work()
    assert job(alice, training)["status"] == "succeeded"


@embedded_only
def test_what_cannot_be_trained_is_refused_in_the_commands_words(make_service):
    service = make_service(max_training_values=1000, max_training_text_bytes=100)
    alice, reds = service.http("alice"), {k: v for k, v in photos(8).items() if "red" in k}
    others = stored(service.http("bob"), SIGNS)["id"]
    for content, more, status, words in [
        (zip_of(reds), {}, 422, "has one class, 'red'; a head needs two"),
        (zip_of(photos(2)), {}, 422, "every class has only one input"),
        (zip_of(photos(4) | {"stray.png": b""}), {}, 422, "'stray.png' lies beside the class"),
        (SIGNS, {"threat": "fire"}, 422, "threat: it is one of"),
        (SIGNS, {"threat": "poison", "radius": 40}, 422, "radius: it of 40 needs a class"),
        (SIGNS, {"encoder": "other"}, 422, "the service has no encoder 'other'"),
        (SIGNS, {"require": ["accuracy:green=0.5"]}, 422, "names the class 'green'"),
        (SIGNS, {"classifier": "../up"}, 422, "a classifier's name is"),
        (SIGNS, {"test_upload": others}, 404, "there is no upload"),
        (zip_of(photos(60)), {}, 413, "values at once"),
        (reviews_csv(8), {}, 413, "the limit for a training is 100"),
    ]:
        body = STICKER | {"upload": stored(alice, content)["id"]} | more
        response = alice.post("/v1/trainings", json=body)
        assert (response.status_code, words in response.text) == (status, True), response.text
    assert service.count("jobs") == 0
