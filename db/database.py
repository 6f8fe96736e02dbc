"""Connections to SQLite or PostgreSQL, and the few places where the two differ."""

import secrets
import select
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Select,
    Table,
    create_engine,
    event,
    exc,
    make_url,
)
from sqlalchemy.dialects import postgresql, sqlite

from db.errors import BlobOutage
from db.rows import Idempotency, TypedRow
from reaas.errors import ReaasError

# The database or the bucket is down or too busy: nobody's fault, and worth another try.
OUTAGES = (
    exc.OperationalError,
    exc.InterfaceError,
    exc.InternalError,
    exc.TimeoutError,
    BlobOutage,
)

BUSY_SECONDS = 30
DEADLINE_SECONDS = 45  # for an answer from PostgreSQL: more than a frozen client holds its locks
# Keepalives find a server that has vanished. A URL may set its own.
_LIBPQ_LIMITS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 1000 * BUSY_SECONDS,
}
CHECKPOINT_MILLISECONDS = 5000  # writers wait while SQLite's log is being emptied
CONNECTIONS = 10  # of one process to PostgreSQL, half of them for writing
OLDEST_SQLITE = (3, 35)  # the first with RETURNING and DROP COLUMN
# A process frozen inside a transaction must not hold its locks for ever. The limit is set anew in
# each, since a pooler refuses startup options and hands a session's settings on to other clients.
_BEGIN_ON_POSTGRES = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    f"SET LOCAL idle_in_transaction_session_timeout = '{BUSY_SECONDS}s'"
)
_WITHOUT_FSYNC = ";SET LOCAL synchronous_commit = off"
# Taking the lock at once makes a writer wait its turn, where an upgrade would fail.
_BEGIN_ON_SQLITE = "BEGIN IMMEDIATE"
_LOG_IN_USE = (
    "the change is made, but a long read, such as a backup, keeps what it replaced in SQLite's "
    "files: run the command again when that has ended"
)

Listed = TypeVar("Listed", bound=TypedRow)


class BlobStore(Protocol):
    def put(self, connection: Connection, key: str, content: bytes | memoryview) -> None: ...

    def get(
        self, connection: Connection, keys: Sequence[str], part: range | None = None
    ) -> dict[str, bytes]:
        """Each blob, or only a part of each, which is not empty. Leaves out a key that has none."""

    def delete(self, connection: Connection, keys: Sequence[str]) -> None:
        """Ignores a key that has no blob."""


class Database:
    def __init__(
        self, url: str, blob_store: BlobStore | None = None, connections: int = CONNECTIONS
    ) -> None:
        parsed, self.blob_store = make_url(url), blob_store
        self.is_postgres = parsed.get_backend_name() != "sqlite"
        self._begin = _BEGIN_ON_POSTGRES if self.is_postgres else _BEGIN_ON_SQLITE
        if self.is_postgres:
            self._reader = _postgres_engine(parsed, connections - connections // 2)
            self._writer = _postgres_engine(parsed, connections // 2)
        else:
            self._reader, self._writer = _sqlite_engine(parsed), _sqlite_engine(parsed)
        for engine in (self._reader, self._writer):
            engine.update_execution_options(blob_store=blob_store)

    def reading(self) -> Connection:
        """A connection outside any transaction: each statement sees the latest commit."""
        return self._reader.connect()

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[Connection]:
        """One transaction, committed unless the block raises. A crash may undo one not durable."""
        haste = _WITHOUT_FSYNC if self.is_postgres and not durable else ""
        with self._writer.begin() as connection:
            connection.exec_driver_sql(self._begin + haste)
            yield connection

    @contextmanager
    def erasing(self) -> Iterator[Connection]:
        """As `writing`, and SQLite's files keep no trace of what the transaction overwrites."""
        with self.writing() as connection:
            if not self.is_postgres:
                connection.exec_driver_sql("PRAGMA secure_delete=ON")
            yield connection
        if not self.is_postgres:
            with closing(self.own_connection()) as file:
                file.execute(f"PRAGMA busy_timeout={CHECKPOINT_MILLISECONDS}")
                if file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise ReaasError(_LOG_IN_USE)

    def own_connection(self) -> Any:
        """The driver's connection, taken out of the pool. The caller closes it."""
        pooled = self._reader.raw_connection()
        connection = pooled.driver_connection
        pooled.detach()
        return connection

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()


def cause_of(outage: Exception) -> str:
    """The driver's own words, on one line and without the statement."""
    return " ".join(str(getattr(outage, "orig", outage)).split())


def what_is_down(outage: Exception) -> str:
    return "blob store" if isinstance(outage, BlobOutage) else "database"


def lift_deadline(connection: Connection) -> None:
    """For long work on PostgreSQL. The connection then closes, and does not return to its pool."""
    driver: Any = connection.connection.driver_connection
    driver.deadline_seconds = None
    connection.detach()


def is_behind_pooler(connection: Any) -> bool:
    """Of psycopg's connection. PgBouncer greets a client with a process id of its own making."""
    return (
        connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid
    )


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found, needed = (
            ".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, OLDEST_SQLITE)
        )
        raise ReaasError(f"this Python has SQLite {found}; use one with SQLite {needed} or later")


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """Ids sort by age, so one serves as a cursor."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(7)}"


def newest_first(
    connection: Connection, kind: type[Listed], query: Select, cursor: str | None, limit: int
) -> tuple[list[Listed], str | None]:
    """A page of rows by their ids, and the next page's cursor."""
    ids = query.selected_columns.id
    older = query.where(ids < cursor) if cursor else query
    rows = connection.execute(older.order_by(ids.desc()).limit(limit + 1)).all()
    return [kind.of(row) for row in rows[:limit]], rows[limit - 1].id if len(rows) > limit else None


def free_key(connection: Connection, table: Table, account_id: int, key: str) -> None:
    """From an expired row that may still hold it."""
    holder = table.update().filter_by(account_id=account_id, idempotency_key=key)
    connection.execute(holder.values(idempotency_key=None))


def key_columns(idempotency: Idempotency | None) -> dict[str, Any]:
    key, fingerprint = idempotency or (None, None)
    return {"idempotency_key": key, "fingerprint": fingerprint}


def upsert(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes an ON CONFLICT clause."""
    return (sqlite if dialect == "sqlite" else postgresql).insert(table)


def _sqlite_engine(url: URL) -> Engine:
    require_recent_sqlite()
    pool = {"pool_size": 4, "max_overflow": 8, "pool_timeout": BUSY_SECONDS}
    arguments = {"timeout": BUSY_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, **pool)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript(
            "PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=67108864"
        )

    return engine


def _postgres_engine(url: URL, connections: int) -> Engine:
    import psycopg  # it is slow to import, and SQLite needs none of it

    class ImpatientConnection(psycopg.Connection):
        """A frozen server's kernel still answers keepalives, so only the client can give up."""

        deadline_seconds: float | None = DEADLINE_SECONDS

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            if timeout is not None:
                return super().wait(gen, interval, timeout)
            try:
                return super().wait(gen, interval, self.deadline_seconds)
            except psycopg.errors._WaitTimeout:
                self.pgconn.finish()
                message = f"the server did not answer within {self.deadline_seconds:g} s"
                raise psycopg.OperationalError(message) from None

    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",  # a writer sends its own BEGIN
        connect_args={name: url.query.get(name, value) for name, value in _LIBPQ_LIMITS.items()},
        hide_parameters=True,
        pool_size=connections,
        max_overflow=0,
        pool_use_lifo=True,  # the backend that served last has its statements prepared
        pool_timeout=BUSY_SECONDS,
    )

    @event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, arguments: Any, options: Any) -> Any:
        connection = ImpatientConnection.connect(*arguments, **options, autocommit=True)
        # Behind a pooler, the next transaction may be in a session that has prepared nothing.
        connection.prepare_threshold = None if is_behind_pooler(connection) else 1
        return connection

    @event.listens_for(engine, "checkout")
    def replace_if_closed(connection: Any, *_: Any) -> None:
        # An idle connection has something to read only if the server hung up. Unlike a ping,
        # this costs no round trip.
        poll = select.poll()
        poll.register(connection.fileno(), select.POLLIN)
        if poll.poll(0):
            raise exc.DisconnectionError

    return engine
