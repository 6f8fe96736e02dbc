"""The one rule of every search box.

A search names accounts by any part of their name, keys by their id or their first characters, and
a job by its id. Each list then shows what belongs to those.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, or_, select

from db.customers.usage import is_named
from db.rows import KeyRow
from db.tables import accounts, admin_log, deliveries, jobs, keys

_KEY_START = "reaas_"


@dataclass(frozen=True)
class Search:
    text: str
    named: dict[int, str]  # the accounts' names, by their ids
    key_ids: list[str]
    owners: dict[str, int]  # of those keys and of the job's key: by a key's id, its account's

    @classmethod
    def of(cls, connection: Connection, text: str) -> "Search":
        everyone = connection.execute(select(accounts.c.id, accounts.c.name))
        named = {number: name for number, name in everyone if is_named(name, text)}
        is_meant, start = keys.c.id == text, text.rstrip("….").lower()
        if start.startswith(_KEY_START):
            is_meant |= keys.c.prefix.startswith(start, autoescape=True)
        found = dict(connection.execute(select(keys.c.id, keys.c.account_id).where(is_meant)).all())
        sender = connection.execute(select(jobs.c.key_id, jobs.c.account_id).filter_by(id=text))
        return cls(text, named, list(found), found | dict(sender.all()))

    def finds_account(self, account_id: int) -> bool:
        return account_id in self.named or account_id in self.owners.values()

    def finds_key(self, key: KeyRow) -> bool:
        return is_named(key.account, self.text) or key.id in self.owners

    @property
    def of_jobs(self) -> Any:
        sent_with = _among(jobs.c.key_id, self.key_ids)
        return or_(_among(jobs.c.account_id, self.named), sent_with, jobs.c.id == self.text)

    @property
    def of_deliveries(self) -> Any:
        """For a query that joins their jobs."""
        own = _among(deliveries.c.account_id, self.named) | (deliveries.c.job_id == self.text)
        return own | _among(jobs.c.key_id, self.key_ids)

    @property
    def of_log(self) -> Any:
        names = select(accounts.c.name).where(_among(accounts.c.id, self.named))
        return or_(
            admin_log.c.account.in_(names),
            _among(admin_log.c.target, self.key_ids),
            _among(admin_log.c.by_key, self.key_ids),
            admin_log.c.target == self.text,
        )


def _among(column: Any, ids: Any) -> Any:
    """Written into the statement, as there may be more ids than it can have parameters."""
    return column.in_(bindparam(None, list(ids), expanding=True, literal_execute=True))
