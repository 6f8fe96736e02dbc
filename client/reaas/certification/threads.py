"""How torch shares a process, and the cores.

If its threads spin for a core that is in use, work made of small steps takes 30 times as long.
"""

import atexit
import gc
import os
import threading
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

    if (before := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    # That is this thread's own count, but also what any thread keeps that first uses torch now.
    for_others = threading.Thread(target=torch.set_num_threads, args=(before,))
    for_others.start()
    for_others.join()
    try:
        yield
    finally:
        torch.set_num_threads(before)
