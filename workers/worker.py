"""A Celery worker for one queue: its pool, its heartbeat, and how it stops."""

import os
import secrets
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any

import billiard
import structlog
from celery import Celery, Task, current_app, signals
from celery.apps import worker as celery_worker
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from db.database import OUTAGES
from db.queue import leases, workers
from reaas.certification.threads import own_the_process
from tasks.chunks import give_back_held
from tasks.config import SWITCH_SECONDS, Config
from tasks.queue import create_celery
from tasks.workplace import workplace
from workers.device import fault_of
from workers.logs import configure_logs

DEADLINE_MARGIN_SECONDS = 30  # for loading torch and the encoder

log = structlog.get_logger()


def run_worker(config: Config, queue: str, device: str, processes: int, log_level: str) -> None:
    app = create_celery(config)
    app.conf.update(
        reaas_device=device,
        reaas_log_level=log_level,
        reaas_deadline_seconds=1.2 * config.max_input_seconds + DEADLINE_MARGIN_SECONDS,
        imports=[__name__],  # in each spawned child
        worker_pool_start_method="spawn",
        worker_proc_alive_timeout=120,
        worker_lost_wait=1,
        # Together these take a message only when a child is free to run it.
        worker_prefetch_multiplier=1,
        task_acks_late=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
    )
    warnings.simplefilter("ignore", SecurityWarning)  # about pickles as root; we take only JSON
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # of a default that we set
    celery_worker.safe_say = lambda *_: None  # its shutdown notice is not a JSON line
    app.set_default()
    app.set_current()
    name = f"{queue}-{os.getpid()}-{secrets.token_hex(2)}@{socket.gethostname()}"
    stopping = threading.Event()
    row = {"name": name, "queue": queue, "device": device, "processes": processes}
    threading.Thread(target=_beat, args=(app, row, stopping), name="beat", daemon=True).start()

    @signals.worker_shutting_down.connect(weak=False)
    def stop_soon(**_: Any) -> None:
        # Celery would wait for the running chunks, and a search can take minutes.
        stopping.set()
        timer = threading.Timer(config.shutdown_seconds, _abandon, (app, name))
        timer.daemon = True
        timer.start()

    log.info("worker started", **row)
    worker = app.Worker(
        hostname=name,
        queues=[queue],
        concurrency=processes,
        pool="prefork",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    try:
        worker.start()
    finally:
        stopping.set()
        _sign_off(app, name)
    raise SystemExit(worker.exitcode)


@signals.setup_logging.connect
def _keep_our_logs(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


@signals.worker_process_init.connect
def _configure_child(**_: Any) -> None:
    own_the_process()
    sys.setswitchinterval(SWITCH_SECONDS)
    configure_logs(current_app.conf.reaas_log_level)


@signals.task_prerun.connect
def _leave_a_dead_device(task: Task, **_: Any) -> None:
    """After a CUDA fault nothing works in that process again, and Celery replaces one that ends.

    It has claimed no chunk yet, so a device that stays broken counts against no input.
    """
    device = task.app.conf.reaas_device
    if device != "cpu" and (fault := fault_of(device)):
        log.error("the device has failed; replacing this process", device=device, error=fault)
        os._exit(1)


def _beat(app: Celery, row: dict[str, Any], stopping: threading.Event) -> None:
    place = workplace(app)
    while not stopping.is_set():
        with suppress(*OUTAGES), place.database.writing() as connection:
            workers.record_heartbeat(connection, {**row, "missing_methods": place.missing_methods})
        stopping.wait(workers.HEARTBEAT_SECONDS)


def _abandon(app: Celery, name: str) -> None:
    for child in billiard.active_children():
        with suppress(ProcessLookupError):
            os.kill(child.pid, signal.SIGKILL)
    _sign_off(app, name)
    os._exit(0)


def _sign_off(app: Celery, name: str) -> None:
    give_back_held(app, leases.BLAMELESS, worker=name)
    with suppress(*OUTAGES), workplace(app).database.writing() as connection:
        workers.remove_worker(connection, name)
    log.info("worker stopped", name=name)
