"""Read each file named as the service would, under a cap on memory and CPU time.

Prints, as JSON, what each one was refused with.
"""

import json
import resource
import sys
from pathlib import Path

import psutil
import scipy.io  # noqa: F401 (its libraries are no part of what a file costs)

from reaas.data import ReaderLimits, open_dataset, read_upload, to_pixels
from reaas.errors import ReaasError

SPARE_BYTES = 200 * 2**20
CPU_SECONDS = 10


def refusal(path):
    try:
        dataset = (
            open_dataset(path) if path.parent.name == "local" else read_upload(path, ReaderLimits())
        )
        for raw in dataset:
            if not isinstance(raw, str):
                to_pixels(raw)
    except ReaasError as error:
        return str(error)
    except MemoryError:
        return "out of memory"
    return "accepted"


if __name__ == "__main__":
    memory = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    print(json.dumps([refusal(Path(name)) for name in sys.argv[1:]]))
