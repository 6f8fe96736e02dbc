"""The service as real processes: embedded (SQLite), or production (Redis and PostgreSQL).

    with running_stack(folder, production=True, encoders={"tiny": path}) as stack:
        with stack.http("alice") as http:
            http.post("/v1/features", json=...)
        reaas.Client(stack.url, stack.key("bob"))

Other keyword arguments are settings: `lease_seconds=2` is REAAS_LEASE_SECONDS.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import httpx
import psutil
from sqlalchemy import text
from typer.testing import CliRunner

from benchmarks.support.servers import Postgres, Redis, free_port, wait_until
from db.customers import accounts
from service import cli
from service.commands.serve import answers
from service.registration import register
from service.settings import Settings, open_database
from service.supervisor import launch, stop

PARTS = ("api", "scheduler", "quick", "search")
DEFAULTS = {
    "blob_url": "",
    "bundled_encoders": False,
    "device": "cpu",
    "api_processes": 1,
    "worker_processes": 1,
    "worker_threads": 1,
    "webhook_allow": "127.0.0.1/32",
    "requests_per_minute": 1_000_000,
}


def environment_for(home, **settings):
    """This process's environment, with no REAAS_* variables but these."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("REAAS_")}
    given = {"home": home, **settings}.items()
    return kept | {
        f"REAAS_{name.upper()}": str(value) for name, value in given if value is not None
    }


def run_command(environment, *arguments, check=True, **options):
    """Run `reaas-server ARGUMENTS` to its end."""
    command = [sys.executable, "-P", "-m", "service", *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def invoke_command(environment, *arguments):
    """Run `reaas-server ARGUMENTS` in this process, which spares it its imports. Returns stdout."""
    ours = {name: environment.get(name) for name in os.environ | environment if "REAAS_" in name}
    done = CliRunner().invoke(cli.app, [*map(str, arguments)], env=ours, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@cache
def prepared_encoder(path):
    from models.registration import prepare_encoder

    return prepare_encoder(path)


class Stack:
    """A part is "api", "scheduler", or a worker named by queue: "quick", "search", "search2"."""

    def __init__(self, home, postgres=None, redis=None, **settings):
        self.home, self.postgres, self.redis = home, postgres, redis
        home.mkdir(parents=True, exist_ok=True)
        urls = {"database_url": "", "broker_url": ""}
        if postgres:
            database_url = settings.get("database_url") or postgres.new_database()
            urls = {"database_url": database_url, "broker_url": redis.url()}
        settings = DEFAULTS | urls | settings
        self.environment = environment_for(home, **settings)
        self.settings = Settings(home=home, **settings)
        self.database = open_database(self.settings)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = home / "service.log"
        self.processes = {}
        self._keys = {}

    def start(self, *parts, wait=True):
        for part in parts:
            command = {"api": ["api", "--port", str(self.port)], "scheduler": ["scheduler"]}.get(
                part, ["worker", "--queue", part.rstrip("0123456789")]
            )
            with self.log.open("a") as log:
                self.processes[part] = launch(command, self.environment, stdout=log, stderr=log)
        if wait and "api" in parts:
            wait_until(lambda: answers(self.url), f"the API (see {self.log})", 180)

    def stop(self, *parts):
        """Send SIGTERM and wait. Returns the exit codes."""
        processes = [self.processes.pop(part) for part in parts]
        stop(processes, self.settings.shutdown_seconds + 10)
        return [process.returncode for process in processes]

    def kill(self, part):
        """`kill -9` a part and its children."""
        for process in self.family(part):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        stop([self.processes.pop(part)], 10)

    def family(self, part):
        parent = psutil.Process(self.processes[part].pid)
        return [parent, *parent.children(recursive=True)]

    def pool_children(self, part):
        found = []
        for child in self.family(part)[1:]:
            with suppress(psutil.Error):
                found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        return found

    def close(self):
        self.stop(*self.processes)
        self.database.close()

    def command(self, *arguments, **options):
        return run_command(self.environment, *arguments, **options)

    def add_encoder(self, name, path):
        register(self.database, name, prepared_encoder(path))

    def key(self, account, admin=False):
        """The account's key; the first call creates both."""
        if (account, admin) not in self._keys:
            with self.database.writing() as connection:
                self._keys[account, admin] = accounts.create_key(connection, account, admin)[1]
        return self._keys[account, admin]

    def forget_keys(self):
        self._keys.clear()

    def http(self, account, admin=False, **options):
        headers = {"Authorization": f"Bearer {self.key(account, admin)}"}
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=120, trust_env=False, **options
        )

    def rows(self, sql, **values):
        with self.database.reading() as connection:
            return connection.execute(text(sql), values).all()


@contextmanager
def running_stack(home, production=False, encoders=None, parts=PARTS, **settings):
    with ExitStack() as exits:
        servers = [exits.enter_context(kind()) for kind in (Postgres, Redis) if production]
        stack = Stack(home, *servers, **settings)
        exits.callback(stack.close)
        for name, path in (encoders or {}).items():
            stack.add_encoder(name, path)
        stack.start(*parts)
        yield stack
