"""The queues, their brokers, and how to wake a worker: a message says only "run a chunk"."""

import json
import sqlite3
from contextlib import suppress
from queue import Empty
from typing import Any

import structlog
from celery import Celery
from kombu.transport import virtual
from sqlalchemy import make_url

from tasks.config import Config

QUICK, SEARCH = QUEUES = ("quick", "search")
RUN_CHUNK = "reaas.run_chunk"
MAX_MESSAGES = 64

log = structlog.get_logger()
POLL_SECONDS = 0.02
_SETUP = """
    PRAGMA journal_mode=WAL;
    PRAGMA synchronous=NORMAL;
    CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, queue TEXT, payload TEXT);
"""


def create_celery(config: Config) -> Celery:
    app = Celery("reaas", set_as_current=False)
    app.conf.update(
        reaas=config.model_dump(include=set(Config.model_fields)),
        task_ignore_result=True,
        task_publish_retry=False,
        task_default_queue=QUICK,
    )
    # With no retries a dead broker fails a publisher at once. Workers reconnect by themselves.
    options: dict[str, object] = {"max_retries": 0}
    if config.uses_redis:
        url = config.broker_url
        options |= {"socket_connect_timeout": 1, "socket_timeout": 2}
        # Leases replace redelivery. And an ack that fails while Redis restarts is never retried,
        # which would leave the worker believing itself full for ever.
        options |= {"ack_emulation": False}
        options |= {"priority_steps": [0]}  # one list for a queue, and not four to ask about
    else:
        url, app.conf.broker_transport = "localhost", "tasks.queue:SqliteTransport"
        options |= {"path": make_url(config.broker_url).database}
    # Not broker_url, which another project's CELERY_BROKER_URL would override.
    app.conf.update(broker_read_url=url, broker_write_url=url, broker_transport_options=options)
    return app


def wake(app: Celery, queue: str, unless_waiting: int = MAX_MESSAGES) -> bool:
    """Publish a message, unless that many already wait. Never raises: the scheduler tries again.

    One message is enough for any job, since a worker that takes a chunk wakes the next worker.
    """
    try:
        with app.producer_or_acquire() as producer:
            try:
                if producer.channel.queue_declare(queue).message_count < unless_waiting:
                    app.send_task(RUN_CHUNK, (queue,), queue=queue, producer=producer)
            except Exception:
                producer.connection.collect()
                raise
    except Exception as error:  # each transport has errors of its own
        log.warning("broker unreachable", queue=queue, error=str(error))
        return False
    return True


def broker_is_up(app: Celery) -> bool:
    return wake(app, QUICK, unless_waiting=0)


class SqliteChannel(virtual.Channel):
    do_restore = False  # the scheduler replaces a lost message

    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        path = connection.client.transport_options["path"]
        self._file = sqlite3.connect(path, timeout=2, isolation_level=None, check_same_thread=False)
        self._file.executescript(_SETUP)

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        add = "INSERT INTO messages (queue, payload) VALUES (?, ?)"
        self._file.execute(add, (queue, json.dumps(message)))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        take = """DELETE FROM messages WHERE id = (SELECT min(id) FROM messages WHERE queue = ?)
                  RETURNING payload"""
        if self._size(queue):  # reading takes no lock, and most polls find nothing
            for (payload,) in self._file.execute(take, (queue,)).fetchall():
                return json.loads(payload)
        raise Empty

    def _size(self, queue: str) -> int:
        count = "SELECT count(*) FROM messages WHERE queue = ?"
        return self._file.execute(count, (queue,)).fetchall()[0][0]

    def _purge(self, queue: str) -> int:
        return self._file.execute("DELETE FROM messages WHERE queue = ?", (queue,)).rowcount

    def close(self) -> None:
        super().close()
        self._file.close()


class SqliteTransport(virtual.Transport):
    """The embedded broker. kombu's own SQL transport has no event loop, and without one Celery uses
    a pool whose children share a lock: killing an idle child then stops the worker for good."""

    Channel = SqliteChannel
    driver_type = driver_name = "sqlite"
    implements = virtual.Transport.implements.extend(asynchronous=True)
    # kombu annotates neither, and its defaults imply the wrong types: a 1-tuple, and None.
    connection_errors: Any = (*virtual.Transport.connection_errors, sqlite3.OperationalError)
    channels: Any

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        loop.call_repeatedly(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        for channel in self.channels:
            with suppress(Empty):
                while True:
                    channel.drain_events(callback=self._deliver)
