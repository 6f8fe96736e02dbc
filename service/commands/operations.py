"""`backup`, `restore` and `health`."""

import socket
import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from reaas.errors import ReaasError
from service.commands.serve import Port

MOST_SCHEDULER_LAG_SECONDS = 30


class Part(StrEnum):
    api = "api"
    worker = "worker"
    scheduler = "scheduler"


def backup(file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Save all but the private signing key, as of one moment. The service may keep running."""
    from db import schema
    from db.operations.backup import back_up
    from service.settings import load_settings

    with closing(load_settings().connect()) as database:
        if schema.current_revision(database) is None:  # else a wrong setting saves an empty file
            raise ReaasError("this database is empty: check REAAS_HOME or REAAS_DATABASE_URL")
        schema.require_schema(database)
        _report("Saved", back_up(database, file))


def restore(file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Fill a new database from a backup of either stack. Unfinished jobs carry on."""
    from db.operations.backup import restore
    from service.settings import open_database

    with closing(open_database()) as database:
        _report("Restored", restore(database, file))
    print("A new key signs. Revoke again any key revoked since the backup.", file=sys.stderr)


def health(part: Part, port: Port = 8000) -> None:
    """Fail unless this machine's API or worker is at work, or the scheduler is keeping up."""
    if part is Part.api:
        from service.network import answers

        if not answers(f"http://127.0.0.1:{port}"):
            raise ReaasError(f"no API is ready on port {port}")
        return
    from db.operations import overview
    from db.queue import workers
    from service.settings import open_database

    with closing(open_database()) as database, database.reading() as connection:
        hosts = {worker.name.partition("@")[2] for worker in workers.live_workers(connection)}
        lag = overview.scheduler_lag(connection)
    if part is Part.worker and socket.gethostname() not in hosts:
        raise ReaasError("no worker on this machine has a recent heartbeat")
    if part is Part.scheduler and lag > MOST_SCHEDULER_LAG_SECONDS:
        raise ReaasError(f"no scheduler has freed a lease that ran out {lag:,.0f} s ago")


def _report(done: str, counts: dict[str, int]) -> None:
    names = ("accounts", "encoders", "uploads", "jobs")
    print(f"{done}: " + ", ".join(f"{name} {counts[name]:,}" for name in names), file=sys.stderr)
