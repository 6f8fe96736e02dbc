"""The one Celery task: lease a chunk, answer it, store the answers, and perhaps take another."""

import itertools
import signal
import time
from collections.abc import Callable
from typing import Any

import structlog
from celery import Celery, Task, shared_task
from celery.worker import state
from celery.worker.request import Request

from db.database import OUTAGES, cause_of, what_is_down
from db.queue import leases, lifecycle
from reaas.errors import ReaasError, lacks_memory, machine_fault
from tasks.answers import answer
from tasks.queue import RUN_CHUNK, wake
from tasks.workplace import LeaseLost, Workplace, workplace

RETRY_PAUSE = 0.5
ALARM_AFTER_DEADLINE = 5
# A message costs more than a small chunk. So a task goes on to further chunks for this long.
TASK_SECONDS = 0.5

log = structlog.get_logger()


class WatchedRequest(Request):
    """Lives in the worker's parent, which sees a child die or overrun before its lease ends."""

    def on_timeout(self, soft: bool, timeout: float) -> None:
        super().on_timeout(soft, timeout)
        self._give_back()

    def on_failure(self, *args: Any, **kwargs: Any) -> None:
        super().on_failure(*args, **kwargs)
        self._give_back()

    def _give_back(self) -> None:
        stopping = state.should_stop is not None or state.should_terminate is not None
        give_back_held(self.app, leases.BLAMELESS if stopping else leases.CRASHED, lease=self.id)


def give_back_held(app: Celery, blame: int, **holder: str) -> None:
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
    """The task's id is the lease, so that the parent can tell which chunk a dead child held."""
    place, request = workplace(task.app), task.request
    # Should the parent miss the deadline, the kernel ends this child, and its renewals with it.
    signal.alarm(int(task.app.conf.task_time_limit) + ALARM_AFTER_DEADLINE)
    terms = request.hostname, request.id, place.config.lease_seconds, place.missing_methods
    deadline = time.monotonic() + TASK_SECONDS
    try:
        for done in itertools.count():
            # A lease that a crash of the server undoes only makes its chunk run again.
            with place.database.writing(durable=False) as connection:
                claim = leases.claim_chunk(connection, queue, *terms)
            if claim is None:
                break
            if claim.more_waiting and not done:  # in place of the message that this task took
                wake(task.app, queue, unless_waiting=1)
            run_claim(place, claim, task.app.conf.reaas_device)
            if not claim.more_waiting or time.monotonic() > deadline:
                break
    except OUTAGES as error:
        log.warning(f"{what_is_down(error)} unreachable", error=cause_of(error))
        time.sleep(RETRY_PAUSE)  # giving the chunk back wakes a worker, to meet the same outage
        give_back_held(task.app, leases.BLAMELESS, lease=request.id)
    except Exception as error:
        time.sleep(RETRY_PAUSE)
        if not (fault := machine_fault(error)):
            raise
        log.error("this machine cannot run a chunk now", error=repr(fault))
        give_back_held(task.app, leases.BLAMELESS, lease=request.id)
    finally:
        signal.alarm(0)


def run_claim(place: Workplace, claim: leases.Claim, device: str) -> None:
    chunk = claim.chunk
    about = log.bind(job_id=chunk.job_id, start=chunk.start, stop=chunk.stop)
    with place.renewer.keeping(chunk) as checkpoint:
        try:
            part, seconds = answer(place, claim, device, checkpoint)
        except LeaseLost:
            about.info("chunk abandoned")
        except Exception as error:
            fault = machine_fault(error)
            if fault and lacks_memory(fault):  # other work, or a part of this, may still fit
                _persist(place, leases.requeue_in_pieces, chunk, chunk.strikes)
            if fault or not isinstance(error, ReaasError):
                raise
            about.error("chunk failed", error=str(error))  # another try would meet it again
            _persist(place, leases.fail_chunk, chunk, str(error))
        else:
            _ = part.text  # before the transaction: counterexamples take seconds to write out
            counted = _persist(place, lifecycle.finish_chunk, chunk, part, seconds)
            about.info("chunk finished", seconds=round(seconds, 4), counted=counted)


def _persist(place: Workplace, change: Callable[..., Any], *arguments: Any) -> Any:
    """Outlast a short outage rather than lose work done. The fence makes a repeat harmless."""
    deadline = time.monotonic() + place.config.lease_seconds
    while True:
        try:
            with place.database.writing() as connection:
                return change(connection, *arguments)
        except OUTAGES:
            if time.monotonic() > deadline:
                raise
            time.sleep(RETRY_PAUSE)
