"""Accounts, their API keys, and sessions of the pages. Only a key's SHA-256 is stored."""

import base64
import hashlib
import secrets
import unicodedata
from dataclasses import dataclass
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Any

from itsdangerous import Signer
from sqlalchemy import Connection, and_, bindparam, delete, insert, or_, select, update

from db.database import new_id, now, upsert
from db.errors import invalid, not_found
from db.rows import AccountRow, KeyRow
from db.tables import accounts, admin_sessions, chunks, keys

KEY_BYTES, PREFIX_LENGTH = 24, 12
SESSION_LIFE = timedelta(hours=12)
USE_RECORDED_EVERY = timedelta(minutes=5)


@dataclass(frozen=True)
class Caller:
    account_id: int
    account: str
    key_id: str
    admin: bool
    suspended: bool
    last_used_at: datetime | None

    @property
    def is_use_unrecorded(self) -> bool:
        return self.last_used_at is None or self.last_used_at <= now() - USE_RECORDED_EVERY


WORKING_KEY = and_(
    keys.c.revoked_at.is_(None),
    or_(keys.c.expires_at.is_(None), keys.c.expires_at > bindparam("now")),
)
CALLERS = (
    select(accounts.c.id, accounts.c.name, keys.c.id, keys.c.admin)
    .add_columns(accounts.c.suspended_at.is_not(None), keys.c.last_used_at)
    .join_from(keys, accounts)
    .where(WORKING_KEY)
)
# A suspended account's chunks wait, unbilled, until it is resumed.
NOT_PAUSED = chunks.c.account_id.not_in(
    select(accounts.c.id).where(accounts.c.suspended_at.is_not(None)).correlate(None)
)
_CALLER = CALLERS.where(keys.c.digest == bindparam("digest"))
_KEYS = select(keys, accounts.c.name.label("account")).join_from(keys, accounts).order_by(keys.c.id)


def authenticate(connection: Connection, key: str) -> Caller | None:
    row = connection.execute(_CALLER, {"digest": _digest(key), "now": now()}).first()
    return Caller(*row) if row else None


def record_use(connection: Connection, holder: Caller) -> None:
    """Of several requests that found the same last use, only the first writes."""
    unchanged = update(keys).filter_by(id=holder.key_id, last_used_at=holder.last_used_at)
    connection.execute(unchanged.values(last_used_at=now()))


def ensure_account(connection: Connection, name: str) -> int:
    if not (name.strip() and name.isprintable() and len(name) <= 100):
        raise invalid("account", "an account's name is 1 to 100 printable characters")
    row = {"name": name, "created_at": now(), "webhook_secret": new_webhook_secret()}
    connection.execute(upsert(connection.dialect.name, accounts).on_conflict_do_nothing(), row)
    return connection.execute(select(accounts.c.id).where(accounts.c.name == name)).scalar_one()


def new_webhook_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def set_quotas(connection: Connection, name: str, **quotas: float | None) -> None:
    """Set `queries`, `seconds` or both for each calendar month. None lifts a quota."""
    _update(connection, name, {f"quota_{unit}": limit for unit, limit in quotas.items()})


def set_suspended(connection: Connection, name: str, suspended: bool) -> None:
    _update(connection, name, {"suspended_at": now() if suspended else None})


def list_accounts(connection: Connection) -> list[AccountRow]:
    rows = connection.execute(select(accounts).order_by(accounts.c.name))
    return [AccountRow.of(row) for row in rows]


def find_account(connection: Connection, name: str) -> AccountRow | None:
    row = connection.execute(select(accounts).filter_by(name=name)).first()
    return AccountRow.of(row) if row else None


def names_like(connection: Connection, name: str) -> list[str]:
    """The accounts that may have been meant by a name that none has, the likeliest first."""
    known = connection.scalars(select(accounts.c.name)).all()
    if name in known:
        return []
    close = get_close_matches(_plain(name), {_plain(other) for other in known}, 3, 0.75)
    return [other for plain in close for other in known if _plain(other) == plain]


def _plain(name: str) -> str:
    """Without case, accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def create_key(
    connection: Connection,
    account: str,
    admin: bool = False,
    expires_at: datetime | None = None,
    key: str | None = None,
    made_by: str | None = None,
) -> tuple[str, str]:
    """Return the key's id and the key itself, which cannot be read again."""
    key_id, key = new_id("key"), key or key_from(secrets.token_bytes(KEY_BYTES))
    row: dict[str, Any] = {
        "id": key_id,
        "digest": _digest(key),
        "prefix": key[:PREFIX_LENGTH],
        "admin": admin,
        "made_by": made_by,
    }
    row |= {"account_id": ensure_account(connection, account), "expires_at": expires_at}
    connection.execute(insert(keys).values(**row, created_at=now()))
    return key_id, key


def key_from(unguessable: bytes) -> str:
    return f"reaas_{unguessable[:KEY_BYTES].hex()}"


def list_keys(connection: Connection, account: str | None = None) -> list[KeyRow]:
    query = _KEYS if account is None else _KEYS.where(accounts.c.name == account)
    return [KeyRow.of(row) for row in connection.execute(query)]


def find_key(connection: Connection, id_or_key: str) -> KeyRow | None:
    row = connection.execute(_KEYS.where(_named(id_or_key))).first()
    return KeyRow.of(row) if row else None


def has_ended(key: KeyRow) -> bool:
    return bool(key.revoked_at or (key.expires_at and key.expires_at <= now()))


def revoke_key(connection: Connection, id_or_key: str) -> None:
    unrevoked = update(keys).where(_named(id_or_key), keys.c.revoked_at.is_(None))
    connection.execute(unrevoked.values(revoked_at=now()))


def expire_key(connection: Connection, key_id: str, at: datetime) -> None:
    connection.execute(update(keys).filter_by(id=key_id).values(expires_at=at))


def _named(id_or_key: str) -> Any:
    return or_(keys.c.id == id_or_key, keys.c.digest == _digest(id_or_key))


def _update(connection: Connection, name: str, values: dict[str, Any]) -> None:
    if not connection.execute(update(accounts).filter_by(name=name).values(values)).rowcount:
        raise not_found("account", name)


def _digest(key: str) -> str:
    # A key has 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def begin_session(connection: Connection, key_id: str) -> str:
    """Return its cookie: a random token, signed with the key's digest.

    Only the token's hash is stored, so reading the database, or a backup, does not give one.
    """
    connection.execute(delete(admin_sessions).where(admin_sessions.c.expires_at <= now()))
    token = secrets.token_urlsafe(32)
    row = {"digest": _token_digest(token), "key_id": key_id, "expires_at": now() + SESSION_LIFE}
    connection.execute(insert(admin_sessions), row)
    key_digest = connection.execute(select(keys.c.digest).filter_by(id=key_id)).scalar_one()
    return _signer(key_digest).sign(token).decode()


def session_holder(connection: Connection, cookie: str) -> Caller | None:
    """Whose cookie this is, while its key still works."""
    row = connection.execute(
        CALLERS.add_columns(keys.c.digest)
        .join(admin_sessions)
        .where(admin_sessions.c.digest == _token_digest(cookie))
        .where(admin_sessions.c.expires_at > now()),
        {"now": now()},
    ).first()
    return Caller(*row[:-1]) if row and _signer(row.digest).validate(cookie) else None


def end_session(connection: Connection, cookie: str) -> None:
    connection.execute(delete(admin_sessions).filter_by(digest=_token_digest(cookie)))


def _token_digest(cookie: str) -> str:
    return _digest(cookie.partition(".")[0])


def _signer(key_digest: str) -> Signer:
    return Signer(key_digest, salt="admin session", digest_method=hashlib.sha256)
