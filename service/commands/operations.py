"""Looking after a service: `backup`, `restore`, `health`, `blobs` and `signing`."""

import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reaas.errors import ReaasError
from service.commands import transaction
from service.commands.serve import Port, answers

if TYPE_CHECKING:
    from db.database import Database
    from db.storage.bucket import S3Blobs

MOST_SCHEDULER_LAG_SECONDS = 30

blobs = typer.Typer(help="Look after the bucket of REAAS_BLOB_URL.", no_args_is_help=True)
signing = typer.Typer(help="The keys that sign certificates.", no_args_is_help=True)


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


@blobs.command()
def move() -> None:
    """Move inputs, features and weights from SQL into the bucket. The service may keep running."""
    from db.storage.bucket import move_blobs

    count = size = 0
    with _bucket() as (database, store):
        for moved in move_blobs(database, store):
            count, size = count + 1, size + moved
    print(f"Moved: blobs {count:,}, bytes {size:,}", file=sys.stderr)


@blobs.command()
def claim() -> None:
    """Say that no other copy of this database uses the bucket any more, so deleting may go on."""
    from db.storage.bucket_sweeper import Sweeper
    from service.settings import load_settings

    with _bucket() as (database, store):
        was_shared = Sweeper(database, store, load_settings().blob_grace_seconds).claim()
    print("Claimed" if was_shared else "No other copy has used the bucket", file=sys.stderr)


@contextmanager
def _bucket() -> Iterator[tuple["Database", "S3Blobs"]]:
    from db.storage.bucket import S3Blobs
    from service.settings import open_database

    with closing(open_database()) as database:
        if not isinstance(database.blob_store, S3Blobs):
            raise ReaasError("set REAAS_BLOB_URL first, here and on every part of the service")
        yield database, database.blob_store


@signing.command()
def rotate() -> None:
    """Sign with a new key from now on. Certificates signed earlier stay valid."""
    from db.catalog.signing import rotate_key
    from service.settings import open_database

    with closing(open_database()) as database, database.erasing() as connection:
        key_id = rotate_key(connection)
    print(key_id)


@signing.command(context_settings={"ignore_unknown_options": True})  # an id may begin with "-"
def revoke(kid: Annotated[str, typer.Argument(help="An id from `signing list`.")]) -> None:
    """Withdraw a leaked key, so that every certificate it signed fails against today's keys."""
    from db.catalog.signing import revoke_key
    from service.settings import open_database

    with closing(open_database()) as database, database.erasing() as connection:
        signer = revoke_key(connection, kid)
    print(f"Revoked {kid}. The key that signs is {signer}. Reviewers must fetch jwks.json again.")


@signing.command("list")
def list_keys() -> None:
    """List the public keys, the one that signs first."""
    from db.catalog.signing import public_keys
    from reaas.cli.tables import print_listing

    with transaction() as connection:
        keys = public_keys(connection)
    rows = [(key.id, key.created_at, key.revoked_at, key is keys[0]) for key in keys]
    print_listing(["id", "created (UTC)", "revoked", "signs"], rows)
