"""Real Redis, PostgreSQL and PgBouncer on free loopback ports, which stop with this process."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg
import redis

_PR_SET_PDEATHSIG = 1


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(check, what, seconds=60, pause=0.05, errors=()):
    """Return the first true value of `check()`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if value := check():
                return value
        except errors:
            pass
        time.sleep(pause)
    raise TimeoutError(f"waited {seconds} s for {what}")


def postgres_folder():
    candidates = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in candidates if path), None)


def servers_installed():
    return bool(shutil.which("redis-server") and postgres_folder())


def _stop_with_parent():
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGINT)


class Server:
    """Start a server from the main thread: it is told to stop when its starting thread ends."""

    user, hurry = None, signal.SIGINT

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="reaas-server-"))
        self.process = None

    def avoid_root(self):
        if os.geteuid() == 0:
            self.user = "nobody"
            shutil.chown(self.folder, self.user)

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(self.hurry)
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command(),
                stdout=log,
                stderr=log,
                cwd=self.folder,
                user=self.user,
                process_group=0,  # Ctrl-C is for this process alone
                preexec_fn=_stop_with_parent,
            )
        errors = psycopg.OperationalError
        wait_until(self.answers, type(self).__name__, errors=errors)

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        self.process.wait(60)

    def restart(self, how=signal.SIGINT):
        self.stop(how)
        self.start()


class Redis(Server):
    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def url(self, number=0):
        return f"redis://127.0.0.1:{self.port}/{number}"

    def flush(self):
        with redis.Redis.from_url(self.url()) as client:
            client.flushall()


class Postgres(Server):
    """SIGINT is its fast shutdown, and SIGQUIT a crash that it recovers from at the next start."""

    hurry = signal.SIGQUIT

    def __init__(self, **settings):
        super().__init__()
        self.data, self._settings = self.folder / "data", settings
        self._databases = 0
        self.avoid_root()
        command = [postgres_folder() / "initdb", "--no-sync", "-U", "reaas", "-E", "UTF8"]
        command += ["--auth=trust", "--locale=C", self.data]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, user=self.user)

    def command(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder]
        options += [f"--{name}={value}" for name, value in self._settings.items()]
        return [postgres_folder() / "postgres", "-D", self.data, *options]

    def url(self, name="postgres"):
        return f"postgresql://reaas@127.0.0.1:{self.port}/{name}"

    def answers(self):
        psycopg.connect(self.url()).close()
        return True

    def new_database(self, like="template1"):
        """Create a copy of a database, by default the empty one, and return its URL."""
        self._databases += 1
        name = f"reaas_{self._databases}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like}")
        return self.url(name)


class PgBouncer(Server):
    """Pools by the transaction, over few sessions. It stands where a `Postgres` would."""

    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    hurry = signal.SIGKILL

    def __init__(self, postgres, sessions=4):
        super().__init__()
        self.avoid_root()
        self._postgres = postgres
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=reaas\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            f"unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            f"default_pool_size = {sessions}\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")
