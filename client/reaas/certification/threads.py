"""Keeping torch's threads from spinning for a core that something else is using.

Work made of small steps then takes 30 times as long, or more.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def wait_without_spinning() -> None:
    """For a command, which owns its process. Call it before torch loads."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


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
