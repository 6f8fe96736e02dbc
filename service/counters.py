"""A folder in which the API's processes add up their request counters."""

import atexit
import os
import shutil
import tempfile


def share_counters() -> None:
    """Call this before prometheus_client is imported, which is when it looks for the folder."""
    folder = os.environ["PROMETHEUS_MULTIPROC_DIR"] = tempfile.mkdtemp(prefix="reaas-counters-")
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # gunicorn's forks run this too
            shutil.rmtree(folder, ignore_errors=True)
