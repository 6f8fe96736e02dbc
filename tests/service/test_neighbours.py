"""Which queue a job waits in, how chunks are sized and yield, and what a cancel costs.

The worker's own task runs here, by a clock that moves only at checkpoints.
"""

import io
import threading
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pytest
from sqlalchemy import update

from db import tables
from db.queue import leases, workers
from models import files
from models.runners import run_chunk
from tasks.chunks import run_claim
from tasks.queue import QUICK, RUN_CHUNK, SEARCH
from tasks.turns import Turn
from tasks.workplace import MOST_CHUNKS, LeaseLost, Workplace, workplace
from tests.hosted.heads import head_file, host
from tests.service.stepped import arrays, inputs, job, quota, results, submit, upload
from tests.support.tiny import png_input, random_images
from tests.text.encoders import random_encoder
from workers import scheduler

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
DRAW_SECONDS, BLOCK_SECONDS = 1 / 64, 1 / 8
PRICED = {"encoder": "priced", "sigma": 1}


class Worker:
    """Its encoder "priced" seems to draw in blocks of 8, each as long as was estimated."""

    def __init__(self, service, monkeypatch):
        service.copy_encoder("tiny", "priced", costs={"features": 1e-6, "samples": DRAW_SECONDS})
        self.service, self.celery = service, service.parts.celery
        self.celery.conf.update(reaas_device="cpu", reaas_deadline_seconds=600)
        self.now, self.speed, self.at_block, self.blocks, self.ended = 0.0, 1, {}, 0, []
        monkeypatch.setattr("tasks.answers.run_chunk", self._run_chunk)
        monkeypatch.setattr("tasks.answers.time", self)
        monkeypatch.setattr("tasks.turns.time", self)
        monkeypatch.setattr("tasks.chunks.TASK_SECONDS", 0)
        monkeypatch.setattr("tasks.chunks.RETRY_PAUSE", 0)
        monkeypatch.setattr(leases, "LEFT_TO_IDLE", timedelta(0))

    def perf_counter(self):
        return self.now

    process_time = perf_counter

    def run_task(self, queue=SEARCH):
        self.celery.tasks[RUN_CHUNK].apply((queue,), throw=True)

    def warm_up(self):
        for _ in range(2):
            draws(self.service.http("warm"), 8)
            self.run_task()
        self.blocks, self.ended = 0, []

    def _run_chunk(self, kind, encoder, request):
        def checkpoint():
            self.now += BLOCK_SECONDS / self.speed
            self.blocks += 1
            self.at_block.pop(self.blocks, lambda: None)()
            request.checkpoint()

        if kind == "samples":
            for _ in range(sum(request.arguments) // 8):
                checkpoint()
            result = run_chunk(kind, encoder, request)
        else:
            result = run_chunk(kind, encoder, replace(request, checkpoint=checkpoint))
        self.ended.append(sum(request.arguments))
        return result


@pytest.fixture
def worker(service, monkeypatch):
    yield (worker := Worker(service, monkeypatch))
    workplace(worker.celery).database.close()


def draws(http, count, images=1):
    stored = upload(http, random_images(images))
    return submit(http, "samples", upload=stored, count=count, **PRICED)


def change_chunks(service, **columns):
    service.change(lambda connection: connection.execute(update(tables.chunks).values(columns)))


@embedded_only
def test_only_a_job_that_is_small_in_every_way_is_quick(service, alice, tmp_path):
    files.save_encoder(random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    service.copy_encoder("tiny", "photo", costs={"features": 0.2, "samples": 0.015})
    narrow = host(alice, "narrow", head_file(service))
    wide = host(alice, "wide", head_file(service, hidden=(512, 512)))
    huge, one = [png_input(np.zeros((4000, 4000), np.uint8))], inputs(1)
    for queue, route, body in [
        (QUICK, "features", {"inputs": one}),
        (QUICK, "features", {"inputs": one, "encoder": "photo"}),
        (QUICK, "features", {"inputs": [{"text": "a good film"}]}),
        (QUICK, "predictions", {"inputs": one, "classifier": narrow}),
        (SEARCH, "predictions", {"inputs": one, "classifier": wide}),
        (SEARCH, "features", {"upload": upload(alice, random_images(20_000))}),
        (SEARCH, "features", {"inputs": inputs(2), "encoder": "photo"}),
        (SEARCH, "features", {"inputs": [{"text": "a" + "," * 999_000}]}),
        (SEARCH, "samples", {"inputs": huge, "sigma": 1, "count": 1}),
        (SEARCH, "samples", {"inputs": one, "sigma": 1, "count": 1, "encoder": "photo"}),
    ]:
        job_id = submit(alice, route, **body)
        waiting = service.rows("SELECT DISTINCT queue FROM chunks WHERE job_id = :id", id=job_id)
        assert waiting == [(queue,)], (route, str(body)[:100])


@embedded_only
def test_a_body_that_is_still_arriving_holds_up_no_other(service, alice):
    bob, answered = service.http("bob"), []

    class Slow(io.BytesIO):
        def readinto(self, buffer):
            other = threading.Thread(target=lambda: answered.append(submit(bob, inputs=inputs(1))))
            other.start()
            other.join(30)
            assert answered
            return super().readinto(buffer)

    client = service.app.test_client()
    response = client.post("/v1/features", input_stream=Slow(b"{}"), headers=dict(alice.headers))
    assert response.status_code == 422 and answered


def test_a_long_input_lets_small_jobs_pass_and_loses_no_work(service, alice, worker):
    worker.warm_up()
    long, bob, small = draws(alice, 1000), service.http("bob"), []
    worker.at_block = {3: lambda: small.extend([draws(bob, 40), draws(alice, 16)])}
    worker.run_task()
    assert worker.ended == [16, 40, 1000] and worker.blocks == 2 + 5 + 125
    assert len(np.unique(arrays(alice, long)["samples"], axis=0)) == 1000
    billed = [job(*owned)["compute_seconds"] for owned in [(alice, long), (bob, small[0])]]
    assert billed == [125 * BLOCK_SECONDS, 5 * BLOCK_SECONDS]
    assert (quota(alice)["used"], quota(bob)["used"], service.count("chunks")) == (1016, 40, 0)


@embedded_only
def test_a_hosted_prediction_that_pauses_gives_the_same_answer(service, alice, worker, monkeypatch):
    monkeypatch.setattr("kinds.planning.QUICK_SECONDS", 0)
    head = head_file(service, certifier="noise", settings={"sigma": 0.25})
    body = {"classifier": host(alice, "pets", head), "inputs": inputs(1)}
    ids = [submit(alice, "predictions", **body, max_draws=most) for most in (800, 16)]
    worker.run_task()
    assert worker.ended == [16, 800]
    alone = submit(alice, "predictions", **body, max_draws=800)
    service.work()
    paused, whole = (results(alice, job_id)[0] | {"certificate": 0} for job_id in (ids[0], alone))
    assert paused == whole and whole["draws"] == 800


@embedded_only
def test_bulk_work_joins_only_a_long_chunk_and_an_equal_job_of_its_own_waits(
    service, alice, worker
):
    worker.warm_up()
    ids = [draws(alice, 96), draws(alice, 1000), draws(alice, 999)]
    draws(bob := service.http("bob"), 32, images=4)
    worker.run_task()
    assert worker.ended == [96]
    service.change(leases.give_back, service.claim().chunk, leases.BLAMELESS)
    worker.run_task()
    assert worker.ended[-1] == 1000 and quota(bob)["used"] == 128
    assert job(alice, ids[2])["status"] == "queued"


@embedded_only
def test_a_process_holds_only_so_many_chunks(service, alice, worker):
    held = []
    for number in range(MOST_CHUNKS + 1):
        draws(service.http(f"account{number}"), 64)
    worker.at_block = dict.fromkeys(
        range(60), lambda: held.append(len(service.change(leases.leased_chunks)))
    )
    worker.run_task()
    assert max(held) == MOST_CHUNKS


@embedded_only
def test_a_guests_failure_is_its_own_and_a_chunk_that_has_crashed_runs_alone(
    service, alice, worker
):
    worker.warm_up()
    long, bob = draws(alice, 80), service.http("bob")
    worker.at_block = {1: lambda: draws(bob, 80), 2: lambda: 1 / 0}
    worker.at_block[3] = lambda: change_chunks(service, queue="elsewhere")
    worker.run_task()
    assert job(alice, long)["status"] == "succeeded"
    assert service.rows("SELECT lease, strikes FROM chunks") == [(None, leases.CRASHED)]
    change_chunks(service, queue=SEARCH)
    worker.at_block = {worker.blocks + 1: lambda: draws(alice, 8)}
    worker.run_task()
    assert worker.ended == [80, 80]


@embedded_only
def test_a_chunk_does_not_pause_under_a_cached_propertys_lock(service, alice, worker, monkeypatch):
    class Lazy:
        def __init__(self, *arguments):
            self.arguments = arguments

        @cached_property
        def result(self):
            return worker._run_chunk(*self.arguments)

    worker.warm_up()
    monkeypatch.setattr("tasks.answers.run_chunk", lambda *arguments: Lazy(*arguments).result)
    draws(alice, 80), draws(alice, 8)
    worker.run_task()
    assert worker.ended == [80]


@embedded_only
def test_others_run_while_an_encoder_loads(service, alice, worker, monkeypatch, tmp_path):
    worker.warm_up()
    files.save_encoder(random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    bob, load, has_run = service.http("bob"), files.load_encoder, threading.Event()

    def load_slowly(*arguments):
        draws(bob, 8)
        assert has_run.wait(60)
        return load(*arguments)

    monkeypatch.setattr(files, "load_encoder", load_slowly)
    worker.at_block = {1: has_run.set}
    text = submit(alice, inputs=[{"text": "a" + "," * 99_000}])
    worker.run_task()
    assert sorted(worker.ended) == [0, 8] and job(alice, text)["status"] == "succeeded"


@embedded_only
def test_each_worker_takes_a_second_of_its_own_from_one_queue(service, alice, worker):
    job_id = draws(alice, 8, images=1100)
    speeds = {"gpu": 40, "cpu": 1, "slow": 1 / 4}
    places = {name: Workplace(service.stack.settings, service.database, ()) for name in speeds}
    taken = {name: [] for name in speeds}
    for name in [*speeds] * 4:
        service.workplace, worker.speed = places[name], speeds[name]
        claim, started = service.claim(), worker.now
        run_claim(places[name], Turn(claim), "cpu")
        taken[name].append((len(claim.chunk), worker.now - started))
    assert [own[0][0] for own in taken.values()] == [7, 7, 7]
    assert all(0.5 < own[-1][1] < 1.3 for own in taken.values()), taken
    gpu, cpu, slow = (own[-1][0] for own in taken.values())
    assert gpu > 25 * cpu > 50 * slow
    service.workplace, worker.speed = places["gpu"], speeds["gpu"]
    service.work()
    assert arrays(alice, job_id)["index"].tolist() == list(range(1100))
    assert (quota(alice)["used"], quota(alice, "seconds")["reserved"]) == (8800, 0)


@embedded_only
def test_features_are_the_same_however_they_are_cut(service, alice):
    stored, found = upload(alice, random_images(9)), []
    for seconds in (1e-9, 1):
        service.workplace.speeds.chunk_seconds = lambda job, seconds=seconds: seconds
        job_id = submit(alice, upload=stored)
        service.work()
        found.append(arrays(alice, job_id)["features"])
    assert service.count("results") == 9 + 1
    np.testing.assert_allclose(*found, 1e-6, 1e-7)


def test_a_chunk_of_an_older_version_is_carved_by_its_queries(service, alice, worker):
    job_id = submit(alice, "samples", inputs=inputs(4), counts=[30, 30, None, 200], **PRICED)
    change_chunks(service, costs=None)
    claims = list(iter(service.claim, None))
    assert [claim.chunk.arguments for claim in claims] == [[30, 30, None], [200]]
    for claim in claims:
        service.run(claim)
    assert job(alice, job_id)["queries"] == 260


def test_a_cpu_leaves_dear_inputs_to_a_live_gpu_for_a_while(service, alice, worker, monkeypatch):
    gpu = {"name": "a", "queue": SEARCH, "device": "cuda:1", "processes": 1, "missing_methods": []}
    service.change(workers.record_heartbeat, gpu)
    for count in (200, 8, 208):
        draws(alice, count)
    for _ in range(2):
        worker.run_task()
    assert worker.ended == [8]
    with monkeypatch.context() as later:
        later.setattr(leases, "LEFT_TO_GPUS", timedelta(0))
        worker.run_task()
    service.change(workers.remove_worker, "a")
    worker.run_task()
    assert worker.ended == [8, 200, 208]


def ending(service, alice, job_id):
    """Ways in which running work is thrown away, each followed by the owner's cancel."""
    admin = service.http("root", admin=True)

    def expire():
        service.backdate(tables.chunks.c.lease_expires_at)
        scheduler.free_expired_leases(service.database, leases.LOST)

    def delete():
        alice.delete(f"/v1/jobs/{job_id}")
        service.sweep()

    return {
        "cancel": lambda: None,
        "delete": delete,
        "admin": lambda: admin.post(f"/v1/admin/jobs/{job_id}/cancel").raise_for_status(),
        "lease": expire,
    }


@pytest.mark.parametrize("is_noticed", [True, False])
def test_only_the_seconds_that_its_owner_throws_away_are_billed(service, alice, worker, is_noticed):
    worker.warm_up()
    service.workplace = workplace(worker.celery)
    for cause in ("cancel", "delete", "admin", "lease"):
        job_id, before = draws(alice, 80), quota(alice, "seconds")["used"]

        def stop(cause=cause, job_id=job_id):
            ending(service, alice, job_id)[cause]()
            alice.post(f"/v1/jobs/{job_id}/cancel")
            if is_noticed:
                raise LeaseLost

        worker.at_block, claim = {worker.blocks + 4: stop}, service.claim()
        for _ in range(2):
            service.run(claim)
        wasted = (4 if is_noticed else 10) * BLOCK_SECONDS if cause in ("cancel", "delete") else 0
        assert quota(alice, "seconds")["used"] - before == wasted, cause
        assert cause == "delete" or job(alice, job_id)["compute_seconds"] == wasted
    service.sweep()
    assert (quota(alice)["used"], service.count("chunks")) == (0, 0)


def test_a_cancelled_chunk_whose_worker_dies_is_free_and_gone(service, alice):
    job_id = submit(alice, inputs=inputs(1))
    chunk = service.claim().chunk
    alice.delete(f"/v1/jobs/{job_id}")
    service.change(leases.give_back, chunk, leases.CRASHED)
    service.sweep()
    assert [service.count(table) for table in ("chunks", "jobs", "usage")] == [0, 0, 0]


@embedded_only
def test_cancelled_embeddings_pay_the_seconds_of_what_had_finished(make_service):
    service = make_service(chunk_seconds=1e-9, max_wait_seconds=0.01)
    alice, uris = service.http("alice"), [f"data:;base64,{item['image']}" for item in inputs(2)]
    assert alice.post("/v1/embeddings", json={"model": "tiny", "input": uris}).status_code == 504
    service.run(claim := service.claim())
    cancelled = [alice.post(f"/v1/jobs/{claim.job.id}/cancel").json() for _ in range(2)][-1]
    assert round(quota(alice, "seconds")["used"], 6) == cancelled["compute_seconds"] > 0
    assert (quota(alice)["used"], results(alice, claim.job.id)) == (0, [])
