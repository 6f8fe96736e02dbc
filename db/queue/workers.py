"""Workers' heartbeats: all that the API knows of them."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, select

from db.database import now, upsert
from db.rows import WorkerRow
from db.tables import workers

HEARTBEAT_SECONDS = 5
SILENT_AFTER = timedelta(seconds=6 * HEARTBEAT_SECONDS)


def record_heartbeat(connection: Connection, worker: dict[str, Any]) -> None:
    row = upsert(connection.dialect.name, workers).values(**worker, started_at=now(), seen_at=now())
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_={"seen_at": now()}))


def remove_worker(connection: Connection, name: str) -> None:
    connection.execute(delete(workers).filter_by(name=name))


def live_workers(connection: Connection) -> list[WorkerRow]:
    live = select(workers).where(workers.c.seen_at > now() - SILENT_AFTER)
    return [WorkerRow.of(row) for row in connection.execute(live.order_by(workers.c.name))]


def unavailable_methods(connection: Connection) -> set[str]:
    """The optional methods that no live worker has installed."""
    missing = [set(worker.missing_methods) for worker in live_workers(connection)]
    return set.intersection(*missing) if missing else set()
