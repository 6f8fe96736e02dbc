"""Leases, fairness, splitting, and the broker."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from db import tables
from db.queue import leases, workers
from db.storage import uploads
from kinds import planning
from tasks.queue import MAX_MESSAGES, QUICK, SEARCH, wake
from tasks.workplace import LeaseLost, Renewer
from tests.service.stepped import inputs, job, quota, refusal, results, submit, upload
from tests.support.servers import free_port, wait_until
from tests.support.tiny import random_images
from workers import scheduler


@pytest.fixture
def fine(make_service):
    """A service that puts one input in each chunk."""
    return make_service(chunk_seconds=1e-9)


def messages(service):
    with service.parts.celery.connection_for_write() as connection:
        return connection.default_channel.queue_declare(QUICK).message_count


def test_a_chunk_that_runs_twice_counts_once(service, alice):
    job_id = submit(alice, inputs=inputs(3))
    stale = service.claim()
    scheduler.free_expired_leases(service.database, leases.LOST)
    assert service.claim() is None
    service.backdate(tables.chunks.c.lease_expires_at)
    scheduler.free_expired_leases(service.database, leases.LOST)
    fresh = service.claim()
    service.run(stale)
    assert job(alice, job_id)["counts"]["done"] == 0
    for claim in (fresh, fresh, stale):
        service.run(claim)
    assert job(alice, job_id)["queries"] == quota(alice)["used"] == 3
    assert service.count("usage") == 1


def test_racing_workers_and_cancels_leave_the_books_right(fine):
    clients = [fine.http(name) for name in ("a", "b")]
    ids = [(http, submit(http, inputs=inputs(12))) for http in clients * 3]
    with ThreadPoolExecutor(6) as pool:
        working = [pool.submit(fine.work) for _ in range(5)]
        wait_until(lambda: fine.count("results") > 3, "some results", pause=0.002)
        for http, job_id in ids[:3]:
            http.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
        for future in working:
            future.result()
    fine.work()
    answered = [len(results(http, job_id)) for http, job_id in ids]
    assert answered == [job(http, job_id)["queries"] for http, job_id in ids]
    assert answered[3:] == [12] * 3
    assert fine.rows("SELECT sum(queries) FROM usage") == [(sum(answered),)]
    assert sum(quota(http)["used"] for http in clients) == sum(answered)


def test_accounts_take_turns_and_a_small_job_passes_its_own_accounts_large_one(fine):
    alice, bob = fine.http("alice"), fine.http("bob")
    large = submit(alice, inputs=inputs(5))
    fine.claim()
    other, small = submit(bob, inputs=inputs(2)), submit(alice, inputs=inputs(1))
    order = [claim.job.id for claim in iter(fine.claim, None)]
    assert order == [other, small, other, large, large, large, large]


def test_a_method_is_offered_and_run_only_where_it_is_installed(service, alice):
    body = {"inputs": inputs(1), "feature_radii": [1], "method": "crown"}
    worker = {"queue": SEARCH, "device": "cpu", "processes": 1}
    service.change(workers.record_heartbeat, {**worker, "name": "a", "missing_methods": ["crown"]})
    assert "crown" not in alice.get("/v1/encoders").json()["data"][0]["methods"]
    assert "not installed" in refusal(
        alice.post("/v1/f2iperturb", json=body), 422, "invalid_request"
    )
    service.change(workers.record_heartbeat, {**worker, "name": "b", "missing_methods": []})
    job_id = submit(alice, "f2iperturb", **body)
    assert service.claim(missing=("crown",)) is None
    assert service.claim().job.id == job_id


def test_a_chunk_that_keeps_crashing_is_split_until_only_its_cause_fails(service, alice):
    radii = [None if index % 9 == 0 else 1 + index for index in range(100)]
    body = {
        "upload": upload(alice, random_images(100)),
        "feature_radii": radii,
        "method": "lipschitz",
    }
    job_id, crashes = submit(alice, "f2iperturb", **body), 0
    while claim := service.claim():
        if claim.chunk.start <= 37 < claim.chunk.stop:
            service.change(leases.give_back, claim.chunk, leases.CRASHED)
            crashes += 1
        else:
            service.run(claim)
    assert crashes < 10
    undisturbed = submit(alice, "f2iperturb", **body)
    service.work()
    found, expected = results(alice, job_id), results(alice, undisturbed)
    assert found.pop(37) == {"index": 37, "id": "37", "error": leases.FATAL_INPUT}
    del expected[37]
    assert [item.get("radius") for item in found] == pytest.approx(
        [item.get("radius") for item in expected]
    )
    assert job(alice, job_id)["counts"] == {"total": 100, "done": 87, "failed": 1, "skipped": 12}
    assert quota(alice)["reserved"] == 0


def test_shutdowns_never_count_against_a_chunk(service, alice):
    job_id = submit(alice, inputs=inputs(1))
    for _ in range(2 * leases.FAIL_AT):
        service.change(leases.give_back, service.claim().chunk, leases.BLAMELESS)
    service.work()
    assert job(alice, job_id)["status"] == "succeeded"


def test_a_running_chunk_keeps_its_lease_and_notices_a_cancel(service, alice):
    job_id = submit(alice, inputs=inputs(1))
    chunk = service.claim().chunk
    expiry = "SELECT lease_expires_at FROM chunks"
    before = service.rows(expiry)
    with Renewer(service.database, 0.1).keeping(chunk) as checkpoint:
        wait_until(lambda: service.rows(expiry) != before, "a renewal")
        checkpoint()
        alice.post(f"/v1/jobs/{job_id}/cancel")
        with pytest.raises(LeaseLost):
            wait_until(checkpoint, "the cancel to be noticed")


def test_a_runner_can_fetch_any_inputs_of_its_upload(service, alice, monkeypatch):
    monkeypatch.setattr("db.storage.blocks.BLOCK_INPUTS", 4)
    images, wanted = random_images(10), [9, 0, 4, 9, 3]
    found = service.change(uploads.read_scattered, upload(alice, images), wanted)
    assert [name for name, _ in found] == [str(index) for index in wanted]
    np.testing.assert_array_equal([image for _, image in found], images[wanted])


def test_messages_are_capped_and_the_scheduler_replaces_lost_ones(service, alice):
    scheduler.wake_workers(service.database, service.parts.celery)
    assert messages(service) == 0
    submit(alice, inputs=inputs(1))
    for _ in range(MAX_MESSAGES + 5):
        wake(service.parts.celery, QUICK)
    assert messages(service) == MAX_MESSAGES
    with service.parts.celery.connection_for_write() as connection:
        connection.default_channel.queue_purge(QUICK)
    for _ in range(2):
        scheduler.wake_workers(service.database, service.parts.celery)
    assert messages(service) == 1


def test_a_job_is_accepted_while_the_broker_is_down(make_service):
    service = make_service(broker_url=f"redis://127.0.0.1:{free_port()}")
    alice = service.http("alice")
    ids = [submit(alice, inputs=inputs(1)) for _ in range(2)]
    assert alice.get("/readyz").json()["broker"] is False
    service.work()
    assert [job(alice, job_id)["status"] for job_id in ids] == ["succeeded"] * 2


def test_waiting_requests_leave_threads_free_and_seats_for_other_accounts(make_service):
    service = make_service(api_threads=8)
    alice, bob = service.http("alice"), service.http("bob")

    def wait(http, job_id):
        return http.get(f"/v1/jobs/{job_id}", headers={"Prefer": "respond-async, wait=60"}).json()

    hers, his = submit(alice, inputs=inputs(1)), submit(bob, inputs=inputs(1))
    with ThreadPoolExecutor(9) as pool:
        waits = [pool.submit(wait, alice, hers) for _ in range(8)]
        wait_until(lambda: sum(future.done() for future in waits) == 5, "five to be turned away")
        waits.append(pool.submit(wait, bob, his))
        time.sleep(0.2)
        service.work()
    statuses = [future.result()["status"] for future in waits]
    assert (statuses.count("queued"), statuses[-1]) == (5, "succeeded")
    assert len(waits[-1].result()["results"]["data"]) == 1


@given(st.lists(st.tuples(st.floats(0, 3), st.integers(0, 2**25), st.booleans()), min_size=1))
def test_chunks_cover_a_job_once_and_pass_a_limit_only_with_one_input(items):
    seconds, sizes, wanted = map(np.array, zip(*items, strict=True))
    arguments = [1.0 if flag else None for flag in wanted]
    features = np.full(len(items), planning.MOST_FEATURES // 5)
    spans, waiting = [], planning.cut(seconds * wanted, sizes, features, arguments)
    while waiting:
        first, *waiting[:1] = planning.carve(waiting[0], [1] * len(waiting[0]), 1.0)
        spans.append(first)
    assert [i for span in spans for i in range(span.start, span.stop)] == list(range(len(items)))
    assert [argument for span in spans for argument in span.arguments] == arguments
    own = [(seconds * wanted)[span.start : span.stop].sum() for span in spans]
    assert [span.seconds for span in spans] == pytest.approx(own, abs=1e-5)
    for span in (span for span in spans if span.stop - span.start > 1):
        assert span.seconds <= 1 + 1e-5
        assert span.stop - span.start <= 5
        assert sizes[span.start : span.stop].sum() <= planning.MOST_VALUES


@pytest.mark.parametrize(
    ("each", "fitting", "taken"), [(1, 37, 32), (1, 5, 5), (10, 6, 4), (16, 3, 3), (0, 9, 9)]
)
def test_a_chunk_ends_where_it_fills_its_blocks(each, fitting, taken):
    span = planning.Span(0, 100, 100.0, None, costs=np.ones(100, "<f4").tobytes())
    first, rest = planning.carve(span, [each] * 100, fitting + 0.5)
    assert (first.stop, rest.start, rest.stop) == (taken, taken, 100)
