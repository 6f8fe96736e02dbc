"""Progress of long work: a bar that is drawn often on a terminal, and seldom in a log."""

import sys
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

Tick = Callable[[int, int], None]
Counter = Callable[[int], None]
_QUIET_SECONDS = 0.5


class Progress:
    """Writes to standard error, or nowhere unless `shown`."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown

    def say(self, message: str) -> None:
        if self._shown:
            tqdm.write(printable(message), file=sys.stderr)

    def stage(self, label: str) -> Tick:
        """Return a function to call with (done, total) as this stage advances."""
        if not self._shown:
            return lambda done, total: None
        bar = _bar(label, unit="")

        def tick(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if done >= total:
                bar.delay = 0  # even a quick stage leaves its line
                bar.close()

        return tick

    def counter(self, label: str) -> Counter:
        """For work of unknown length, or that is usually quick. It leaves no line."""
        if not self._shown:
            return lambda done: None
        bar = _bar(label, bar_format="{desc}: {n:,} so far", leave=False)
        return lambda done: bar.update(done - bar.n)


def _bar(label: str, **style: Any) -> tqdm:
    seconds = 0.1 if sys.stderr.isatty() else 10
    return tqdm(desc=printable(label), delay=_QUIET_SECONDS, mininterval=seconds, **style)


def printable(text: str) -> str:
    """Keep an id or a label from breaking a line or steering the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
