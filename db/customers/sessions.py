"""Sessions of the pages. They are rows, so that every API process knows them.

A cookie is a random token, signed with its key's digest. Only the token's hash is stored, so
reading the database, or a backup, is not enough to make one.
"""

import hashlib
import secrets
from datetime import timedelta

from itsdangerous import Signer
from sqlalchemy import Connection, delete, insert, select

from db.customers.accounts import CALLERS, Caller
from db.database import now
from db.tables import admin_sessions, keys

LIFE = timedelta(hours=12)


def begin_session(connection: Connection, key_id: str) -> str:
    """Return the new session's cookie."""
    connection.execute(delete(admin_sessions).where(admin_sessions.c.expires_at <= now()))
    token = secrets.token_urlsafe(32)
    row = {"digest": _token_digest(token), "key_id": key_id, "expires_at": now() + LIFE}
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
    return hashlib.sha256(cookie.partition(".")[0].encode()).hexdigest()


def _signer(key_digest: str) -> Signer:
    return Signer(key_digest, salt="admin session", digest_method=hashlib.sha256)
