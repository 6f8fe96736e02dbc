"""What the service's benchmarks share."""

import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.support.shared import SHARED
from benchmarks.support.stack import running_stack

TABLE13 = SHARED / "encoders" / "table13-lipschitz.onnx"
WAIT = {"Prefer": "wait=60"}


@contextmanager
def temporary_stack(production, encoder=TABLE13, **options):
    """A stack in a temporary folder, with the service's own default counts of processes."""
    defaults = dict.fromkeys(("worker_processes", "worker_threads")) | {"api_processes": 2}
    with (
        tempfile.TemporaryDirectory() as folder,
        running_stack(
            Path(folder), production, {"encoder": encoder}, **defaults | options
        ) as stack,
    ):
        yield stack


def finish(http, route, **body):
    """Submit a job, wait for it to succeed, and return its id."""
    job = http.post(f"/v1/{route}", json=body).raise_for_status().json()
    while not job["finished_at"]:
        job = http.get(f"/v1/jobs/{job['id']}", headers=WAIT).raise_for_status().json()
    assert job["status"] == "succeeded", job
    return job["id"]


def seconds_of(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def cpu_seconds(stack):
    """CPU time so far of each part and server of a production stack, ended children included."""
    parents = stack.processes | {"postgres": stack.postgres.process, "redis": stack.redis.process}
    totals = dict.fromkeys(parents, 0.0)
    for name, parent in parents.items():
        parent = psutil.Process(parent.pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                totals[name] += sum(process.cpu_times()[:4])
    return Counter(totals)
