"""On a worker's PYTHONPATH, makes the input called "crash" kill its child, and "hang" hang it."""

import os
import signal
import time

from db.storage import uploads

read_range = uploads.read_range


def read_or_break(*arguments):
    ids, inputs = read_range(*arguments)
    if "crash" in ids:
        os.kill(os.getpid(), signal.SIGKILL)
    if "hang" in ids:
        time.sleep(3600)
    return ids, inputs


uploads.read_range = read_or_break

if "DEADLINE_MARGIN_SECONDS" in os.environ:
    from workers import worker

    worker.DEADLINE_MARGIN_SECONDS = float(os.environ["DEADLINE_MARGIN_SECONDS"])
