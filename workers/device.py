"""Choosing a worker's device, and sharing the cores among its children."""

import shutil
import subprocess
import sys

import structlog
from joblib import cpu_count

from reaas.errors import ReaasError

MOST_PROCESSES = 4  # each holds its own copy of torch and of the encoders
_PROBE = "import sys; from workers.device import fault_of; sys.exit(fault_of(sys.argv[1]))"

log = structlog.get_logger()


def choose_device(wanted: str) -> str:
    """It tries a GPU in another process, since a worker's parent must not load torch."""
    if wanted == "cpu" or (wanted == "auto" and not shutil.which("nvidia-smi")):
        return "cpu"
    device = "cuda" if wanted == "auto" else wanted
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE, device], capture_output=True, text=True
    )
    if probe.returncode == 0:
        return device
    fault = probe.stderr.strip().rpartition("\n")[2] or f"it ended with {probe.returncode}"
    if wanted != "auto":
        raise ReaasError(f"torch cannot compute in float64 on the device {wanted!r}: {fault}")
    log.warning("this machine has a GPU that torch cannot use; working on the CPU", error=fault)
    return "cpu"


def fault_of(device: str) -> str | None:
    """Why this process cannot compute there, on one line. It loads torch."""
    import torch

    try:
        torch.ones(1, dtype=torch.float64, device=device).sum().item()
    except Exception as error:  # a build without CUDA raises an AssertionError
        return " ".join(str(error).split())
    return None


def default_processes(device: str) -> int:
    """joblib counts the cores that a container's CPU limit leaves."""
    return min(cpu_count(), MOST_PROCESSES) if device == "cpu" else 1
