"""One account's one-image request on Redis and PostgreSQL, beside each heavy use by another.

python -m benchmarks.service_neighbours [ROW ...] [--pull photo-small]

Each queue has one process. A row's ratios are to the same request on the idle service, timed just
before. A row is named by any part of its name, such as `commas`. With `--pull`, that encoder
serves the request, and the neighbour's features, draws and noise.
"""

import argparse
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from http.client import HTTPConnection
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median

import numpy as np
import openai
import torch
from sqlalchemy import text

from benchmarks.service_setup import WAIT, finish, seconds_of, temporary_stack
from benchmarks.support.receiver import Receiver
from benchmarks.support.servers import wait_until
from benchmarks.support.tiny import npz_bytes, png_input, random_images
from db.customers import quotas
from db.tables import chunks, jobs
from models import bundled
from reaas.bounds import Graph, Linear, ReLU
from reaas.certification.head import Head

IDLE_SECONDS, BESIDE_SECONDS, PAUSE_SECONDS, LEAST_REQUESTS = 1, 3, 0.1, 5
STALLED, QUEUED, CALLS, TEXTS_A_CALL = 130, 10_000, 60, 200
IMAGES = random_images(20_000, side=32)
ONE = {"inputs": [png_input(IMAGES[0])]}
STRIP = png_input(np.zeros((1, 60_000, 3), np.uint8))
NOISE = {"certifier": "noise", "sigma": 0.25}
# Rows in which the request is one prediction by noise, and not features.
PREDICTING = ("a_prediction_beside_max_draws_10000", "a_prediction_beside_a_large_job")


class Neighbour:
    """Each public method is a use of the service, which lasts as long as its `with` block."""

    def __init__(self, stack, http, encoder):
        self.stack, self.http, self.encoder = stack, http, encoder
        self.large, self.small = self._upload(20_000), self._upload(12)
        self.dimension = described(http, "encoder")["dimension"]
        self.noise = host_head(stack, http, "noise", encoder, **NOISE)
        finish(http, "verifications", upload=self.small)  # the search worker loads torch
        finish(http, "predictions", classifier=self.noise, **ONE)

    def small_requests(self):
        return repeating(lambda: self.http.post("/v1/features", json=ONE, headers=WAIT), 4)

    def features_of_20000_images(self):
        return self._running("features", upload=self.large, encoder=self.encoder)

    def one_image_with_1000_draws(self):
        return self._running("samples", sigma=0.25, count=1000, encoder=self.encoder, **ONE)

    def max_draws_10000(self):
        return self._running("predictions", classifier=self.noise, max_draws=10_000, **ONE)

    a_prediction_beside_max_draws_10000 = max_draws_10000
    a_prediction_beside_a_large_job = features_of_20000_images

    def a_png_of_8000_by_8000_by_noise(self):
        image = png_input(np.zeros((8000, 8000, 3), np.uint8))
        return self._running("predictions", classifier=self.noise, max_draws=13, inputs=[image])

    def a_and_999000_commas(self):
        votes = host_head(self.stack, self.http, "votes", "words", certifier="edits", tokeniser=3)
        return self._running(
            "predictions", classifier=votes, inputs=[{"text": "a" + "," * 999_000}]
        )

    def the_first_use_of_a_wide_head(self):
        """A worker has room for only one of them."""
        host = partial(host_head, self.stack, self.http, encoder="encoder", certifier="margin")
        names = cycle([host(f"wide{number}", hidden=[1024] * 5) for number in range(3)])
        return repeating(lambda: finish(self.http, "predictions", classifier=next(names), **ONE))

    def empty_lists_of_28_mb(self):
        body = b'{"model": "words", "input": [' + b"[]," * 9_333_333 + b"[]]}"
        return self._sending("embeddings", body, 413)

    def empty_lists_just_within_the_limit(self):
        body = json.dumps({"inputs": [{"pixels": [[]] * 1_200_000}]}).encode()
        return self._sending("features", body, 200)

    def stalled_uploads(self):
        return self._stalled("POST /v1/uploads", "Content-Length: 1000\r\n\r\nPK")

    def stalled_downloads(self):
        return self._stalled(f"GET /v1/jobs/{self._ended}/results?format=npz", "\r\n")

    def long_searches(self):
        return self._running("verifications", upload=self.small, verifier="beta-crown", seconds=600)

    def a_default_verification_of_a_large_upload(self):
        return self._running("verifications", upload=self.large)

    def strips(self):
        return self._running("features", inputs=[STRIP] * 2000)

    def strips_as_inline_negatives(self):
        inputs = [{**ONE["inputs"][0], "negatives": [STRIP] * 100}] * 20
        return self._running("verifications", inputs=inputs)

    def strings_among_pixels(self):
        body = {"inputs": [{"pixels": [[0] * 9_000 + ["x" * 20_000]]}]}
        return repeating(lambda: self.http.post("/v1/features", json=body, headers=WAIT), 4)

    def verifications_that_end_with_counterexamples(self):
        body = {"upload": self.small, "epsilon": 0.5}
        return repeating(lambda: finish(self.http, "verifications", **body))

    @contextmanager
    def listing_jobs_with_classifiers(self):
        weights = np.random.default_rng(0).normal(size=(200, self.dimension)).tolist()
        body = {"upload": self.small, "labels": [0] * 12}
        body["classifier"] = {"weights": weights, "biases": [0] * 200}
        for _ in range(10):
            self.http.post(f"/v1/jobs/{self._submit('verifications', **body)}/cancel")
        with repeating(lambda: self.http.get("/v1/jobs?status=cancelled").raise_for_status(), 4):
            yield

    @contextmanager
    def webhooks_redirected_to_mail(self):
        with Receiver(302) as receiver:
            receiver.location, body = "mailto:a@b.test", ONE | {"webhook_url": receiver.url}
            with repeating(lambda: self.http.post("/v1/features", json=body, headers=WAIT), 4):
                yield

    @contextmanager
    def submitting_to_a_full_queue(self):
        """Copies of one job wait in `search`, which has no worker from here on."""
        wait_until(lambda: not self.stack.rows("SELECT id FROM chunks"), "the earlier work")
        self.stack.stop("search")
        job_id = self._submit("verifications", upload=self.small)
        with self.stack.database.writing() as connection:
            for table, column in ((jobs, "id"), (chunks, "job_id")):
                names = [name for name in table.c.keys() if name not in ("id", column)]  # noqa: SIM118
                copy = f"""INSERT INTO {table} ({column}, {", ".join(names)})
                           SELECT {column} || n, {", ".join(names)}
                           FROM {table}, generate_series(2, {QUEUED}) AS n WHERE {column} = :id"""
                connection.execute(text(copy), {"id": job_id})
            account_id = connection.scalar(text("SELECT min(account_id) FROM chunks"))
            quotas.add_holding(connection, account_id, quotas.Holding(active_jobs=QUEUED - 1))
        assert self.http.post("/v1/features", json=ONE).json()["code"] == "queue_full"
        with repeating(lambda: self.http.post("/v1/features", json=ONE), 4):
            yield

    def _sending(self, route, body, status):
        """Not by httpx, whose copies of a large body would hold up this process's own timings."""
        headers = {"Authorization": self.http.headers["Authorization"], **WAIT}

        def send():
            with closing(HTTPConnection("127.0.0.1", self.stack.port)) as connection:
                connection.request("POST", f"/v1/{route}", body, headers)
                assert connection.getresponse().status == status

        return repeating(send)

    @cached_property
    def _ended(self):
        return finish(self.http, "features", upload=self._upload(1_500_000 // self.dimension))

    def _upload(self, count):
        return self.http.post("/v1/uploads", content=npz_bytes(IMAGES[:count])).json()["id"]

    def _submit(self, route, **body):
        return self.http.post(f"/v1/{route}", json=body).raise_for_status().json()["id"]

    @contextmanager
    def _running(self, route, **body):
        """The same job again and again. The last is cancelled."""
        ids, stopping = [], threading.Event()

        def run():
            ids.append(self._submit(route, **body))
            path, wait = f"/v1/jobs/{ids[-1]}", {"Prefer": "wait=0.5, return=minimal"}
            while not (
                stopping.is_set() or self.http.get(path, headers=wait).json()["finished_at"]
            ):
                pass
            self.http.delete(path)

        with repeating(run, stopping=stopping):
            wait_until(lambda: ids, "its first job")
            yield
        wait_until(lambda: not self.stack.rows("SELECT id FROM chunks"), "its worker to notice")

    @contextmanager
    def _stalled(self, line, rest):
        key = self.http.headers["Authorization"]
        with ExitStack() as exits:
            for _ in range(STALLED):
                client = exits.enter_context(socket.socket())
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                client.connect(("127.0.0.1", self.stack.port))
                client.sendall(
                    f"{line} HTTP/1.1\r\nHost: a\r\nAuthorization: {key}\r\n{rest}".encode()
                )
            wait_until(lambda: self.http.get("/v1/account").status_code == 429, "its share to fill")
            yield
        wait_until(lambda: self.http.get("/v1/account").is_success, "its threads to come free")


@contextmanager
def repeating(action, clients=1, stopping=None):
    stopping = stopping or threading.Event()

    def repeat():
        while not stopping.is_set():
            action()

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(repeat) for _ in range(clients)]
        try:
            yield
        finally:
            stopping.set()
    for client in running:
        client.result()


def described(http, encoder):
    return next(one for one in http.get("/v1/encoders").json()["data"] if one["name"] == encoder)


def host_head(stack, http, name, encoder, certifier, hidden=(), **settings):
    """With random weights."""
    found, layers, path = described(http, encoder), [], stack.home / "head"
    for before, after in pairwise([found["dimension"], *hidden, 2]):
        weight = torch.randn(after, before, dtype=torch.float64) / before**0.5
        layers += [Linear(weight, weight.new_zeros(after)), ReLU()]
    graph = Graph.chain([found["dimension"]], layers[:-1])
    Head("random", certifier, ["no", "yes"], graph, settings).save(path, found["digest"])
    http.put(f"/v1/classifiers/{name}", content=path.read_bytes()).raise_for_status()
    return name


def timings(http, request, seconds):
    """The seconds of each request, and of each /healthz between them."""
    requests, probes, end = [], [], time.monotonic() + seconds
    while len(requests) < LEAST_REQUESTS or time.monotonic() < end:
        requests.append(seconds_of(request))
        probes.append(seconds_of(lambda: http.get("/healthz").raise_for_status()))
        time.sleep(PAUSE_SECONDS)
    return requests, probes


def sixty_calls_by_openais_client(stack):
    sent = []
    hooks, url = {"request": [sent.append]}, f"{stack.url}/v1"
    transport = openai.DefaultHttpxClient(trust_env=False, event_hooks=hooks)
    client = openai.OpenAI(base_url=url, api_key=stack.key("c"), http_client=transport)
    texts = [[f"{call} " + "a good film " * 80] * TEXTS_A_CALL for call in range(CALLS)]
    started = time.perf_counter()
    with client, ThreadPoolExecutor(CALLS) as pool:
        calls = [pool.submit(client.embeddings.create, model="words", input=own) for own in texts]
        failures = sum(call.exception() is not None for call in calls)
    with stack.http("c") as http:
        billed = http.get("/v1/account").json()["quotas"]["queries"]["used"]
    print(
        f"Of {CALLS} calls at once by OpenAI's client, {failures} failed and {len(sent) - CALLS} "
        f"were retried, in {time.perf_counter() - started:.1f} s. {billed:,.0f} queries were "
        f"billed for {(CALLS - failures) * TEXTS_A_CALL:,} texts answered.\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""])
    parser.add_argument("--pull", help="A ready-made image encoder")
    options = parser.parse_args()
    names = [name for name in vars(Neighbour) if not name.startswith("_")]
    names = [sixty_calls_by_openais_client.__name__, *names]
    if not (rows := [name for name in names if any(part in name for part in options.rows)]):
        parser.error(f"the rows are {', '.join(names)}")
    settings = {"api_processes": 1, "worker_processes": 1, "worker_threads": 1}
    with (
        temporary_stack(True, **settings) as stack,
        stack.http("a") as own,
        stack.http("b") as http,
    ):
        stack.add_encoder("words", Path(bundled.__file__).with_name("sst2-pooled.safetensors"))
        if options.pull:
            stack.command("encoders", "pull", options.pull)
        encoder = options.pull or "encoder"
        neighbour = Neighbour(stack, own, encoder)

        def ask(route, **body):
            job = http.post(f"/v1/{route}", json=ONE | body, headers=WAIT).json()
            assert job["status"] == "succeeded", job

        features = partial(ask, "features", encoder=encoder)
        prediction = partial(
            ask, "predictions", classifier=host_head(stack, http, "own", encoder, **NOISE)
        )
        if rows[0] == names[0]:
            sixty_calls_by_openais_client(stack)
            del rows[0]
        print("| Beside | Idle, ms | Median, times idle | Slowest | Slowest /healthz, ms |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for name in rows:
            request = prediction if name in PREDICTING else features
            request()
            idle = median(timings(http, request, IDLE_SECONDS)[0])
            with getattr(neighbour, name)():
                requests, probes = timings(http, request, BESIDE_SECONDS)
            ratios = f"{median(requests) / idle:.1f} | {max(requests) / idle:.1f}"
            label = name.replace("_", " ").capitalize()
            print(
                f"| {label} | {1000 * idle:.0f} | {ratios} | {1000 * max(probes):.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
