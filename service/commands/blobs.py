"""`blobs`: looking after the bucket of REAAS_BLOB_URL."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import typer

from reaas.errors import ReaasError

if TYPE_CHECKING:
    from db.database import Database
    from db.storage.s3.store import S3Blobs

blobs = typer.Typer(help="Look after the bucket of REAAS_BLOB_URL.", no_args_is_help=True)


@blobs.command()
def move() -> None:
    """Move inputs, features and weights from SQL into the bucket. The service may keep running."""
    from db.storage.s3.store import move_blobs

    count = size = 0
    with _bucket() as (database, store):
        for moved in move_blobs(database, store):
            count, size = count + 1, size + moved
    print(f"Moved: blobs {count:,}, bytes {size:,}", file=sys.stderr)


@blobs.command()
def claim() -> None:
    """Say that no other copy of this database uses the bucket any more, so deleting may go on."""
    from db.storage.s3.sweeper import Sweeper
    from service.settings import load_settings

    with _bucket() as (database, store):
        was_shared = Sweeper(database, store, load_settings().blob_grace_seconds).claim()
    print("Claimed" if was_shared else "No other copy has used the bucket", file=sys.stderr)


@contextmanager
def _bucket() -> Iterator[tuple["Database", "S3Blobs"]]:
    from db.storage.s3.store import S3Blobs
    from service.settings import open_database

    with closing(open_database()) as database:
        if not isinstance(database.blob_store, S3Blobs):
            raise ReaasError("set REAAS_BLOB_URL first, here and on every part of the service")
        yield database, database.blob_store
