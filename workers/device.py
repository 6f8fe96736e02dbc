"""Choosing a worker's device, and sharing the cores among its children, without loading torch."""

import os
import shutil
import subprocess
import sys

from reaas.errors import ReaasError

MOST_PROCESSES = 4  # each holds its own copy of torch and of the encoders
_PROBE = "import sys, torch; torch.zeros(1, dtype=torch.float64, device=sys.argv[1])"


def choose_device(wanted: str) -> str:
    if wanted == "auto":
        return "cuda" if shutil.which("nvidia-smi") and _works("cuda") else "cpu"
    if wanted != "cpu" and not _works(wanted):
        raise ReaasError(f"torch cannot compute in float64 on the device {wanted!r}")
    return wanted


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_processes(device: str) -> int:
    return min(usable_cores(), MOST_PROCESSES) if device == "cpu" else 1


def _works(device: str) -> bool:
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE, device], capture_output=True)
    return probe.returncode == 0
