"""How torch's threads wait for each other."""

import os


def wait_without_spinning() -> None:
    """Call before torch loads. Where a core is busy, spinning makes small steps 30 times slower."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
