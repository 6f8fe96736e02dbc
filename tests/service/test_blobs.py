"""Blobs in a real S3 server: where they go, and what an outage does."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from db import tables
from db.errors import BlobOutage
from db.operations import backup
from db.queue import lifecycle
from db.storage import bucket
from db.storage.bucket import move_blobs
from service.settings import Settings
from tasks.queue import RUN_CHUNK
from tests.service.stepped import (
    SteppedService,
    arrays,
    inputs,
    job,
    quota,
    refusal,
    submit,
    upload,
)
from tests.support.servers import wait_until
from tests.support.stack import Stack, run_command
from tests.support.tiny import random_images

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)


@pytest.fixture
def sibling(request):
    """Another process of the same service, with another REAAS_BLOB_URL."""

    def make(service, blob_url):
        urls = {"database_url": service.stack.settings.database_url, "blob_url": blob_url}
        other = SteppedService(Stack(service.stack.home, **urls))
        request.addfinalizer(other.close)
        return other

    return make


def features(http, job_id):
    return arrays(http, job_id)["features"].tolist()


def test_old_rows_stay_readable_and_move_and_a_backup_holds_both_places(
    service, alice, s3, sibling, tmp_path
):
    old = submit(alice, inputs=inputs(2))
    service.work()
    service.sweep()
    expected, url = features(alice, old), s3.new_url()
    switched = sibling(service, url)
    http = switched.http("alice")
    new = submit(http, inputs=inputs(2))
    switched.work()
    assert features(http, old) == features(http, new) == expected
    assert (service.count("blobs"), service.count("objects")) == (2, 2)

    backup.back_up(switched.database, tmp_path / "backup")
    assert len(list(move_blobs(switched.database, switched.database.blob_store))) == 2
    assert (service.count("blobs"), service.count("objects")) == (0, 4)
    assert features(http, old) == expected

    for name, blob_url, in_sql in (("table", "", 4), ("bucket", url, 0)):
        with closing(SteppedService(Stack(tmp_path / name, blob_url=blob_url))) as restored:
            backup.restore(restored.database, tmp_path / "backup")
            again = restored.http("alice")
            later = submit(again, inputs=inputs(2))
            assert restored.count("blobs") == in_sql + bool(in_sql)
            restored.work()
            assert [features(again, it) for it in (old, new, later)] == [expected] * 3
    assert len({name.split("/")[1] for name in s3.names(url)}) == 2  # a folder each


@embedded_only
def test_a_part_without_the_bucket_or_with_another_meets_an_outage(make_service, s3, sibling):
    service = make_service(blob_url=s3.new_url())
    job_id = submit(service.http("alice"), inputs=inputs(1))
    claim, elsewhere = service.claim(), s3.new_url()
    for url, words in (("", "REAAS_BLOB_URL is not set"), (elsewhere, "README is missing")):
        with pytest.raises(BlobOutage, match=words):
            sibling(service, url).run(claim)
    http = sibling(service, elsewhere).http("alice")
    refusal(http.post("/v1/features", json={"inputs": inputs(1)}), 503, "unavailable")
    assert s3.names(elsewhere) == set()
    service.run(claim)
    assert job(http, job_id)["status"] == "succeeded"


def test_an_outage_refuses_new_bytes_and_fails_no_job(make_service, s3, monkeypatch):
    service = make_service(blob_url=s3.new_url(), metrics_token="sesame")
    alice, finish = service.http("alice"), lifecycle.finish_chunk
    stored, done = upload(alice, random_images(2)), submit(alice, inputs=inputs(2))
    service.work()

    def is_up():
        metrics = alice.get("/metrics", headers={"Authorization": "Bearer sesame"}).text
        return {"0.0": False, "1.0": True}[metrics.partition("\nreaas_blob_store_up ")[2][:3]]

    with s3.relay.failing("refuse"):
        refused = alice.post("/v1/features", json={"inputs": inputs(1)})
        assert "blob store" in refusal(refused, 503, "unavailable")
        refusal(alice.get(f"/v1/jobs/{done}/results"), 503, "unavailable")
        accepted = submit(alice, upload=stored)  # this needs only SQL
        claim = service.claim()
        with pytest.raises(BlobOutage):
            service.run(claim)
        assert not is_up()
    wait_until(lambda: service.change(service.database.blob_store.is_up), "the worker's rest")
    wait_until(is_up, "the bucket")

    faults = iter(["forget"])

    def finish_without_an_answer_at_first(*arguments):
        with s3.relay.failing(next(faults, None)):
            return finish(*arguments)

    monkeypatch.setattr(lifecycle, "finish_chunk", finish_without_an_answer_at_first)
    service.run(claim)
    written = [it for it in s3.names(service.stack.settings.blob_url) if accepted in it]
    assert len(written) == 2 and features(alice, accepted) == features(alice, done)
    assert (service.count("jobs"), quota(alice)["used"]) == (2, 4)

    with s3.relay.failing("refuse"):  # retention needs only SQL
        service.backdate(tables.jobs.c.expires_at)
        service.sweep()
    assert service.count("jobs") == 0


@embedded_only
def test_a_worker_gives_its_chunk_back_without_blame_in_an_outage(make_service, s3):
    service = make_service(blob_url=s3.new_url())
    submit(service.http("alice"), inputs=inputs(1))
    celery = service.parts.celery
    celery.conf.update(reaas_device="cpu", reaas_deadline_seconds=600)
    with s3.relay.failing("refuse") as relay:
        celery.tasks[RUN_CHUNK].apply(("quick",), throw=True)
    assert relay.harmed and service.rows("SELECT lease, strikes FROM chunks") == [(None, 0)]


def test_a_bucket_that_hangs_holds_one_caller_at_a_time(s3, monkeypatch):
    monkeypatch.setattr(bucket, "SILENT_SECONDS", 0.3)
    store = bucket.Bucket(s3.new_url())

    def waits_on_the_server(_):
        with pytest.raises(BlobOutage) as failure:
            store.put("name", b"")
        return failure.value.__cause__ is not None

    with s3.relay.failing("hang"), ThreadPoolExecutor(8) as pool:
        started = time.monotonic()
        assert waits_on_the_server(0) and not waits_on_the_server(0)
        time.sleep(time.monotonic() - started)
        assert sum(pool.map(waits_on_the_server, range(8))) == 1


@pytest.mark.parametrize("url", ["bucket/x", "https://example.org/x", "s3://key:secret@bucket/x"])
def test_a_url_that_names_no_bucket_is_refused(url):
    with pytest.raises(ValueError, match="s3://bucket/prefix"):
        Settings(blob_url=url)


@embedded_only
def test_the_commands_move_blobs_and_name_a_wrong_key(service, s3):
    stack = service.stack
    stack.environment["REAAS_BLOB_URL"] = s3.new_url()
    wrong = stack.environment | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    refused = run_command(wrong, "migrate", check=False).stderr
    assert refused.startswith("Error: the blob store is unavailable") and "Signature" in refused
    assert stack.command("blobs", "move").stderr.startswith("Moved: blobs 1, bytes ")
    assert service.count("blobs") == 0
