"""A transaction on the configured database, for commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Connection


@contextmanager
def transaction() -> Iterator["Connection"]:
    from service.settings import open_database

    database = open_database()
    try:
        with database.writing() as connection:
            yield connection
    finally:
        database.close()
