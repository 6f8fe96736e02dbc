"""How torch shares a process, and the cores.

If its threads spin for a core that is in use, work made of small steps takes 30 times as long.
"""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


def own_the_process() -> None:
    """For a command. Call it before torch loads."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Full collections of garbage are a fifth of the time that torch takes to import, and to exit.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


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
