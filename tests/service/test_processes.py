"""The service's parts as real processes."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path

import numpy as np
import pytest

from db.queue import leases
from models.files import load_encoder
from tests.service.stepped import arrays, inputs, job, results, submit
from tests.support.servers import wait_until
from tests.support.stack import Stack
from tests.support.tiny import npz_bytes, random_images

WAIT = {"Prefer": "wait=60"}


@pytest.fixture(scope="module")
def stack(servers, tiny, tmp_path_factory):
    if servers:
        servers[1].flush()
    # No scheduler, and leases that outlast the tests: the workers must manage alone.
    stack = Stack(tmp_path_factory.mktemp("home"), *servers, shutdown_seconds=1, lease_seconds=900)
    paths = str(Path(__file__).with_name("sabotage")), stack.environment.get("PYTHONPATH")
    stack.environment["PYTHONPATH"] = ":".join(filter(None, paths))
    stack.add_encoder("tiny", tiny)
    stack.start("api", "quick")
    yield stack
    stack.close()


@pytest.fixture
def http(stack):
    with stack.http("alice") as client:
        yield client


def named(name):
    return {**inputs(1)[0], "id": name}


def chunk_of(stack, job_id):
    return stack.rows("SELECT lease, strikes FROM chunks WHERE job_id = :id", id=job_id)[0]


def test_an_input_that_kills_its_worker_fails_alone(stack, http):
    job_id = submit(http, inputs=[named("crash"), named("sound")])
    wait_until(lambda: job(http, job_id)["finished_at"], "the job", 200, 0.2)
    crashed, sound = results(http, job_id)
    assert (crashed["error"], "features" in sound) == (leases.FATAL_INPUT, True)
    assert job(http, job_id)["queries"] == 1


def test_a_streamed_upload_of_many_chunks_is_answered_by_a_child_alone(stack, http, tiny):
    stack.start("search")
    images = random_images(9000)
    upload = http.post("/v1/uploads", content=iter([npz_bytes(images)])).json()
    response = http.post("/v1/features", json={"upload": upload["id"]}, headers=WAIT)
    assert (response.status_code, response.json()["results"]["next"]) == (200, "1000")
    served = arrays(http, response.json()["id"])["features"]
    np.testing.assert_allclose(served, load_encoder(tiny).features(images), 1e-6, 1e-7)

    def has_torch(process):
        return any("libtorch" in area.path for area in process.memory_maps())

    assert not any(map(has_torch, [*stack.family("api"), stack.family("search")[0]]))
    assert all(map(has_torch, stack.pool_children("search")))
    stack.stop("search")


def test_logs_are_json_with_ids_and_without_keys_or_pixels(stack, http):
    body = {"inputs": inputs(1)}
    response = http.post("/v1/features", json=body, headers={**WAIT, "X-Request-Id": "trace-1"})
    http.get(f"/v1/jobs/{stack.key('alice')}")
    job_id = response.json()["id"]
    wait_until(lambda: stack.log.read_text().count(job_id) >= 2, "the worker's line")
    text = stack.log.read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    about = {line["event"]: line for line in lines if line.get("job_id") == job_id}
    assert about["request"]["request_id"] == response.headers["X-Request-Id"] == "trace-1"
    assert about["chunk finished"]["counted"]
    assert stack.key("alice") not in text
    assert body["inputs"][0]["image"][:80] not in text


def test_an_upload_past_the_limit_is_refused_before_it_is_sent(stack):
    head = f"POST /v1/uploads HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {stack.key('alice')}\r\n"
    with socket.create_connection(("127.0.0.1", stack.port), timeout=30) as connection:
        connection.sendall(f"{head}Content-Length: {3 << 30}\r\n\r\n".encode())
        response = HTTPResponse(connection)
        response.begin()
        assert (response.status, json.load(response)["code"]) == (413, "too_large")


def test_one_accounts_stalled_uploads_leave_the_api_to_the_others(stack):
    head = f"POST /v1/uploads HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {stack.key('eve')}\r\n"
    with ExitStack() as exits, stack.http("bob") as bob:
        for _ in range(200):
            connection = exits.enter_context(socket.create_connection(("127.0.0.1", stack.port)))
            connection.sendall(f"{head}Content-Length: 1000\r\n\r\nPK".encode())
        assert bob.get("/healthz").status_code == 200
        assert bob.post("/v1/features", json={"inputs": inputs(1)}, headers=WAIT).status_code == 200


def test_too_long_a_url_gets_a_problem_document_from_either_server(stack):
    length = 10_000 if stack.postgres else 262_144  # waitress reads to its limit, and no further
    with socket.create_connection(("127.0.0.1", stack.port), timeout=30) as connection:
        connection.sendall(b"GET /".ljust(length, b"a"))
        response = HTTPResponse(connection)
        response.begin()
        assert response.getheader("Content-Type") == "application/problem+json"
        assert json.load(response)["status"] == response.status == (414 if stack.postgres else 431)


def test_a_hung_chunk_is_given_back_blameless_on_sigterm_and_blamed_at_its_deadline(stack, http):
    job_id = submit(http, inputs=[named("hang")])
    wait_until(lambda: chunk_of(stack, job_id).lease, "a lease")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(http.get, f"/v1/jobs/{job_id}", headers=WAIT)
        assert stack.stop("quick") == [0]
        assert not waiting.done()
        assert stack.stop("api") == [0]
        assert waiting.result().json()["status"] == "running"
    assert chunk_of(stack, job_id) == (None, 0)
    assert stack.rows("SELECT name FROM workers") == []

    stack.environment |= {"DEADLINE_MARGIN_SECONDS": "1", "REAAS_MAX_INPUT_SECONDS": "0.1"}
    stack.start("quick")
    wait_until(lambda: chunk_of(stack, job_id).strikes >= leases.CRASHED, "the hard deadline")
