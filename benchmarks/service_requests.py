"""One-image requests per CPU-second on Redis and PostgreSQL, against the last release.

python -m benchmarks.service_requests

CPU time is summed over the API, the workers, the scheduler, PostgreSQL and Redis, less what they
use when idle. It includes removing each request's stored image afterwards. Other work on the same
core raises both versions' figures, since it empties the caches.
"""

import json
import secrets
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psycopg

from benchmarks.service_setup import TABLE13, WAIT, cpu_seconds
from benchmarks.support import released
from benchmarks.support.servers import Postgres, Redis, wait_until
from benchmarks.support.stack import Stack
from benchmarks.support.tiny import png_input, random_images

CLIENTS, ROUNDS, REQUESTS = (1, 16), 2, 128
IDLE_SECONDS, BASELINE = 10, "ef1a60e"
BODY = json.dumps({"inputs": [png_input(random_images(1, side=32)[0])]}).encode()


@contextmanager
def serving(home, code=None):
    """A stack with its own servers, which runs today's code or else that in this folder."""
    with Postgres() as postgres, Redis() as redis, closing(Stack(home, postgres, redis)) as stack:
        if code:
            own = {"REAAS_DATABASE_URL": postgres.new_database()}
            stack.environment = released.running(code, stack.environment) | own
        stack.command("encoders", "add", "encoder", TABLE13)
        key = stack.command("keys", "create", "alice").stdout.split()[-1]
        stack.start("api", "quick", "scheduler")
        yield stack, key


def ask(port, key, count):
    """Send requests one after another, with the headers that the SDK sends."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", **WAIT}
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for _ in range(count):
            headers["Idempotency-Key"] = secrets.token_hex(16)
            connection.request("POST", "/v1/features", BODY, headers)
            job = json.load(connection.getresponse())
            assert len(job["results"]["data"][0]["features"]) > 1, job


def cost(stack, key, clients, requests, idle):
    """CPU seconds by part, beyond what it uses anyway in that time."""
    before, started = cpu_seconds(stack), time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda _: ask(stack.port, key, requests // clients), range(clients)))
    with psycopg.connect(stack.environment["REAAS_DATABASE_URL"], autocommit=True) as database:
        left = "SELECT 1 FROM uploads LIMIT 1"
        wait_until(lambda: not database.execute(left).fetchall(), "the sweep", pause=0.25)
    seconds = time.monotonic() - started
    return cpu_seconds(stack) - before - Counter({part: idle[part] * seconds for part in idle})


def idle_rates(stack):
    before = cpu_seconds(stack)
    time.sleep(IDLE_SECONDS)
    used = cpu_seconds(stack) - before
    return Counter({part: seconds / IDLE_SECONDS for part, seconds in used.items()})


def main():
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        (code := folder / "code").mkdir()
        assert released.export(code, BASELINE), f"this checkout lacks the commit {BASELINE}"
        versions = {
            BASELINE: exits.enter_context(serving(folder / "old", code)),
            "today": exits.enter_context(serving(folder / "new")),
        }
        for version in versions.values():
            cost(*version, 16, 64, Counter())  # loads torch and opens the connections
        idle = {name: idle_rates(stack) for name, (stack, _) in versions.items()}
        for clients in CLIENTS:
            spent = {name: Counter() for name in versions}
            for _ in range(ROUNDS):
                for name, version in versions.items():
                    spent[name] += cost(*version, clients, REQUESTS, idle[name])
            print(f"{clients} at a time:")
            for name, parts in spent.items():
                ms = Counter({part: 1000 * parts[part] / ROUNDS / REQUESTS for part in parts})
                listed = ", ".join(f"{part} {ms[part]:.1f}" for part in ms)
                print(f"  {name}: {ms.total():.1f} ms ({listed}), {1000 / ms.total():.0f} a second")
            old, new = (parts.total() for parts in spent.values())
            print(f"  {old / new:.2f} times the requests")


if __name__ == "__main__":
    main()
