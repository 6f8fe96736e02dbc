"""Several chunks in one process, each on its own thread, so that a long one can pause.

Only one computes at a time, and they change over only at checkpoints. So runners share an encoder
without locks, and the process's CPU time is that of one chunk.
"""

import math
import threading
import time
import traceback
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any, Protocol

from db.queue.leases import Claim

SLICE_SECONDS = 0.05  # a chunk computes for this long before it looks for others
GLANCE_SECONDS = 0.01  # or waits for this long, while something is loaded for it


class Turn:
    """A chunk's share of its process. Without a rota it has all of it."""

    def __init__(self, claim: Claim, rota: "Rota | None" = None, standing: float = 0.0) -> None:
        self.claim, self._rota = claim, rota
        self.standing = standing  # grows with the time that it gets; the lowest goes next
        self.may_go = threading.Semaphore(0)
        self._resumed = self._origin = time.perf_counter()
        self._cpu_origin = 0.0

    def clock(self) -> float:
        """The seconds that it has had."""
        return time.perf_counter() - self._origin

    def cpu_clock(self) -> float:
        """The process's CPU time, which stands still while this chunk pauses."""
        return time.process_time() - self._cpu_origin

    def offer(self) -> None:
        """At a checkpoint: give way, if that is due."""
        is_due = self._rota and time.perf_counter() - self._resumed >= SLICE_SECONDS
        if is_due and not _is_in_cached_property():
            self.give_way()

    def give_way(self) -> None:
        if self._rota:
            paused, cpu_paused = time.perf_counter(), time.process_time()
            self._rota.pause(self, paused - self._resumed)
            self._resumed = time.perf_counter()
            self._origin += self._resumed - paused
            self._cpu_origin += time.process_time() - cpu_paused
            self._rota.host.resumed(self)


def _is_in_cached_property() -> bool:
    """Python 3.11 then holds a lock for the whole class, on which the next chunk could hang."""
    getter = cached_property.__get__.__code__
    return any(frame.f_code is getter for frame, _ in traceback.walk_stack(None))


class Host(Protocol):
    def run(self, turn: Turn) -> None:
        """Run a chunk to its end."""

    def invite(self, turn: Turn, present: list[Turn]) -> Claim | None:
        """Lease a chunk that should not wait for this one's end."""

    def resumed(self, turn: Turn) -> None: ...


class Rota:
    """Only the thread whose turn it is reads or changes it."""

    def __init__(self, host: Host, threads: Executor) -> None:
        self.host, self._threads = host, threads
        self._turns: list[Turn] = []
        self._is_over = threading.Event()

    def run(self, claim: Claim) -> None:
        """Run a chunk on this thread, and return once all that joined it have ended too."""
        self._turns.append(first := Turn(claim, self))
        try:
            self._run(first)
        finally:
            self._is_over.wait()

    def pause(self, turn: Turn, seconds: float) -> None:
        """After computing for these seconds. Newcomers go first, for up to as long."""
        before, until = turn.standing, time.perf_counter() + seconds
        turn.standing += seconds
        while claim := self.host.invite(turn, self._turns):
            guest = Turn(claim, self, before)
            self._threads.submit(self._run_in_turn, guest)
            self._turns.append(guest)
            self._change_over(turn, guest)
            if time.perf_counter() >= until:
                break
        self._change_over(turn, self._next())

    def _run_in_turn(self, turn: Turn) -> None:
        turn.may_go.acquire()
        self._run(turn)

    def _run(self, turn: Turn) -> None:
        try:
            self.host.resumed(turn)
            self.host.run(turn)
        finally:
            self._turns.remove(turn)
            if self._turns:
                self._next().may_go.release()
            else:
                self._is_over.set()

    def _next(self) -> Turn:
        return min(self._turns, key=lambda turn: turn.standing)

    @staticmethod
    def _change_over(turn: Turn, following: Turn) -> None:
        following.may_go.release()
        turn.may_go.acquire()


class Loader:
    """Loading has no checkpoints, so it happens on a thread apart, while other chunks compute."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "loader")
        self._loads: dict[Hashable, Future] = {}
        self._last_end = -math.inf

    def load(self, turn: Turn, name: Hashable, load: Callable[[], Any]) -> Any:
        """Chunks that want the same thing at once share one load."""
        future = self._loads[name] = self._loads.get(name) or self._thread.submit(load)
        try:
            while wait([future], GLANCE_SECONDS).not_done:
                turn.give_way()
        finally:
            self._loads.pop(name, None)
            self._last_end = time.perf_counter()
        return future.result()

    def has_worked_since(self, moment: float) -> bool:
        return bool(self._loads) or self._last_end > moment
