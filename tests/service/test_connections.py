"""Connections to SQL: how many, with whose settings, and through a real PgBouncer."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime, timedelta

import psycopg
import pytest
from sqlalchemy import text

from db import schema
from db.database import OUTAGES, Database, now
from db.operations import backup
from db.queue.end_notices import CHANNEL, Endings
from reaas.errors import ReaasError
from tests.service.stepped import SteppedService, inputs, job, quota, submit
from tests.support.servers import PgBouncer, wait_until
from tests.support.stack import Stack

BACKEND = text("SELECT pg_backend_pid()")
LIMIT = text("SHOW idle_in_transaction_session_timeout")
PREPARED = text("SELECT count(*) FROM pg_prepared_statements")


@pytest.fixture
def postgres(real_servers):
    return real_servers[0]


def test_a_busy_process_opens_only_its_number_of_connections(postgres):
    def backend(number):
        with (database.reading if number % 2 else database.writing)() as connection:
            return connection.scalar(text("SELECT pg_backend_pid() FROM pg_sleep(0.05)"))

    database = Database(postgres.new_database(), connections=5)
    with closing(database), ThreadPoolExecutor(32) as pool:
        assert len(set(pool.map(backend, range(32)))) == 5


def test_the_urls_own_schema_and_time_zone_are_kept(real_servers, postgres, tiny, tmp_path):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA mine")
    url += "?options=-csearch_path%3Dmine%20-ctimezone%3DAsia/Tokyo"
    with closing(SteppedService(Stack(tmp_path, database_url=url))) as service:
        service.stack.add_encoder("tiny", tiny)
        alice = service.http("alice")
        submit(alice, inputs=inputs(1))  # a statement is prepared at its second use
        created = job(alice, submit(alice, inputs=inputs(1)))["created_at"]
        assert abs(now() - datetime.fromisoformat(created)) < timedelta(minutes=5)
        assert service.rows("SELECT schemaname FROM pg_tables WHERE tablename = 'jobs'") == [
            ("mine",)
        ]
        with service.parts.database.writing() as connection:
            assert connection.scalar(LIMIT) == "30s"
            assert connection.scalar(PREPARED) > 0  # as there is no pooler


def test_the_service_works_through_pgbouncer_and_leaves_nothing_in_its_sessions(
    real_servers, postgres, require, tiny, tmp_path
):
    require(PgBouncer.program, "PgBouncer is not installed")
    with (
        PgBouncer(postgres) as pooler,
        closing(SteppedService(Stack(tmp_path, pooler, real_servers[1]))) as service,
        ThreadPoolExecutor(8) as pool,
    ):
        service.stack.add_encoder("tiny", tiny)
        alice = service.http("alice")
        ids = list(pool.map(lambda _: submit(alice, inputs=inputs(1)), range(16)))
        waiting = pool.submit(alice.get, f"/v1/jobs/{ids[0]}", headers={"Prefer": "wait=60"})
        service.work()
        assert waiting.result().json()["status"] == "succeeded" and quota(alice)["used"] == 16
        assert backup.back_up(service.database, tmp_path / "backup")["results"] == 16

        with closing(Endings(service.database)) as endings:
            wait_until(lambda: endings.pause(0) < 0.1, "polling in place of notices")
        with service.database.writing() as connection:
            assert connection.scalar(LIMIT) == "30s"
        for _ in range(8):  # PgBouncer goes round its sessions
            with service.database.reading() as connection:
                assert (connection.scalar(LIMIT), connection.scalar(PREPARED)) == ("0", 0)
                assert connection.scalar(text("SELECT pg_listening_channels()")) is None


def test_only_the_end_of_a_job_is_announced(postgres, tiny, tmp_path):
    url = postgres.new_database()
    with (
        closing(SteppedService(Stack(tmp_path, database_url=url, chunk_seconds=1e-9))) as service,
        psycopg.connect(url, autocommit=True) as listener,
    ):
        listener.execute(f"LISTEN {CHANNEL}")
        service.stack.add_encoder("tiny", tiny)
        alice = service.http("alice")
        finished, cancelled = (submit(alice, inputs=inputs(2)) for _ in range(2))
        service.run(service.claim())
        alice.post(f"/v1/jobs/{cancelled}/cancel")
        service.work()
        notices = listener.notifies(timeout=30, stop_after=2)
        assert [notice.payload for notice in notices] == [cancelled, finished]


def test_a_hasty_transaction_leaves_the_next_one_durable(postgres):
    with closing(Database(postgres.url(), connections=2)) as database:
        for durable, setting in (False, "off"), (True, "on"):
            with database.writing(durable) as connection:
                assert connection.scalar(text("SHOW synchronous_commit")) == setting


def test_an_sqlite_without_returning_is_named_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(ReaasError, match=r"has SQLite 3\.34\.1; use one with SQLite 3\.35 or"):
        Stack(tmp_path)


@pytest.mark.parametrize("is_pooled", [False, True])
@pytest.mark.parametrize("at_commit", [False, True])
def test_a_frozen_backend_is_an_outage(postgres, require, monkeypatch, is_pooled, at_commit):
    monkeypatch.setattr("db.database.DEADLINE_SECONDS", 2)
    require(PgBouncer.program or not is_pooled, "PgBouncer is not installed")
    with ExitStack() as exits:
        server = exits.enter_context(PgBouncer(postgres)) if is_pooled else postgres
        database = exits.enter_context(closing(Database(server.new_database(), connections=2)))
        with pytest.raises(OUTAGES, match="within 2 s"), database.writing() as connection:
            backend = connection.scalar(BACKEND)
            exits.callback(os.kill, backend, signal.SIGCONT)
            os.kill(backend, signal.SIGSTOP)
            if not at_commit:
                connection.scalar(BACKEND)
        with database.writing() as connection:
            assert connection.scalar(BACKEND) != backend


def test_a_migration_may_wait_past_the_deadline(postgres, monkeypatch):
    monkeypatch.setattr("db.database.DEADLINE_SECONDS", 2)
    url = postgres.new_database()
    with closing(Database(url, connections=2)) as database, ThreadPoolExecutor(1) as pool:
        with psycopg.connect(url) as other:
            other.execute(f"SELECT pg_advisory_xact_lock({schema.MIGRATION_LOCK})")
            migration = pool.submit(schema.migrate, database)
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
            wait_until(lambda: other.execute(waiting).fetchone(), "the migration")
            other.execute("SELECT pg_sleep(2.1)")
        migration.result()
        with database.writing() as connection:
            assert connection.connection.driver_connection.deadline_seconds == 2


@pytest.mark.parametrize(("query", "idle"), [("", 10), ("?keepalives_idle=77", 77)])
def test_connections_have_keepalives(postgres, query, idle):
    with (
        closing(Database(postgres.url() + query)) as database,
        database.reading() as connection,
        socket.socket(fileno=os.dup(connection.connection.fileno())) as end,
    ):
        assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == idle
        assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 30_000
