"""Idempotency keys, which jobs and uploads hold alike."""

from typing import NamedTuple

from sqlalchemy import Connection, Row, Select, Table, update

from db.errors import Refusal


class Idempotency(NamedTuple):
    key: str
    fingerprint: str  # of the request

    def repeated(self, connection: Connection, holder: Select, **values: object) -> Row | None:
        """What an earlier request with this key made. `holder` takes the parameter `key`."""
        row = connection.execute(holder, {"key": self.key, **values}).first()
        if row and row.fingerprint != self.fingerprint:
            message = f"this Idempotency-Key was used for a different request, which made {row.id}"
            raise Refusal("idempotency_conflict", message)
        return row


def take_key(
    connection: Connection, table: Table, account_id: int, idempotency: Idempotency | None
) -> dict[str, str | None]:
    """Free the key from an expired row that may still hold it, and give the new row's columns."""
    key, fingerprint = idempotency or (None, None)
    if key:
        holder = update(table).filter_by(account_id=account_id, idempotency_key=key)
        connection.execute(holder.values(idempotency_key=None))
    return {"idempotency_key": key, "fingerprint": fingerprint}
