"""Uploads and downloads that stall, are cut, or would take too much memory or disk."""

import errno
import io
import json
import socket
import tracemalloc
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from werkzeug.test import EnvironBuilder

from api.capacity import Shares
from db.errors import Refusal
from db.queue import lifecycle
from db.storage.results import ResultPart
from reaas.data import ReaderLimits, parse_input
from service.servers import drop_stalled
from tests.service.stepped import inputs, refusal, submit, upload
from tests.support.tiny import npz_bytes, random_images


@pytest.fixture(scope="module")
def servers():
    return ()  # nothing here depends on the database


@contextmanager
def memory_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def test_each_account_may_hold_half_of_what_the_others_have_left():
    shares = Shares(16)
    for _ in range(2):
        with ExitStack() as exits:
            tries = ([shares.holding(account) for _ in range(20)] for account in range(3))
            assert [sum(map(exits.enter_context, each)) for each in tries] == [8, 4, 2]


def test_unfinished_downloads_use_up_only_their_own_accounts_threads(make_service):
    service = make_service(api_threads=3)
    alice, bob = service.http("alice"), service.http("bob")
    path = f"/v1/jobs/{submit(alice, inputs=inputs(1))}/results?format=csv"
    with ExitStack() as exits:
        for _ in range(3):
            assert exits.enter_context(alice.stream("GET", path)).status_code == 200
        refused = alice.get(path)
        assert "in progress" in refusal(refused, 429, "rate_limited")
        assert refused.headers["Retry-After"] == "1"
        assert bob.get("/v1/jobs").status_code == bob.get("/healthz").status_code == 200
    assert alice.get(path).status_code == 200


@pytest.mark.timeout(60)
def test_a_client_that_stops_sending_or_reading_is_dropped():
    with (
        drop_stalled(socket.create_server(("127.0.0.1", 0)), 0.1) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        with pytest.raises(BlockingIOError):
            connection.recv(1)
        with pytest.raises((TimeoutError, BrokenPipeError)):
            connection.sendall(bytes(64 << 20))


def test_one_account_cannot_fill_the_temporary_folder(make_service):
    service = make_service(max_upload_bytes=10_000)
    alice, content = service.http("alice"), npz_bytes(random_images(1))
    with service.parts.spooled_bytes.holding(1, 20_000):
        refusal(alice.post("/v1/uploads", content=content), 429, "rate_limited")
        upload(service.http("bob"), random_images(1))
    upload(alice, random_images(1))


def test_a_full_temporary_folder_asks_for_another_try(service, alice, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("api.uploads.Path.open", lambda *_: FullFile())
        response = alice.post("/v1/uploads", content=npz_bytes(random_images(1)))
    assert "no room" in refusal(response, 503, "unavailable")
    assert service.count("uploads") == 0
    upload(alice, random_images(1))


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_http_1_0_download_has_a_length_that_shows_a_cut(make_service, monkeypatch, form):
    monkeypatch.setattr("db.storage.results.PARTS_A_READ", 1)
    service = make_service(chunk_seconds=1e-9)
    alice = service.http("alice")
    job_id = submit(alice, inputs=inputs(3))
    service.work()
    path, headers = f"/v1/jobs/{job_id}/results?format={form}", {}
    whole = alice.get(path).content
    environ = EnvironBuilder(path, headers=dict(alice.headers)).get_environ()
    body = service.app(
        environ | {"SERVER_PROTOCOL": "HTTP/1.0"}, lambda _, sent: headers.update(sent)
    )
    assert len(next(body)) < int(headers["Content-Length"]) == len(whole)
    alice.delete(f"/v1/jobs/{job_id}")
    service.sweep()
    with pytest.raises(Refusal):
        list(body)


def test_an_npz_holds_neither_a_long_column_nor_its_padding_in_memory(service, alice, monkeypatch):
    monkeypatch.setattr("api.results.GATHERED_CHARACTERS", 1000)
    job_id = submit(alice, "verifications", inputs=inputs(60), epsilon=0.1, verifier="lipschitz")
    long = [{"pixels": [0.5] * 20_000}]
    while claim := service.claim():
        entries = [
            {"id": str(index), "negative_ids": [], "counterexamples": long if index == 7 else None}
            for index in range(claim.chunk.start, claim.chunk.stop)
        ]
        service.change(
            lifecycle.finish_chunk, claim.chunk, ResultPart(claim.chunk.start, entries), 0.0
        )
    path = f"/v1/jobs/{job_id}/results?format=npz"
    with memory_under(10), alice.stream("GET", path) as response:
        assert sum(map(len, response.iter_raw())) > 20 << 20
    column = np.load(io.BytesIO(alice.get(path).content))["counterexamples"]
    assert (json.loads(column[7]), column[8], len(column)) == (long, "", 60)


@pytest.mark.parametrize("odd", ["x" * 20_000, "0.5", None, {}, [0], 10**400], ids=range(6))
def test_one_odd_value_among_pixels_is_an_error_that_takes_little_memory(odd):
    with memory_under(2):
        error = parse_input({"pixels": [[0] * 9_000 + [odd]]}, ReaderLimits())
    assert "must be numbers" in str(error)
