"""The log of changes to accounts, keys and others' jobs. `db.operations.actions` writes it."""

from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import Connection, insert, select

from db.database import newest_first
from db.rows import TypedRow
from db.tables import admin_log


@dataclass(frozen=True)
class LogRow(TypedRow):
    id: str
    at: datetime
    via: str
    by: str | None
    by_key: str | None
    action: str
    account: str
    target: str | None
    detail: str


def add_entry(connection: Connection, entry: LogRow) -> None:
    connection.execute(insert(admin_log), asdict(entry))


def read_log(
    connection: Connection, limit: int, cursor: str | None = None, account: str | None = None
) -> tuple[list[LogRow], str | None]:
    query = select(admin_log).filter_by(account=account) if account else select(admin_log)
    return newest_first(connection, LogRow, query, cursor, limit)
