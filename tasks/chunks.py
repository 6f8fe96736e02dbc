"""The one Celery task: lease a chunk, answer it, store the answers, and perhaps take another."""

import itertools
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog
from celery import Celery, Task, shared_task
from celery.worker import state
from celery.worker.request import Request

from db.database import OUTAGES, cause_of, what_is_down
from db.queue import leases, lifecycle
from db.queue.leases import Claim, Taker, Vacancy
from reaas.errors import ReaasError, lacks_memory, machine_fault
from tasks.answers import answer
from tasks.queue import QUEUES, RUN_CHUNK, SEARCH, wake
from tasks.trainings import take_step
from tasks.turns import Rota, Turn
from tasks.workplace import MOST_CHUNKS, RETRY_PAUSE, LeaseLost, Workplace, workplace

# A message costs more than a small chunk. So a task goes on to further chunks for this long.
TASK_SECONDS = 0.5
LONG_CHUNKS = 2  # a chunk is long once it has run for this many times `chunk_seconds`
SHORTER = 0.75  # an account's second chunk in a process has at most this share of the first's work

log = structlog.get_logger()


class WatchedRequest(Request):
    """Lives in the worker's parent, which sees a child die before its lease ends."""

    def on_failure(self, *args: Any, **kwargs: Any) -> None:
        super().on_failure(*args, **kwargs)
        stopping = state.should_stop is not None or state.should_terminate is not None
        give_back_held(self.app, leases.BLAMELESS if stopping else leases.CRASHED, lease=self.id)


def give_back_held(app: Celery, blame: int, **holder: str | int) -> None:
    try:
        with workplace(app).database.writing() as connection:
            held = leases.leased_chunks(connection, **holder)
            for chunk in held:
                leases.give_back(connection, chunk, blame)
    except OUTAGES as error:
        log.warning("database unreachable; the leases will expire", error=cause_of(error))
        return
    for chunk in held:
        log.warning("chunk given back", job_id=chunk.job_id, start=chunk.start, blame=blame)
        wake(app, chunk.queue)


@shared_task(name=RUN_CHUNK, bind=True, Request=WatchedRequest)
def run_next_chunk(task: Task, queue: str) -> None:
    """The task's id is the lease, so that the parent can tell which chunks a dead child held."""
    place, request = workplace(task.app), task.request
    taker = Taker(
        queue,
        request.hostname,
        request.id,
        place.config.lease_seconds,
        place.speeds.chunk_seconds,
        place.missing_methods,
        defers_to_gpus=queue == SEARCH and task.app.conf.reaas_device == "cpu",
    )
    host, deadline = _Host(task.app, taker), time.monotonic() + TASK_SECONDS
    with _giving_back_on_failure(task.app, lease=taker.lease):
        for done in itertools.count():
            if (claim := host.claim()) is None:
                break
            # In place of the message that this task took, or one whose taker met a locked row.
            if claim.more_waiting and (claim.chunk.bulk or not done):
                wake(task.app, queue, unless_waiting=1)
            try:
                Rota(host, place.threads).run(claim)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            # It may have added a purchase or a step, which would else wait for the scheduler.
            if claim.job.is_training or (claim.job.parent_id and not claim.more_waiting):
                for own in QUEUES:
                    wake(task.app, own, unless_waiting=1)
            if not claim.more_waiting or time.monotonic() > deadline:
                break


class _Host:
    """A task's side of `tasks.turns`: which chunks share its process, and how each is run."""

    def __init__(self, app: Celery, taker: Taker) -> None:
        self._app, self._place, self._taker = app, workplace(app), taker
        self._first: Claim | None = None

    def claim(self, vacancy: Vacancy | None = None) -> Claim | None:
        # A lease that a crash of the server undoes only makes its chunk run again.
        with self._place.database.writing(durable=False) as connection:
            claim = leases.claim_chunk(connection, self._taker, vacancy)
        if vacancy is None:
            self._first = claim
        return claim

    def run(self, turn: Turn) -> None:
        with _giving_back_on_failure(self._app, lease=self._taker.lease, id=turn.claim.chunk.id):
            run_claim(self._place, turn, self._app.conf.reaas_device)

    def invite(self, turn: Turn, present: list[Turn]) -> Claim | None:
        if vacancy := self._vacancy(turn, present):
            with suppress(*OUTAGES):  # no reason to drop the work in hand
                with self._place.database.reading() as connection:
                    can_fill = leases.can_fill(connection, self._taker, vacancy)
                return self.claim(vacancy) if can_fill else None
        return None

    def resumed(self, turn: Turn) -> None:
        """The kernel ends a process whose chunk overruns, and its renewals with it."""
        left = self._app.conf.reaas_deadline_seconds - turn.clock()
        signal.setitimer(signal.ITIMER_REAL, max(left, 1e-3))

    def _vacancy(self, turn: Turn, present: list[Turn]) -> Vacancy | None:
        """A short guest invites nobody, so that the process comes free for bulk work again.

        A crash counts against all who are present, so nobody joins a chunk that has been in one.
        """
        is_long = turn.clock() >= LONG_CHUNKS * self._place.config.chunk_seconds
        chunks, own = [other.claim.chunk for other in present], turn.claim.chunk
        has_crashed = any(chunk.strikes >= leases.CRASHED for chunk in chunks)
        if has_crashed or len(chunks) >= MOST_CHUNKS or not (is_long or turn.claim is self._first):
            return None
        accounts = [chunk.account_id for chunk in chunks]
        shorter = SHORTER * own.seconds if accounts.count(own.account_id) == 1 else 0.0
        return Vacancy(accounts, own.account_id, shorter, takes_bulk=is_long)


@contextmanager
def _giving_back_on_failure(app: Celery, **holder: str | int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        blame = leases.BLAMELESS
        if isinstance(error, OUTAGES):
            log.warning(f"{what_is_down(error)} unreachable", error=cause_of(error))
        elif fault := machine_fault(error):
            log.error("this machine cannot run a chunk now", error=repr(fault))
        else:
            log.exception("a chunk crashed")
            blame = leases.CRASHED
        time.sleep(RETRY_PAUSE)  # giving the chunk back wakes a worker, to meet the same trouble
        give_back_held(app, blame, **holder)


def run_claim(place: Workplace, turn: Turn, device: str) -> None:
    chunk = turn.claim.chunk
    about = log.bind(job_id=chunk.job_id, start=chunk.start, stop=chunk.stop)
    with place.renewer.keeping(chunk) as check_lease:

        def checkpoint() -> None:
            turn.offer()
            check_lease()

        try:
            if turn.claim.job.is_training:
                about.info("step finished", counted=take_step(place, turn, device, checkpoint))
                return
            part, seconds = answer(place, turn, device, checkpoint)
        except LeaseLost as lost:
            place.persist(lifecycle.abandon_chunk, chunk, lost.seconds)
            about.info("chunk abandoned")
        except Exception as error:
            fault = machine_fault(error)
            if fault and lacks_memory(fault) and turn.claim.job.is_training:
                place.persist(leases.give_back, chunk, leases.CRASHED)  # a step has no parts
            elif fault and lacks_memory(fault):  # other work, or a part of this, may still fit
                place.persist(leases.requeue_in_pieces, chunk, chunk.strikes)
            if fault or not isinstance(error, ReaasError):
                raise
            about.error("chunk failed", error=str(error))  # another try would meet it again
            place.persist(leases.fail_chunk, chunk, str(error))
        else:
            _ = part.text  # before the transaction: counterexamples take seconds to write out
            counted = place.persist(lifecycle.finish_chunk, chunk, part, seconds)
            about.info("chunk finished", seconds=round(seconds, 4), counted=counted)
