"""Running the service, or its parts, as child processes, and restarting any that dies."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from reaas.errors import ReaasError

LIFELINE = "REAAS_STOP_WITH_STDIN"
QUICK_DEATH_SECONDS, QUICK_DEATHS = 20, 3
POLL_SECONDS = 0.2

log = structlog.get_logger()
READY = "REaaS is ready at "
STOP_SECONDS = 15
LOG_LINES_SHOWN = 20


def launch(
    arguments: Sequence[str], environment: Mapping[str, str], **options: Any
) -> subprocess.Popen:
    """Start `reaas-server ARGUMENTS`. It stops when this process does, even by `kill -9`."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "service", *arguments],
        env={**environment, LIFELINE: "1"},
        stdin=subprocess.PIPE,
        process_group=0,  # so that Ctrl-C reaches only us, and we stop it in good order
        **options,
    )


def hold_lifeline() -> None:
    """In a process that `launch` started: stop once the pipe from the parent closes."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(LIFELINE, None):
        threading.Thread(target=watch, name="lifeline", daemon=True).start()


def stop(processes: Sequence[subprocess.Popen], seconds: float) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + seconds
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        if process.stdin:
            process.stdin.close()


def supervise(
    commands: Sequence[Sequence[str]],
    environment: Mapping[str, str],
    shutdown_seconds: float,
    each_poll: Callable[[], None] = lambda: None,
) -> None:
    """Run the commands until SIGTERM or Ctrl-C."""
    signals: list[int] = []
    for name in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(name, lambda number, _: signals.append(number))
    processes = [launch(command, environment) for command in commands]
    started, failures = [time.monotonic()] * len(commands), [0] * len(commands)
    try:
        while not signals:
            for i, command in enumerate(commands):
                if (code := processes[i].poll()) is None or signals:
                    continue
                # A part that keeps failing at its start will not mend; one that was killed may.
                at_start = code > 0 and time.monotonic() - started[i] < QUICK_DEATH_SECONDS
                failures[i] = failures[i] + 1 if at_start else 0
                if failures[i] >= QUICK_DEATHS:
                    raise ReaasError(f"`{' '.join(command)}` keeps failing; its log is above")
                log.warning("restarting", part=" ".join(command), exit_code=code)
                stop([processes[i]], 0)
                processes[i], started[i] = launch(command, environment), time.monotonic()
            each_poll()
            time.sleep(POLL_SECONDS)
    finally:
        stop(processes, shutdown_seconds + 3)


@dataclass(frozen=True)
class RunningService:
    url: str
    key: str
    log: Path


@contextmanager
def embedded_service(home: Path, account: str = "demo") -> Iterator[RunningService]:
    """Run `reaas-server up` on a free port, with its data and its log in `home`."""
    from db.customers import accounts
    from service.settings import embedded_settings, open_database

    settings = embedded_settings(home)
    database = open_database(settings)
    with database.writing() as connection:
        _, key = accounts.create_key(connection, account)
    database.close()
    log = settings.home / "service.log"
    with log.open("w") as file:
        environment = {**os.environ, **settings.as_environment()}
        process = launch(
            ["up", "--port", "0"], environment, stdout=subprocess.PIPE, stderr=file, text=True
        )
    assert process.stdout is not None
    try:
        announcements = (line for line in process.stdout if line.startswith(READY))
        url = next((line.removeprefix(READY).split()[0] for line in announcements), None)
        if url is None:
            *above, last_words = log.read_text().strip().split("\n")
            print(*above[-LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)  # the folder may not stay
            raise ReaasError(f"the service did not start: {last_words}")
        yield RunningService(url, key, log)
    finally:
        stop([process], STOP_SECONDS)
        process.stdout.close()
