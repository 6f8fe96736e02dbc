"""Transactions on PostgreSQL, which begin by hand on connections in autocommit."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import exc, insert, select, text

from db import schema
from db.database import OUTAGES, Database
from db.tables import blobs

KEYS = select(blobs.c.key).order_by(blobs.c.key)


@pytest.fixture(scope="module")
def url(real_servers):
    with closing(Database(url := real_servers[0].new_database())) as database:
        schema.migrate(database)
    return url


@pytest.fixture
def database(url):
    with closing(Database(url, connections=2)) as database:  # one to read, and one to write
        with database.writing() as connection:
            connection.execute(blobs.delete())
        yield database


def keys(database):
    with database.reading() as connection:
        return connection.scalars(KEYS).all()


def put(connection, key):
    connection.execute(insert(blobs), {"key": key, "content": b""})


def test_a_failure_undoes_the_whole_transaction_and_the_connection_serves_on(database):
    with pytest.raises(exc.IntegrityError), database.writing() as connection:
        for key in "aba":
            put(connection, key)
    with pytest.raises(ZeroDivisionError), database.writing() as connection:
        put(connection, "a")
        assert connection.scalars(KEYS).all() == ["a"] and keys(database) == []
        raise ZeroDivisionError
    with database.writing() as connection:
        for key in "cde":
            put(connection, key)
    assert keys(database) == ["c", "d", "e"]


@pytest.mark.parametrize("midway", [False, True])
def test_a_lost_connection_is_an_outage_and_the_next_one_prepares_anew(database, url, midway):
    with pytest.raises(OUTAGES), database.writing() as connection:
        put(connection, "a")
        backend = connection.scalar(text("SELECT pg_backend_pid()"))
        if midway:
            connection.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
        else:
            with psycopg.connect(url) as other:
                other.execute("SELECT pg_terminate_backend(%s, 10000)", [backend])
    with database.writing() as connection:
        put(connection, "b")
    assert keys(database) == ["b"]
