"""The keys that sign certificates. The newest signs; the others keep only their public half."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection, func, literal, select, update

from db.database import Database, now, upsert
from db.errors import not_found
from db.rows import TypedRow
from db.tables import Moment, signing_keys
from reaas.schemas import KeySet, PublicKey

_NEWEST_FIRST = select(signing_keys).order_by(signing_keys.c.number.desc())
_CURRENT = _NEWEST_FIRST.limit(1)
_PUBLIC = _NEWEST_FIRST.with_only_columns(
    *signing_keys.c["id", "public_key", "created_at", "revoked_at"]
)


@dataclass(frozen=True)
class PublicKeyRow(TypedRow):
    id: str
    public_key: str
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True)
class Signer:
    key_id: str
    _key: Ed25519PrivateKey = field(repr=False)

    def sign(self, claims: dict[str, Any]) -> str:
        """A compact JWS."""
        payload = json.dumps(claims, allow_nan=False, separators=(",", ":")).encode()
        return jwt.api_jws.encode(payload, self._key, "EdDSA", {"kid": self.key_id})


def current_signer(database: Database) -> Signer:
    """The first key is made when it is first needed."""
    with database.reading() as connection:
        row = connection.execute(_CURRENT).first()
    if row is None:
        with database.writing() as connection:
            _add_key(connection, 1)
            row = connection.execute(_CURRENT).one()
    return _signer(row.id, bytes(row.private_key))


def public_keys(connection: Connection) -> list[PublicKeyRow]:
    """The one that signs comes first."""
    return [PublicKeyRow.of(row) for row in connection.execute(_PUBLIC)]


def key_set(database: Database) -> KeySet:
    """The keys whose certificates are to be trusted."""
    current_signer(database)  # so that a reviewer can note the key before anything is signed
    with database.reading() as connection:
        trusted = [key for key in public_keys(connection) if not key.revoked_at]
    return KeySet(keys=[PublicKey(kid=key.id, x=key.public_key) for key in trusted])


def rotate_key(connection: Connection) -> str:
    """Sign with a new key from now on, drop the older private keys, and return its id."""
    number = (connection.scalar(select(func.max(signing_keys.c.number))) or 0) + 1
    _add_key(connection, number)
    older = update(signing_keys).where(signing_keys.c.number < number)
    connection.execute(older.values(private_key=None))
    return public_keys(connection)[0].id


def revoke_key(connection: Connection, key_id: str) -> str:
    """Stop publishing a key, and replace it if it signs. Returns the id of the one that signs."""
    revoked_at = func.coalesce(signing_keys.c.revoked_at, literal(now(), Moment))
    revoke = update(signing_keys).filter_by(id=key_id).values(revoked_at=revoked_at)
    if not connection.execute(revoke).rowcount:
        raise not_found("signing key", key_id)
    newest = public_keys(connection)[0]
    return rotate_key(connection) if newest.revoked_at else newest.id


def _add_key(connection: Connection, number: int) -> None:
    """Of two that try at once, one adds the key."""
    key = Ed25519PrivateKey.generate()
    public = _base64(key.public_key().public_bytes_raw())
    canonical = f'{{"crv":"Ed25519","kty":"OKP","x":"{public}"}}'  # RFC 7638
    row = {"number": number, "id": _base64(hashlib.sha256(canonical.encode()).digest())}
    row |= {"public_key": public, "private_key": key.private_bytes_raw(), "created_at": now()}
    connection.execute(upsert(connection.dialect.name, signing_keys).on_conflict_do_nothing(), row)


@lru_cache(maxsize=1)
def _signer(key_id: str, private_key: bytes) -> Signer:
    return Signer(key_id, Ed25519PrivateKey.from_private_bytes(private_key))


def _base64(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()
