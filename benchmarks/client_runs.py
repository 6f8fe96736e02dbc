"""Running the real `reaas` command against `reaas-server up`, with a watch on time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.support.stack import environment_for, run_command
from service.supervisor import embedded_service


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_megabytes: dict[str, float]  # of the client, the API and the largest worker process


@contextmanager
def fresh_service(encoder_files=(), commands=()):
    """Serve the bundled encoders and these files, each under its stem.

    Each of `commands` is the arguments of a `reaas-server encoders` to run first.
    """
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for command in [*(("add", file.stem, file.resolve()) for file in encoder_files), *commands]:
            run_command(environment_for(home), "encoders", *command)
        with embedded_service(home) as service:
            yield service


def run_client(service, *arguments):
    command = [sys.executable, "-m", "reaas.cli", *map(str, arguments)]
    environment = os.environ | {"REAAS_URL": service.url, "REAAS_API_KEY": service.key}
    peaks = {"client": 0.0, "api": 0.0, "worker": 0.0}
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as client:
        while client.poll() is None:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    role = "api" if "api" in process.cmdline() else "worker"
                    role = "client" if process.pid == client.pid else role
                    peaks[role] = max(peaks[role], peak_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                client.wait(0.25)
    if client.returncode:
        sys.exit(client.returncode)
    return Measured(time.perf_counter() - started, peaks)


def peak_megabytes(pid):
    """The kernel's own high-water mark, which misses no peak between two looks."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
