"""The commands of `reaas-server`, and the transaction that most of them work in."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Connection


@contextmanager
def transaction() -> Iterator["Connection"]:
    from service.settings import open_database

    with closing(open_database()) as database, database.writing() as connection:
        yield connection
