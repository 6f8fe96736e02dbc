"""Progress of long work: one line that is redrawn on a terminal, and line after line in a log."""

import shutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from tqdm import tqdm

Tick = Callable[[int, int], None]
Counter = Callable[[int], None]
_QUIET_SECONDS = 0.5
_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 1.0  # between two drawings
_TRUSTED_SHARE = 0.3  # of a run's estimate, taken to go at its stated speed until more is known


@dataclass
class _Step:
    label: str
    started: float
    done: int = 0
    total: int | None = None

    def seconds_left(self) -> float:
        if not (self.total and self.done):
            return 0
        return (monotonic() - self.started) * (self.total / self.done - 1)


class Progress:
    """Writes to standard error, or nowhere unless `shown`."""

    def __init__(self, shown: bool) -> None:
        self._shown, self._lock = shown, threading.RLock()
        self._step: _Step | None = None
        self._run: _Step | None = None
        self._expected, self._billed = (0, 0.0), dict[str, int]()
        self._written_at, self._is_line_open = 0.0, False

    def say(self, message: str) -> None:
        self._write(printable(message))

    def stage(self, label: str) -> Tick:
        """Return a function to call with (done, total) as this stage advances."""
        step = _Step(label, monotonic())

        def tick(done: int, total: int) -> None:
            is_ending = done >= total and (step.done, step.total) != (done, total)
            step.done, step.total = done, total
            self._step = step if done < total else None
            if is_ending:  # even a quick stage leaves its line
                self._write(self._line(step))
            self._draw()

        weakref.finalize(tick, self._leave, step)
        return tick

    def counter(self, label: str) -> Counter:
        """For work of unknown length, or that is usually quick. It is silent at first."""
        step = _Step(label, monotonic())

        def count(done: int) -> None:
            self._step, step.done = step, done
            self._draw()

        weakref.finalize(count, self._leave, step)
        return count

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep the line moving, even while nothing ticks: a library loads, or a file is written."""
        if self._run or not self._shown:
            yield
            return
        self._run, self._step, ended = _Step("Working", monotonic()), None, threading.Event()

        def keep_drawing() -> None:
            while not ended.wait(_TERMINAL_SECONDS):
                self._draw()

        (drawer := threading.Thread(target=keep_drawing, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            drawer.join()
            self._run = None
            self.expect(0, 0)
            self._leave(self._step)

    def expect(self, queries: int, seconds: float) -> None:
        """Of the whole run. The time left is then the run's, and not just a step's."""
        self._expected, self._billed = (queries, seconds), {}

    def note_bill(self, job_id: str, queries: int) -> None:
        if self._run:
            self._billed = self._billed | {job_id: queries}

    def _leave(self, step: _Step | None) -> None:
        """Take away the line of a step that will tick no more."""
        if self._step is step:
            self._step = None
            if self._is_line_open and not self._run:
                self._write("", stays=False)

    def _seconds_left(self, step: _Step) -> float:
        (queries, seconds), run = self._expected, self._run
        if run is None or (billed := sum(self._billed.values())) >= queries:
            return step.seconds_left()
        share = billed / queries
        whole = (monotonic() - run.started + _TRUSTED_SHARE * seconds) / (share + _TRUSTED_SHARE)
        return max(step.seconds_left(), whole * (1 - share))

    def _line(self, step: _Step) -> str:
        left, label = self._seconds_left(step), printable(step.label)
        times = tqdm.format_interval(monotonic() - step.started)
        times += f", about {tqdm.format_interval(left + 1)} left" if left > 0 else ""
        if not step.total:
            count = "" if step is self._run else f"{step.done:,} so far, "
            return f"{label}: {count}{times}"
        bar = "{bar:20} " if sys.stderr.isatty() else ""
        bar = tqdm.format_meter(step.done, step.total, 0, bar_format=bar + "{n:,}/{total:,}")
        return f"{label}: {bar}, {times}"

    def _draw(self) -> None:
        step, now = self._step or self._run, monotonic()
        if not self._shown or step is None or now - (self._run or step).started < _QUIET_SECONDS:
            return
        with self._lock:
            pause = _TERMINAL_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
            if now - self._written_at >= pause:
                self._write(self._line(step), stays=not sys.stderr.isatty())

    def _write(self, line: str, stays: bool = True) -> None:
        if not self._shown:
            return
        with self._lock:
            erase = "\r\x1b[K" if self._is_line_open else ""
            text = f"{line}\n" if stays else line[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(erase + text)
            sys.stderr.flush()
            self._written_at, self._is_line_open = monotonic(), bool(line) and not stays


def printable(text: str) -> str:
    """Keep an id or a label from breaking a line or steering the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
