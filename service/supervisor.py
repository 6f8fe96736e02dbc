"""Running the service's parts as child processes, and restarting any that dies."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import structlog

from reaas.errors import ReaasError

LIFELINE = "REAAS_STOP_WITH_STDIN"
QUICK_DEATH_SECONDS, QUICK_DEATHS = 20, 3
POLL_SECONDS = 0.2

log = structlog.get_logger()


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
