"""Bringing a database to the schema that this version expects."""

from pathlib import Path
from typing import Any

from sqlalchemy import Connection, inspect, text

from db.database import Database, lift_deadline
from reaas.errors import ReaasError

REVISION = "0011"  # the newest migration; knowing it spares most commands the import of Alembic
MIGRATION_LOCK = 0x52456161


def migrate(database: Database) -> None:
    """Apply the missing migrations in one transaction. Several processes may try at once."""
    if current_revision(database) == REVISION:
        return
    from alembic import command, util

    with database.writing() as connection:
        if database.is_postgres:
            lift_deadline(connection)
            connection.execute(text(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))
        try:
            command.upgrade(alembic_config(connection), "head")
        except util.CommandError as error:
            raise ReaasError(f"the database is from a newer version: {error}") from error


def require_schema(database: Database) -> None:
    """Set up an empty database, but leave the upgrade of a used one to the operator."""
    revision = current_revision(database)
    if revision is None:
        migrate(database)
    elif revision > REVISION:
        raise ReaasError(
            f"the database is from a newer version: it has schema {revision}, "
            f"and this version knows {REVISION}"
        )
    elif revision < REVISION:
        raise ReaasError(
            f"the database has schema {revision} and this version needs {REVISION}: "
            "run `reaas-server migrate`"
        )


def current_revision(database: Database) -> str | None:
    with database.reading() as connection:
        if not inspect(connection).has_table("alembic_version"):
            return None
        return connection.scalar(text("SELECT version_num FROM alembic_version"))


def alembic_config(connection: Connection) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config
