"""Idempotency keys, which jobs and uploads hold alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, null, update

from db.errors import Refusal


class Idempotency(NamedTuple):
    key: str
    fingerprint: str  # of the request

    def repeated(self, holder: Any) -> Any:
        """Takes the row that has this key, if any, and returns it if the request is the same."""
        if holder and holder.fingerprint != self.fingerprint:
            message = (
                f"this Idempotency-Key was used for a different request, which made {holder.id}"
            )
            raise Refusal("idempotency_conflict", message)
        return holder


def key_freer(table: Table) -> Callable[[Connection, int, Idempotency | None], dict[str, Any]]:
    holder = update(table).filter_by(
        account_id=bindparam("owner"), idempotency_key=bindparam("key")
    )
    free = holder.values(idempotency_key=null())

    def free_key(
        connection: Connection, account_id: int, idempotency: Idempotency | None
    ) -> dict[str, Any]:
        """Free the key from an expired row that may still hold it; give the new row's columns."""
        key, fingerprint = idempotency or (None, None)
        if key:
            connection.execute(free, {"owner": account_id, "key": key})
        return {"idempotency_key": key, "fingerprint": fingerprint}

    return free_key
