"""Deleting from the bucket: all that nothing needs, and nothing else."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from unittest import mock

import pytest
from botocore.awsrequest import AWSResponse

from db import tables
from db.errors import BlobOutage
from db.operations import backup
from db.storage import bucket
from db.storage.bucket_sweeper import SharedFolder, Sweeper
from service.commands.serve import _migrate
from tests.service.stepped import SteppedService, inputs, results, submit
from tests.support.s3 import BUCKET
from tests.support.stack import Stack

AT_ONCE, HOUR = 1e-9, 3600
embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)


class Crash(Exception):
    pass


def sweep(service, grace=AT_ONCE, steps=5):
    """Without a grace there is always more to do, so the steps are counted."""
    sweeper = Sweeper(service.database, service.database.blob_store, grace)
    for _ in range(steps):
        sweeper.step()


def kinds_stored(s3, service):
    [(folder,)] = service.rows("SELECT name FROM bucket_folder")
    names = s3.names(f"{service.stack.settings.blob_url}/{folder}/blobs")
    return sorted(name.rpartition("/")[2].partition("-")[0] for name in names)


def put(service, key, then=lambda: None):
    with suppress(Crash), service.database.writing() as connection:
        service.database.blob_store.put(connection, key, b"content")
        then()


def crash():
    raise Crash


def test_orphans_and_expired_blobs_go_after_the_grace_and_neighbours_stay(
    make_service, s3, monkeypatch
):
    monkeypatch.setattr(bucket, "NAMES_A_PAGE", 2)
    url = s3.new_url()
    service, neighbour = make_service(blob_url=url), make_service(blob_url=url)
    s3.client.put_object(Bucket=BUCKET, Key=f"{url.rpartition('/')[2]}/blobs/theirs", Body=b"")
    job_id = submit(service.http("alice"), inputs=inputs(1))
    service.work()
    service.sweep()
    for part in (service, service, service, neighbour):
        put(part, "orphan/0", then=crash)

    sweep(service, HOUR)
    assert kinds_stored(s3, service) == ["encoders", "features", "inputs", *["orphan"] * 3]
    sweep(service)
    assert kinds_stored(s3, service) == ["encoders", "features"]
    assert "features" in results(service.http("alice"), job_id)[0]
    assert kinds_stored(s3, neighbour) == ["encoders", "orphan"]
    assert any(name.endswith("theirs") for name in s3.names(url))


@pytest.mark.parametrize("commits", [True, False])
def test_a_search_waits_for_the_writer_of_an_object_without_a_row(make_service, s3, commits):
    service = make_service(blob_url=s3.new_url())
    sweeper = Sweeper(service.database, service.database.blob_store, AT_ONCE)
    written, go_on = threading.Event(), threading.Event()

    def stall():
        written.set()
        assert go_on.wait(60)
        if not commits:
            crash()

    with ThreadPoolExecutor(2) as pool:
        writer = pool.submit(put, service, "slow/0", stall)
        assert written.wait(60)
        search = pool.submit(sweeper._release_orphans)
        waited = not wait([search], 0.5).done
        go_on.set()
    assert waited and writer.result() is None and search.result()
    sweeper._delete_released()
    assert ("slow" in kinds_stored(s3, service)) == commits


@embedded_only
def test_a_copy_of_the_database_stops_both_from_deleting_until_one_claims(
    make_service, s3, tmp_path
):
    service = make_service(blob_url=s3.new_url())
    (tmp_path / "copy").mkdir()
    with (
        closing(sqlite3.connect(service.stack.home / "reaas.sqlite")) as original,
        closing(sqlite3.connect(tmp_path / "copy" / "reaas.sqlite")) as target,
    ):
        original.backup(target)
    stack = Stack(tmp_path / "copy", blob_url=service.stack.settings.blob_url)
    with closing(SteppedService(stack)) as copy:
        put(service, "ours/0")
        put(copy, "theirs/0")
        sweep(service, HOUR)
        for each in (copy, service):
            with pytest.raises(SharedFolder, match="blobs claim"):
                sweep(each)
    assert kinds_stored(s3, service) == ["encoders", "ours", "theirs"]
    assert service.stack.command("blobs", "claim").stderr == "Claimed\n"
    sweep(service)
    assert kinds_stored(s3, service) == ["encoders", "ours"]


def test_a_backup_keeps_the_features_of_a_job_that_expires_meanwhile(
    make_service, s3, monkeypatch, tmp_path
):
    service, blob_keys = make_service(blob_url=s3.new_url()), backup._blob_keys
    submit(service.http("alice"), inputs=inputs(1))
    service.work()

    def expire_first(connection):
        service.backdate(tables.jobs.c.expires_at)
        service.sweep()
        sweep(service, HOUR)
        return blob_keys(connection)

    monkeypatch.setattr(backup, "_blob_keys", expire_first)
    backup.back_up(service.database, tmp_path / "backup")
    with closing(sqlite3.connect(tmp_path / "backup")) as saved:
        keys = [key.partition("/")[0] for (key,) in saved.execute("SELECT key FROM blobs")]
    assert service.count("jobs") == 0 and sorted(keys) == ["encoders", "features", "inputs"]


def refuse(service, is_refused):
    """Make the bucket answer 403 to the requests that this picks. Returns all that are sent."""

    def answer(request, **_):
        sent.append(request)
        if is_refused(request):
            body = mock.Mock(stream=lambda: [b"<Error><Code>AccessDenied</Code></Error>"])
            return AWSResponse(request.url, 403, {}, body)
        return None

    sent = []
    service.database.blob_store.bucket._connected().meta.events.register("before-send.s3", answer)
    return sent


@embedded_only
def test_deleting_needs_no_checksum_and_a_refused_object_holds_up_no_other(
    make_service, s3, monkeypatch
):
    def is_refused(request):
        if request.method == "POST":  # a batch
            return "Content-MD5" not in request.headers
        return request.method == "DELETE" and any(name in request.url for name in locked)

    monkeypatch.setattr("db.storage.bucket_sweeper.NAMES_A_PAGE", 2)
    service, locked = make_service(blob_url=s3.new_url()), ["held"]
    sent = refuse(service, is_refused)
    for key in ("held/0", "held/1", "other/0"):
        put(service, key)
        service.change(service.database.blob_store.delete, [key])
    sweep(service, steps=10)
    assert kinds_stored(s3, service) == ["encoders", "held", "held"]
    locked.clear()
    sweep(service, steps=10)
    assert kinds_stored(s3, service) == ["encoders"]
    assert not [name for request in sent for name in request.headers if "checksum" in name.lower()]


@embedded_only
@pytest.mark.parametrize("method", ["PUT", "GET", "DELETE"])
def test_migrating_finds_a_bucket_that_refuses_one_kind_of_request(make_service, s3, method):
    service = make_service(blob_url=s3.new_url())
    _migrate(service.database, service.stack.settings)
    assert kinds_stored(s3, service) == ["encoders"]
    refuse(service, lambda request: request.method == method)
    with pytest.raises(BlobOutage, match="AccessDenied"):
        _migrate(service.database, service.stack.settings)
    assert method == "PUT" or not service.change(service.database.blob_store.is_up)
