"""Keeping torch's threads from spinning for a core that something else is using.

Work made of small steps then takes 30 times as long, or more.
"""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


def own_the_process() -> None:
    """For a command. Call it before torch loads."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    atexit.register(gc.freeze)  # else Python spends half a second collecting torch's modules


@contextmanager
def one_thread() -> Iterator[None]:
    """For a function that other programs call, where more threads would gain little."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
