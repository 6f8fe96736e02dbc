"""A machine that is full, short of memory, cold or without Redis costs a customer nothing."""

import errno
import itertools
import shutil
import sys
import time
from contextlib import closing

import pytest
import torch
from sqlalchemy import event

from api.rate_limit import RateLimit
from db.queue import leases
from models.encoder import EncoderError
from models.runners import run_chunk
from service.settings import Settings
from tasks.queue import RUN_CHUNK, broker_is_up, create_celery
from tasks.workplace import workplace
from tests.service.stepped import inputs, job, refusal, submit
from tests.support.servers import Redis, free_port

pytestmark = pytest.mark.parametrize("servers", ["embedded"], indirect=True)

FULL = OSError(errno.ENOSPC, "No space left on device")
NO_FILES = OSError(errno.EMFILE, "Too many open files")


@pytest.fixture
def run_task(service, monkeypatch):
    """The worker's own task, for one chunk."""
    monkeypatch.setattr("tasks.chunks.RETRY_PAUSE", 0)
    monkeypatch.setattr("tasks.chunks.TASK_SECONDS", 0)
    celery = service.parts.celery
    celery.conf.update(reaas_device="cpu", reaas_deadline_seconds=600)
    yield lambda: celery.tasks[RUN_CHUNK].apply(("quick",), throw=True)
    workplace(celery).database.close()


def raising(fault):
    def fail(*_, **__):
        raise fault

    return fail


def blamed_on_the_file(fault):
    error = EncoderError("the tokeniser is damaged")
    error.__cause__ = fault
    return error


@pytest.mark.parametrize(
    ("place", "fault"),
    [
        ("tasks.answers.run_chunk", FULL),
        ("tasks.answers.run_chunk", MemoryError()),
        ("tasks.answers.run_chunk", torch.OutOfMemoryError("CUDA out of memory. Tried 2 GiB")),
        ("tasks.answers.run_chunk", RuntimeError("can't start new thread")),
        ("tasks.answers.run_chunk", ImportError("failed to map segment from shared object")),
        ("models.files.load_encoder", blamed_on_the_file(NO_FILES)),
        ("PIL.Image.open", NO_FILES),
    ],
)
def test_a_fault_of_the_machine_is_no_strike(service, alice, run_task, monkeypatch, place, fault):
    job_id = submit(alice, inputs=inputs(1))
    with monkeypatch.context() as broken:
        broken.setattr(place, raising(fault))
        run_task()
    assert service.rows("SELECT lease, strikes FROM chunks") == [(None, 0)]
    run_task()
    assert job(alice, job_id)["counts"]["done"] == 1


def test_an_input_that_memory_cannot_hold_waits_and_holds_up_no_other(
    service, alice, run_task, monkeypatch
):
    def cramped(kind, encoder, request):
        if 1 in request.indices:
            raise MemoryError
        return run_chunk(kind, encoder, request)

    monkeypatch.setattr("tasks.answers.run_chunk", cramped)
    first, later = submit(alice, inputs=inputs(3)), submit(alice, inputs=inputs(1))
    for _ in range(8):
        run_task()
    assert [job(alice, each)["counts"]["done"] for each in (first, later)] == [2, 1]
    assert service.rows("SELECT start, strikes FROM chunks") == [(1, 0)]


@pytest.mark.parametrize(
    ("place", "strikes"),
    [("models.files.load_encoder", 0), ("tasks.answers.run_chunk", leases.CRASHED)],
)
def test_a_crash_counts_only_once_the_encoder_is_loaded(
    service, alice, monkeypatch, place, strikes
):
    submit(alice, inputs=inputs(1))
    monkeypatch.setattr(place, raising(SystemExit()))
    with pytest.raises(SystemExit):
        service.run(service.claim())
    [held] = service.change(leases.leased_chunks)
    service.change(leases.give_back, held, leases.CRASHED)
    assert service.rows("SELECT strikes, loading FROM chunks") == [(strikes, False)]


def test_a_cold_start_is_not_billed(service, alice, monkeypatch):
    def billed():
        job_id = submit(alice, inputs=inputs(1))
        service.work()
        return job(alice, job_id)["compute_seconds"]

    def importing(*arguments):
        monkeypatch.setitem(sys.modules, "imported_on_first_use", sys)
        return run_chunk(*arguments)

    monkeypatch.setattr(time, "process_time", itertools.count(step=5).__next__)
    assert 0 < billed() < 0.5
    billed()  # reading the first answer may have imported something
    assert billed() == 5
    monkeypatch.setattr("tasks.answers.run_chunk", importing)
    assert 0 < billed() < 1


def test_a_full_disk_is_not_ready(service, alice, monkeypatch):
    def leave_no_room(connection):
        connection.exec_driver_sql("PRAGMA max_page_count=1")  # as many as it has

    monkeypatch.setattr("api.health.SECONDS_BETWEEN_WRITES", 1e-9)
    service.parts.database.close()
    with service.parts.database.writing() as connection:
        event.listen(connection.engine, "begin", leave_no_room)
    refusal(alice.get("/readyz"), 503, "unavailable")
    event.remove(connection.engine, "begin", leave_no_room)
    service.parts.database.close()
    blobs = service.count("blobs")
    assert alice.get("/readyz").json()["status"] == "ok" and service.count("blobs") == blobs


def test_the_rate_is_limited_while_redis_is_down(servers):
    url = f"redis://127.0.0.1:{free_port()}"
    limit = RateLimit(Settings(broker_url=url, requests_per_minute=2))
    is_refused = [limit.seconds_to_wait(account) > 0 for account in (1, 1, 1, 2)]
    assert is_refused == [False, False, True, False]


class RedisOnASocket(Redis):
    def command(self):
        return [*super().command(), "--unixsocket", str(self.folder / "socket")]


def test_processes_share_the_rate_through_a_unix_socket(servers, require):
    require(shutil.which("redis-server"), "redis-server is not installed")
    with RedisOnASocket() as redis:
        url = f"redis+socket://{redis.folder}/socket?virtual_host=3"
        settings = Settings(broker_url=url, requests_per_minute=1)
        with closing(create_celery(settings)) as celery:
            assert broker_is_up(celery)
        assert [RateLimit(settings).seconds_to_wait(1) > 0 for _ in range(2)] == [False, True]
