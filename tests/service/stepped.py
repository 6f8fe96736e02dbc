"""The real API, database and runners in one process, with chunks run only when a test says so."""

import io
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import httpx
import numpy as np
from sqlalchemy import update
from werkzeug.serving import make_server

from api.app import create_app
from db.catalog import encoders
from db.database import now
from db.queue import leases
from tasks.chunks import run_claim
from tasks.queue import QUEUES
from tasks.turns import Turn
from tasks.workplace import Workplace
from tests.support.tiny import npz_bytes, png_input, random_images
from workers import scheduler

POLL_SECONDS = 0.01


class SteppedService:
    def __init__(self, stack):
        self.stack, self.database, self.rows = stack, stack.database, stack.rows
        self.app = create_app(stack.settings)
        self.parts = self.app.extensions["reaas"]
        self.workplace = Workplace(stack.settings, self.database, ())

    def close(self):
        self.parts.waiting_room.close()
        self.parts.celery.close()
        self.parts.database.close()
        self.stack.close()

    def http(self, account, admin=False):
        return self.stack.http(account, admin, transport=httpx.WSGITransport(self.app))

    def claim(self, queues=QUEUES, seconds=30, missing=()):
        for queue in queues:
            with self.database.writing() as connection:
                lease, sizing = secrets.token_hex(4), self.workplace.speeds.chunk_seconds
                taker = leases.Taker(queue, "w", lease, seconds, sizing, missing)
                if claim := leases.claim_chunk(connection, taker):
                    return claim
        return None

    def run(self, claim):
        run_claim(self.workplace, Turn(claim), "cpu")

    def work(self):
        while claim := self.claim():
            self.run(claim)

    @contextmanager
    def serving(self):
        """Answer at `stack.url`, and run chunks as they come, on threads of this process."""
        server = make_server("127.0.0.1", self.stack.port, self.app, threaded=True)
        stopping = threading.Event()
        scheduler.free_expired_leases(self.database, leases.BLAMELESS)

        def keep_working():
            while not stopping.wait(POLL_SECONDS):
                if self.count("chunks"):
                    self.work()

        with ThreadPoolExecutor() as threads:
            threads.submit(server.serve_forever, POLL_SECONDS)
            worker = threads.submit(keep_working)
            worker.add_done_callback(lambda _: server.shutdown())  # so that no client waits on
            try:
                yield
            finally:
                stopping.set()
                worker.result()

    def sweep(self):
        while scheduler.remove_expired(self.database):
            pass

    def change(self, function, *arguments, **options):
        with self.database.writing() as connection:
            return function(connection, *arguments, **options)

    def copy_encoder(self, original, name, accounts=(), **facts):
        """Register an encoder's file under another name, with some of its facts changed."""
        [row] = [it for it in self.change(encoders.served_encoders) if it.name == original]
        file = row.digest, self.change(encoders.read_encoder_file, row.digest)
        self.change(encoders.add_encoder, name, *file, replace(row.facts, **facts), None, accounts)
        return name

    def backdate(self, column):
        """Move a column of times, in every row that has one, to a second ago."""
        past = update(column.table).where(column.is_not(None))
        with self.database.writing() as connection:
            connection.execute(past.values({column: now() - timedelta(seconds=1)}))

    def count(self, table):
        return self.rows(f"SELECT count(*) FROM {table}")[0][0]


def inputs(count, seed=0):
    return [png_input(image) for image in random_images(count, seed)]


def submit(http, route="features", key=None, **body):
    response = http.post(f"/v1/{route}", json=body, headers={"Idempotency-Key": key} if key else {})
    assert response.status_code == 202, response.text
    return response.json()["id"]


def upload(http, images, **arrays):
    response = http.post("/v1/uploads", content=npz_bytes(images, **arrays))
    assert response.status_code == 201, response.text
    return response.json()["id"]


def job(http, job_id):
    return http.get(f"/v1/jobs/{job_id}").raise_for_status().json()


def results(http, job_id):
    return http.get(f"/v1/jobs/{job_id}/results").raise_for_status().json()["data"]


def arrays(http, job_id):
    return np.load(io.BytesIO(http.get(f"/v1/jobs/{job_id}/results?format=npz").content))


def quota(http, unit="queries"):
    return http.get("/v1/account").json()["quotas"][unit]


def refusal(response, status, code):
    """Check that this is the expected problem document, and return its detail."""
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.json()["detail"]
