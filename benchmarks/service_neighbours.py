"""One account's one-image request on Redis and PostgreSQL, beside each heavy use by another.

python -m benchmarks.service_neighbours

Each median is set against two ordinary loads: the other account's own one-image requests, four at a
time, measured just before it; and its job of 20,000 images.
"""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median

import numpy as np
from sqlalchemy import text

from benchmarks.service_setup import WAIT, finish, seconds_of, temporary_stack
from benchmarks.support.receiver import Receiver
from benchmarks.support.servers import wait_until
from benchmarks.support.tiny import npz_bytes, png_input, random_images
from db.customers import quotas
from db.tables import chunks, jobs

REQUESTS, STALLED, QUEUED = 7, 130, 10_000
IMAGES = random_images(20_000, side=32)
ONE = {"inputs": [png_input(IMAGES[0])]}
STRIP = png_input(np.zeros((1, 60_000, 3), np.uint8))


class Neighbour:
    """Each public method is a use of the service, which lasts as long as its `with` block."""

    def __init__(self, stack, http):
        self.stack, self.http = stack, http
        self.large, self.small = self._upload(20_000), self._upload(12)
        self.dimension = http.get("/v1/encoders").json()["data"][0]["dimension"]
        self.ended = finish(http, "features", upload=self._upload(1_500_000 // self.dimension))
        finish(http, "verifications", upload=self.small)  # the search worker loads torch

    def small_requests(self):
        return repeating(lambda: self.http.post("/v1/features", json=ONE, headers=WAIT), 4)

    def a_large_job(self):
        return self._running("features", upload=self.large)

    def stalled_uploads(self):
        return self._stalled("POST /v1/uploads", "Content-Length: 1000\r\n\r\nPK")

    def stalled_downloads(self):
        return self._stalled(f"GET /v1/jobs/{self.ended}/results?format=npz", "\r\n")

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

    def _upload(self, count):
        return self.http.post("/v1/uploads", content=npz_bytes(IMAGES[:count])).json()["id"]

    def _submit(self, route, **body):
        return self.http.post(f"/v1/{route}", json=body).raise_for_status().json()["id"]

    @contextmanager
    def _running(self, route, **body):
        path = f"/v1/jobs/{self._submit(route, **body)}"
        wait_until(lambda: self.http.get(path).json()["status"] == "running", "its first chunk")
        yield
        assert self.http.post(f"{path}/cancel").json()["status"] == "cancelled", "it ended early"
        time.sleep(2.5)  # until its worker notices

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
def repeating(action, clients=1):
    stopping = threading.Event()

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


def main():
    settings = {"api_processes": 1, "worker_processes": 1, "worker_threads": 1}
    with (
        temporary_stack(True, **settings) as stack,
        stack.http("a") as own,
        stack.http("b") as http,
    ):
        neighbour = Neighbour(stack, own)

        def one_image():
            assert http.post("/v1/features", json=ONE, headers=WAIT).json()["queries"] == 1

        def beside(use):
            """The median seconds of a request, and the longest of /healthz."""
            requests, probes = [], []
            with use():
                for _ in range(REQUESTS):
                    requests.append(seconds_of(one_image))
                    probes.append(seconds_of(lambda: http.get("/healthz").raise_for_status()))
            return median(requests), max(probes)

        uses = [name for name in vars(Neighbour) if not name.startswith("_")]
        print("| Beside | ms | Against small requests | Against a large job | /healthz, ms |")
        print("| --- | ---: | ---: | ---: | ---: |")
        for name in uses[1:]:
            small, _ = beside(neighbour.small_requests)
            seconds, probe = beside(getattr(neighbour, name))
            if name == "a_large_job":
                large = seconds
            ratios = f"{seconds / small:.1f} | {seconds / large:.1f}"
            label = name.replace("_", " ").capitalize()
            print(f"| {label} | {1000 * seconds:.0f} | {ratios} | {1000 * probe:.0f} |", flush=True)


if __name__ == "__main__":
    main()
