"""Backups. On either database a backup is one SQLite file, so it also moves a service between them.

The file has the service's own schema, and says which revision of it. It holds nothing with which
to forge a certificate: no private signing key, and not the secret of the noise.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import (
    URL,
    Connection,
    NullPool,
    create_engine,
    delete,
    exc,
    func,
    insert,
    select,
    text,
)

from db import schema, tables
from db.catalog import signing
from db.database import Database
from db.storage.blobs import block_key, features_key, store_of
from db.storage.encoder_files import StoredFile, loosen
from db.tables import accounts, blocks, encoder_files, encoders, loose_files, results
from reaas.errors import ReaasError

# Blobs are copied through their store, which may not be the table.
_STORES = (tables.blobs, tables.objects, tables.bucket_folder)
_LEFT_OUT = (tables.workers, tables.admin_sessions, tables.noise_secret, loose_files, *_STORES)
_KEPT = [table for table in tables.metadata.sorted_tables if table not in _LEFT_OUT]
ROWS_A_STEP, LARGE_ROWS_A_STEP = 1000, 8


def back_up(database: Database, path: Path) -> dict[str, int]:
    """Save one moment of a service, which may keep running. Returns each table's count of rows."""
    if path.exists():
        raise ReaasError(f"{path} exists already")
    if not path.parent.is_dir():
        raise ReaasError(f"there is no folder {path.parent}")
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as folder:
        partial = Path(folder) / "backup"
        partial.touch(mode=0o600)  # it holds weights, inputs and webhook secrets
        _migrate(partial)
        with _snapshot(database) as source, _open(partial, "rw") as target:
            target.exec_driver_sql("PRAGMA journal_mode=DELETE")  # one file, and written once
            counts = _copy(source, target)
            target.commit()
        partial.rename(path)
    return counts


def restore(database: Database, path: Path) -> dict[str, int]:
    """Fill a database that has nothing to lose, in one transaction."""
    with _open_backup(path) as source, database.writing() as target:
        own_encoder = select(encoders.c.id).where(encoders.c.bundle_digest.is_(None))
        if target.execute(select(accounts.c.id).union_all(own_encoder).limit(1)).first():
            raise ReaasError("this database has accounts or encoders: restore into a new one")
        target.execute(delete(encoders))
        target.execute(delete(tables.signing_keys))  # with no account, it has signed nothing
        for bundled in target.execute(delete(encoder_files).returning(encoder_files)).all():
            loosen(target, StoredFile.of(bundled))
        for file in _files(source):  # a database's own backup names the same files
            if target.execute(delete(loose_files).filter_by(file_id=file.file_id)).rowcount:
                store_of(target).delete(target, file.keys)
        counts = _copy(source, target)
        signing.rotate_key(target)
        if database.is_postgres:
            _advance_sequences(target)
    return counts


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    with database.reading() as connection:
        if database.is_postgres:
            connection.execution_options(isolation_level="REPEATABLE READ")
        else:
            connection.exec_driver_sql("BEGIN")
        yield connection


def _migrate(path: Path) -> None:
    with closing(Database(URL.create("sqlite", database=str(path)).render_as_string())) as file:
        schema.migrate(file)


def _open(path: Path, mode: str) -> Connection:
    url = URL.create(
        "sqlite", database=path.resolve().as_uri(), query={"mode": mode, "uri": "true"}
    )
    return create_engine(url, poolclass=NullPool, hide_parameters=True).connect()


@contextmanager
def _open_backup(path: Path) -> Iterator[Connection]:
    with _open(path, "ro") as connection:
        try:
            damage = connection.scalar(text("PRAGMA quick_check(1)"))
            revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
        except exc.DatabaseError as error:
            damage = str(error.orig)
        if damage != "ok":
            raise ReaasError(f"{path} is not a whole backup: {' '.join(damage.split())}")
        if revision > schema.REVISION:
            raise ReaasError(f"{path} is from a newer version, with schema {revision}")
        if revision == schema.REVISION:
            yield connection
            return
    with tempfile.TemporaryDirectory(prefix="reaas-restore-") as folder:
        copy = shutil.copyfile(path, Path(folder) / "backup")  # the backup stays as it is
        _migrate(copy)
        with _open(copy, "ro") as connection:
            yield connection


def _copy(source: Connection, target: Connection) -> dict[str, int]:
    counts = dict.fromkeys((table.name for table in _KEPT), 0)
    for table in _KEPT:
        is_large = table in (tables.uploads, blocks, results)
        step = LARGE_ROWS_A_STEP if is_large else ROWS_A_STEP
        columns = [column for column in table.c if column is not tables.signing_keys.c.private_key]
        query = select(*columns).execution_options(yield_per=step)
        for rows in source.execute(query).partitions():
            target.execute(insert(table), [row._asdict() for row in rows])
            counts[table.name] += len(rows)
    for keys in _blob_keys(source):
        blobs = store_of(source).get(source, keys)
        for key in keys:
            store_of(target).put(target, key, blobs[key])
    return counts


def _files(connection: Connection) -> list[StoredFile]:
    return [StoredFile.of(row) for row in connection.execute(select(encoder_files))]


def _blob_keys(connection: Connection) -> Iterator[list[str]]:
    """The key of every blob that a row names, a few at a time."""
    inputs = select(blocks.c.upload_id, blocks.c.start)
    features = select(results.c.job_id, results.c.start).where(results.c.vectors > 0)
    for key, query in ((block_key, inputs), (features_key, features)):
        places = connection.execute(query.execution_options(yield_per=ROWS_A_STEP))
        for some in places.partitions(LARGE_ROWS_A_STEP):
            yield [key(*place) for place in some]
    yield from ([key] for file in _files(connection) for key in file.keys)


def _advance_sequences(connection: Connection) -> None:
    """Rows that bring their own ids leave PostgreSQL's counters behind."""
    for table in _KEPT:
        column = table.autoincrement_column
        if column is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))
