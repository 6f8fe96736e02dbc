"""New databases as copies of one that is migrated once. Migrating was half of a small test."""

import secrets
import shutil
from functools import cache

from sqlalchemy import make_url, text

from tests.support.stack import Stack

# What the migrations draw at random, and no two services may share.
DRAWN = {
    "UPDATE bucket_folder SET name = :value": lambda: f"reaas-{secrets.token_hex(8)}",
    "UPDATE noise_secret SET secret = :value": lambda: secrets.token_bytes(32),
}


def new_stack(folder, home, servers, **settings):
    """`folder` keeps the template."""
    template = _template(folder, servers)
    if servers:
        settings = {"database_url": servers[0].new_database(like=template)} | settings
    else:
        home.mkdir()
        shutil.copy(template, home)
    stack = Stack(home, *servers, **settings)
    with stack.database.writing() as connection:
        for statement, draw in DRAWN.items():
            connection.execute(text(statement), {"value": draw()})
    return stack


@cache
def _template(folder, servers):
    """The name of a PostgreSQL database, or the path of an SQLite one."""
    stack = Stack(folder, *servers)
    stack.close()
    return make_url(stack.settings.database_url).database
