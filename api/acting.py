"""Changes that are logged, made in the caller's name."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from api.context import caller, parts
from db.operations.actions import Actions, Via

log = structlog.get_logger()


@contextmanager
def acting(via: Via = "api") -> Iterator[Actions]:
    with parts().database.writing() as connection:
        actions = Actions(connection, via, caller())
        yield actions
    for entry in actions.logged:
        log.info(entry.action, account=entry.account, target=entry.target, by=entry.by_key)
