"""Breaking a running stack while several accounts' jobs are in flight, and checking the outcome."""

import itertools
import random
import re
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks.support.receiver import Receiver
from benchmarks.support.servers import wait_until
from benchmarks.support.tenants import Tenant
from db.database import OUTAGES
from db.storage.bucket import BLOBS
from db.storage.bucket_sweeper import Sweeper

ACCOUNTS = ("ada", "bo", "cy")
SETTINGS = {
    "lease_seconds": 2,
    "chunk_seconds": 0.002,
    "max_classifiers": 10_000,
    "blob_grace_seconds": 20,
    "webhook_timeout_seconds": 2,
    "webhook_retry_seconds": ",".join(["1"] * 200),
}


class Faults:
    """Each method is one fault, and leaves everything running again, if not yet ready."""

    def __init__(self, stack, s3, receiver, rng):
        self.stack, self.s3, self.receiver, self.rng = stack, s3, receiver, rng
        self.workers = [part for part in stack.processes if part not in ("api", "scheduler")]

    def heavy(self):
        """Those that take seconds to inflict or to recover from."""
        kinds = [self.kill_child, self.kill_worker, self.pause_worker, self.kill_api]
        kinds += [self.kill_scheduler, self.fail_receiver]
        kinds += [self.restart_postgres] if self.stack.postgres else []
        return kinds + ([self.hang_s3] if self.s3 else [])

    def light(self):
        kinds = [self.refuse_s3, self.lose_answers_of_s3] if self.s3 else []
        if self.stack.postgres:
            kinds += [self.flush_redis, self.restart_redis, self.cut_sql_connections]
        return kinds

    def kill_child(self):
        for child in self.stack.pool_children(self._busy_worker()):
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def kill_worker(self):
        self._kill(self._busy_worker())

    def pause_worker(self):
        family = self.stack.family(self._busy_worker())
        for action, seconds in (("suspend", self.stack.settings.lease_seconds + 1), ("resume", 0)):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, action)()
            time.sleep(seconds)

    def kill_api(self):
        self._kill("api")

    def kill_scheduler(self):
        self._kill("scheduler")

    def fail_receiver(self):
        self.receiver.status, seen = 503, len(self.receiver.requests)
        wait_until(lambda: len(self.receiver.requests) > seen, "a webhook to refuse", 180)
        self.receiver.status = 200

    def flush_redis(self):
        self.stack.redis.flush()

    def restart_redis(self):
        self.stack.redis.restart(signal.SIGKILL)

    def restart_postgres(self):
        self.stack.postgres.restart(self.rng.choice([signal.SIGINT, signal.SIGQUIT]))

    def cut_sql_connections(self):
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        cut = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}"
        wait_until(lambda: self.stack.rows(cut), "a connection to cut", errors=OUTAGES)

    def refuse_s3(self):
        self._fail_s3("refuse")

    def lose_answers_of_s3(self):
        self._fail_s3("forget")

    def hang_s3(self):
        self._fail_s3("hang")

    def _fail_s3(self, fault):
        """Until it has met two requests, since boto3 hides a single failure."""
        with self.s3.relay.failing(fault) as relay:
            wait_until(lambda: relay.harmed >= 2, "requests to S3", 180)

    def _kill(self, part):
        self.stack.kill(part)
        self.stack.start(part, wait=False)

    def _busy_worker(self):
        """A worker that holds a lease just now, so that the fault lands inside a chunk."""

        def holders():
            names = [row.worker for row in self.stack.rows("SELECT worker FROM chunks")]
            pids = {int(name.split("-")[1]) for name in names if name}
            return [part for part in self.workers if self.stack.processes[part].pid in pids]

        return self.rng.choice(wait_until(holders, "a busy worker", 180, 0.02, OUTAGES))


def run_faults(stack, s3=None, count=None, seed=0, light=1, go_on=lambda _: True):
    """Inflict `count` faults, or one of each kind. Raises if anything was lost or billed twice.

    Each round has every light fault `light` times. `go_on` is told of each, and may end the run.
    """
    rng, stopping, inflicted = random.Random(seed), threading.Event(), Counter()
    with Receiver() as receiver, ThreadPoolExecutor(len(ACCOUNTS)) as pool:
        tenants = [Tenant(stack, name, i, receiver.url) for i, name in enumerate(ACCOUNTS)]
        list(pool.map(Tenant.run_undisturbed, tenants))
        busy = [pool.submit(tenant.keep_busy, stopping) for tenant in tenants]
        faults = Faults(stack, s3, receiver, rng)
        kinds = faults.heavy() + faults.light() * light
        rounds = itertools.chain.from_iterable(
            rng.sample(kinds, len(kinds)) for _ in itertools.count()
        )
        try:
            for fault in itertools.islice(rounds, count or len(kinds)):
                fault()
                inflicted[fault.__name__] += 1
                has_failed = any(future.done() for future in busy)
                if has_failed or not go_on(f"{inflicted.total()} {fault.__name__}"):
                    break
                time.sleep(rng.uniform(0, 0.5))
        finally:
            stopping.set()
        for future in busy:
            future.result()
        orphans = check_bucket(stack, s3) if s3 else 0  # first, so that the results are read after
        queries = sum(tenant.check(receiver) for tenant in tenants)
        announced = {job_id for tenant in tenants for job_id in tenant.jobs}
        accepted = announced | {job_id for tenant in tenants for job_id in tenant.embedded}
        kinds_by_id = dict(stack.rows("SELECT id, kind FROM jobs WHERE parent_id IS NULL"))
        assert kinds_by_id.keys() == accepted
        assert stack.rows("SELECT sum(queries) FROM usage") == [(queries,)]
        assert stack.rows("SELECT count(*) FROM deliveries") == [(len(announced),)]
        assert stack.rows("SELECT id FROM chunks") == []
        assert stack.rows("SELECT id FROM jobs WHERE finished_at IS NULL") == []
    log = stack.log.read_text()
    broken_off = [line for line in log.splitlines() if re.search("lease expired|given back", line)]
    trainings = [job_id for job_id, kind in kinds_by_id.items() if kind == "trainings"]
    return {
        "faults": dict(inflicted),
        "jobs": dict(Counter(kinds_by_id.values())),
        "queries": queries,
        "leases expired": log.count('"lease expired"'),
        "chunks given back": log.count('"chunk given back"'),
        "of both, in trainings": sum(own in line for own in trainings for line in broken_off),
        "late results refused": log.count('"counted": false'),
        "outages of S3 met": log.count('"blob store unreachable"'),
        "orphans in the last sweep": orphans,
    }


def check_bucket(stack, s3):
    """Sweep until the objects are exactly those that SQL names. Returns the orphans found."""
    wait_until(lambda: not stack.rows("SELECT id FROM chunks"), "the last jobs", 900, 0.5)

    def stored():
        return {name.partition(BLOBS)[2] for name in s3.names(stack.settings.blob_url)} - {""}

    def named(condition):
        rows = stack.rows(f"SELECT name FROM objects WHERE {condition}")
        return {row.name.partition(BLOBS)[2] for row in rows}

    def is_exact():
        for _ in range(3):
            sweeper.step()
        return stored() == named("key IS NOT NULL")

    orphans = stored() - named("true")
    sweeper = Sweeper(stack.database, stack.database.blob_store, 1e-3)
    wait_until(is_exact, "the bucket to match SQL", 120, 0.5, OUTAGES)
    return len(orphans)
