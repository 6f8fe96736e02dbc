"""The commands that run the service: `up`, and each of its parts."""

import atexit
import math
import os
import shutil
import socket
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reaas.errors import ReaasError
from service.commands.encoders import refresh_each

if TYPE_CHECKING:
    from db.database import Database
    from service.settings import Settings

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535)]


class Queue(StrEnum):
    quick = "quick"
    search = "search"


def up(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Migrate, register the bundled encoders, and run API, workers and scheduler until stopped."""
    from db import schema
    from service.registration import outdated_encoders, unregistered_bundles
    from service.settings import load_settings
    from service.supervisor import READY, launch, supervise

    settings = load_settings()
    with listen(host, port) as listener:
        port, url = listener.getsockname()[1], url_of(listener)
        database = settings.connect()
        schema.migrate(database)
        is_new = settings.bundled_encoders and unregistered_bundles(database)
        has_work = is_new or outdated_encoders(database)
        database.close()
        environment = _begin(settings)
        if has_work and launch(["migrate"], environment).wait():  # torch leaves with that process
            raise ReaasError("the bundled encoders could not be registered")
    announced = False

    def announce() -> None:
        nonlocal announced
        if not announced and (announced := answers(url)):
            print(f"{READY}{url} (docs at /docs; a key: reaas-server keys create NAME)", flush=True)

    parts = [["api", "--host", host, "--port", str(port)], ["scheduler"], *_worker_commands()]
    supervise(parts, environment, settings.shutdown_seconds, announce)


def api(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve HTTP: with gunicorn on PostgreSQL, with waitress on SQLite."""

    _share_counters()  # prometheus_client looks for the folder as it is imported
    from service.servers import serve_with_gunicorn, serve_with_waitress, share_one_heap
    from tasks.config import SWITCH_SECONDS

    share_one_heap()
    sys.setswitchinterval(SWITCH_SECONDS)
    settings = _begin_part()
    is_embedded = settings.database_url.startswith("sqlite")
    serve = serve_with_waitress if is_embedded else serve_with_gunicorn
    serve(settings, listen(host, port))


def worker(
    queue: Annotated[Queue | None, typer.Option(help="Serve only this queue.")] = None,
) -> None:
    """Run chunks. Each queue gets its own processes, so that no search holds up quick work."""
    from service.supervisor import supervise

    settings = _begin_part()
    if queue is None:
        environment = {**os.environ, **settings.as_environment()}
        supervise(_worker_commands(), environment, settings.shutdown_seconds)
        return
    from joblib import cpu_count

    from workers.device import choose_device, default_processes
    from workers.worker import run_worker

    device = choose_device(settings.device)
    processes = settings.worker_processes or default_processes(device)
    threads = str(settings.worker_threads or max(1, cpu_count() // processes))
    # The pool's children inherit these before they load torch.
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = threads
    os.environ.update(PYTHONSAFEPATH="1")
    os.environ.setdefault("PYTHONWARNINGS", "ignore:semaphore_tracker")  # it cleans up, noisily
    # Else glibc hands each large tensor back to the kernel, and faults it in again.
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))
    run_worker(settings, queue.value, device, processes, settings.log_level)


def scheduler() -> None:
    """Free expired leases, wake workers, deliver webhooks and remove expired data."""
    from workers.scheduler import Scheduler

    Scheduler(_begin_part()).run()


def migrate(
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for the database and the bucket.")
    ] = 0,
) -> None:
    """Bring the schema and what encoders offer up to date, and register the bundled ones."""
    from service.settings import load_settings

    settings = load_settings()
    with closing(settings.connect()) as database:
        _outlast_outages(lambda: _migrate(database, settings), wait)


def _migrate(database: "Database", settings: "Settings") -> None:
    from db import schema
    from db.storage.bucket import S3Blobs
    from service.registration import outdated_encoders, register_bundles

    schema.migrate(database)
    if isinstance(database.blob_store, S3Blobs):
        with database.reading() as connection:
            database.blob_store.try_out(connection)
    for name in register_bundles(database) if settings.bundled_encoders else ():
        print(f"Registered the bundled encoder {name}", file=sys.stderr)
    refresh_each(database, outdated_encoders(database))


def _worker_commands() -> list[list[str]]:
    return [["worker", "--queue", queue] for queue in Queue]


def _begin(settings: "Settings") -> dict[str, str]:
    """Set up a long-running process, and return the environment for its children."""
    from workers.logs import configure_logs

    configure_logs(settings.log_level)
    # Celery and gunicorn import from the working directory, where `tasks/` may be someone else's.
    os.chdir(Path(__file__).parents[2])
    return {**os.environ, **settings.as_environment()}


def _begin_part() -> "Settings":
    """As `_begin`, and wait out a database that is still starting."""
    from service.settings import load_settings, open_database

    settings = load_settings()
    _begin(settings)
    _outlast_outages(lambda: open_database(settings).close(), math.inf)
    return settings


def _outlast_outages(action: Callable[[], None], seconds: float) -> None:
    import structlog

    from db.database import OUTAGES, cause_of, what_is_down

    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except OUTAGES as error:
            if time.monotonic() >= deadline:
                raise
            log = structlog.get_logger()
            log.warning(f"waiting for the {what_is_down(error)}", error=cause_of(error))
            time.sleep(1)


def _share_counters() -> None:
    """A folder in which the API's processes add up their counters of requests."""
    folder = os.environ["PROMETHEUS_MULTIPROC_DIR"] = tempfile.mkdtemp(prefix="reaas-counters-")
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # gunicorn's forks run this too
            shutil.rmtree(folder, ignore_errors=True)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ReaasError(f"cannot listen on {host}:{port}: {error}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def answers(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/readyz", timeout=5):
            return True
    except OSError:
        return False
