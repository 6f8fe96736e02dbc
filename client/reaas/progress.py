"""Progress of long work: one line that is redrawn on a terminal, and line after line in a log."""

import math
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
_TRUSTED_SHARE = 0.05  # of a run, taken to go at its estimated speed until more is known
_LONGEST_GAP = 5  # seconds between a run's queries; a longer one says nothing of their speed


@dataclass
class _Step:
    label: str
    started: float
    done: int = 0
    total: int = 0  # none, if that is not known
    moved_at: float = 0  # when `done` last grew
    timed: float = 0  # how much of it was timed, and its seconds
    seconds: float = 0

    def advance(self, done: int, longest_gap: float = math.inf) -> None:
        if done > self.done:
            now = monotonic()
            if self.done:  # the wait for the first may have been for a model to load
                self.timed += done - self.done
                self.seconds += min(now - self.moved_at, longest_gap)
            self.done, self.moved_at = done, now

    def seconds_left(self) -> float:
        return (self.total - self.done) * self.seconds / self.timed if self.timed else 0


class Progress:
    """Writes to standard error, or nowhere unless `shown`."""

    def __init__(self, shown: bool) -> None:
        self._shown, self._lock = shown, threading.RLock()
        self._step: _Step | None = None
        self._run: _Step | None = None
        self._billed: dict[str, int] = {}  # the run's queries, by job
        self._written_at, self._is_line_open = 0.0, False

    def say(self, message: str) -> None:
        self._write(printable(message))

    def stage(self, label: str) -> Tick:
        """Return a function to call with (done, total) as this stage advances."""
        step = _Step(label, monotonic())

        def tick(done: int, total: int) -> None:
            is_ending = step.done < total <= done
            step.total = total
            step.advance(done)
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
            self._leave(self._step)

    def expect(self, queries: int, seconds: float) -> None:
        """Of the whole run. The time left is then the run's, and not just a step's."""
        if run := self._run:
            run.total, self._billed = queries, {}
            run.timed, run.seconds = _TRUSTED_SHARE * queries, _TRUSTED_SHARE * seconds

    def note_bill(self, job_id: str, queries: int) -> None:
        if run := self._run:
            self._billed[job_id] = queries
            run.advance(sum(self._billed.values()), _LONGEST_GAP)

    def _leave(self, step: _Step | None) -> None:
        """Take away the line of a step that will tick no more."""
        if self._step is step:
            self._step = None
            if self._is_line_open and not self._run:
                self._write("", stays=False)

    def _line(self, step: _Step) -> str:
        left = max(step.seconds_left(), (self._run or step).seconds_left())
        label, times = printable(step.label), tqdm.format_interval(monotonic() - step.started)
        times += f", about {tqdm.format_interval(left + 1)} left" if left > 0 else ""
        if step is self._run:
            return f"{label}: {times}"
        if not step.total:
            return f"{label}: {step.done:,} so far, {times}"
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
