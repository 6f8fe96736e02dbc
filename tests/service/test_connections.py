"""Connections to SQL: how many, with whose settings, and through a real PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import psycopg
import pytest
from sqlalchemy import text

from db.database import Database, now
from db.operations import backup
from db.queue.end_notices import Endings
from reaas.errors import ReaasError
from tests.service.stepped import SteppedService, inputs, job, quota, submit
from tests.support.servers import PgBouncer, wait_until
from tests.support.stack import Stack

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
        created = job(alice, submit(alice, inputs=inputs(1)))["created_at"]
        assert abs(now() - datetime.fromisoformat(created)) < timedelta(minutes=5)
        assert service.rows("SELECT schemaname FROM pg_tables WHERE tablename = 'jobs'") == [
            ("mine",)
        ]
        with service.database.writing() as connection:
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


def test_an_sqlite_without_returning_is_named_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(ReaasError, match=r"has SQLite 3\.34\.1; use one with SQLite 3\.35 or"):
        Stack(tmp_path)
