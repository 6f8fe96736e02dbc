"""The webhook outbox, its log, and the secrets that sign what it sends."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import Connection, bindparam, insert, select, update

from db.customers.accounts import new_webhook_secret
from db.database import new_id, newest_first, now
from db.errors import not_found
from db.rows import DeliveryRow
from db.tables import accounts, deliveries
from reaas.schemas import Job, WebhookEvent

OLD_SECRET_LIFE = timedelta(days=1)
ATTEMPTS_LOGGED = 50

_DUE = (
    select(deliveries.c.account_id)
    .where(deliveries.c.next_attempt_at <= bindparam("now"))
    .distinct()
)


def add_event(connection: Connection, account_id: int, url: str, job: Job) -> None:
    event = WebhookEvent.model_validate(
        {"type": f"job.{job.status}", "timestamp": job.finished_at, "data": job}
    )
    row = {"id": new_id("msg"), "account_id": account_id, "job_id": job.id, "url": url}
    row |= {
        "type": event.type,
        "body": event.model_dump_json(exclude_unset=True),
        "expires_at": job.expires_at,
    }
    row |= {"status": "pending", "failures": 0, "attempts": []}
    connection.execute(insert(deliveries), {**row, "created_at": now(), "next_attempt_at": now()})


def accounts_with_due_events(connection: Connection) -> Sequence[int]:
    return connection.scalars(_DUE, {"now": now()}).all()


def claim_event(connection: Connection, account_id: int, seconds: float) -> DeliveryRow | None:
    """Take an account's longest-due event. Unless an attempt is recorded, it falls due again."""
    due = deliveries.c.next_attempt_at
    first = select(deliveries.c.id).filter_by(account_id=account_id).where(due <= now())
    first = first.order_by(due).limit(1).with_for_update(skip_locked=True).correlate(None)
    claim = update(deliveries).where(deliveries.c.id == first.scalar_subquery())
    claim = claim.values(next_attempt_at=now() + timedelta(seconds=seconds))
    row = connection.execute(claim.returning(deliveries)).first()
    return DeliveryRow.of(row) if row else None


def record_attempt(
    connection: Connection,
    claimed: DeliveryRow,
    status_code: int | None,
    error: str | None,
    retry_seconds: Sequence[float],
) -> None:
    """Log an attempt, and plan the next unless the event was replayed or reclaimed meanwhile."""
    current = connection.execute(
        select(deliveries).filter_by(id=claimed.id).with_for_update()
    ).first()
    if current is None:
        return
    attempt = {"at": now().isoformat(), "status_code": status_code, "error": error}
    change = update(deliveries).filter_by(id=claimed.id)
    change = change.values(attempts=[*current.attempts, attempt][-ATTEMPTS_LOGGED:])
    if current.next_attempt_at == claimed.next_attempt_at:
        if error is None:
            change = change.values(status="delivered", next_attempt_at=None)
        elif current.failures < len(retry_seconds):
            retry_at = now() + timedelta(seconds=retry_seconds[current.failures])
            change = change.values(failures=current.failures + 1, next_attempt_at=retry_at)
        else:
            change = change.values(status="failed", next_attempt_at=None)
    connection.execute(change)


def list_deliveries(
    connection: Connection, account_id: int, cursor: str | None, limit: int, **columns: str
) -> tuple[list[DeliveryRow], str | None]:
    query = select(deliveries).filter_by(account_id=account_id, **columns)
    return newest_first(connection, DeliveryRow, query, cursor, limit)


def replay(connection: Connection, account_id: int, delivery_id: str) -> DeliveryRow:
    """Send an event again, under the same id, with a fresh round of retries."""
    again = update(deliveries).filter_by(id=delivery_id, account_id=account_id)
    again = again.values(status="pending", failures=0, next_attempt_at=now())
    delivery = connection.execute(again.returning(deliveries)).first()
    if delivery is None:
        raise not_found("delivery", delivery_id)
    return DeliveryRow.of(delivery)


def signing_secrets(connection: Connection, account_id: int) -> list[str]:
    """The current secret, then the one before it while that is still valid."""
    account = connection.execute(select(accounts).filter_by(id=account_id)).one()
    if account.old_webhook_secret and account.old_secret_expires_at > now():
        return [account.webhook_secret, account.old_webhook_secret]
    return [account.webhook_secret]


def rotate_secret(connection: Connection, account_id: int) -> str:
    secret = new_webhook_secret()
    rotate = (
        update(accounts)
        .filter_by(id=account_id)
        .values(
            webhook_secret=secret,
            old_webhook_secret=accounts.c.webhook_secret,
            old_secret_expires_at=now() + OLD_SECRET_LIFE,
        )
    )
    connection.execute(rotate)
    return secret
