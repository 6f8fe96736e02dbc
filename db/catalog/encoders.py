"""Registered encoders: their names, what the API knows of them, and their files."""

import re
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row, case, func, insert, select, update

from db import tables
from db.database import now
from db.errors import invalid, not_found
from db.rows import EncoderRow
from db.storage.encoder_files import StoredFile, find_file, keep_file, read_file
from db.tables import encoders
from kinds.facts import EncoderFacts, restricts_use
from reaas.schemas import Encoder

# An encoder that the operator chose as the default ranks above these.
LAST_RESORT, ADDED, BUNDLED = -1, 0, 1

_IN_SERVICE = encoders.c.retired_at.is_(None)
_SERVED = select(encoders).where(_IN_SERVICE)


def served_encoders(connection: Connection, account: str | None = None) -> list[EncoderRow]:
    """The encoders that take this account's new jobs, or anyone's, in order of rank.

    A modality's default is its first public one. Of equal precedence, one with F2IPerturb ranks
    first, since programs that name no encoder count on it, and then the older.
    """
    rows = sorted(
        connection.execute(_SERVED).all(),
        key=lambda row: (bool(row.accounts), -row.precedence, not row.facts["methods"], row.id),
    )
    defaults = {row.modality: row.id for row in reversed(rows) if not row.accounts}
    return [
        _typed(row, is_default=defaults.get(row.modality) == row.id)
        for row in rows
        if account is None or not row.accounts or account in row.accounts
    ]


def registered_as(connection: Connection, name: str, digest: str) -> EncoderRow:
    """For a job that was accepted: the encoder may since have been renamed or retired."""
    newest = select(encoders).filter_by(digest=digest).order_by(encoders.c.id.desc()).limit(1)
    return _typed(connection.execute(newest).one(), name=name, is_default=False)


def resolve_encoder(
    connection: Connection, name: str | None, modality: str, account: str | None = None
) -> EncoderRow:
    """The encoder with this name or digest, or else the modality's default."""
    served = served_encoders(connection, account)
    for encoder in served:
        is_default = encoder.is_default and encoder.modality == modality
        if name in (encoder.name, encoder.digest) or (not name and is_default):
            if encoder.modality != modality:
                raise invalid("encoder", f"{name!r} takes {encoder.modality}, not {modality}")
            return encoder
    names = ", ".join(encoder.name for encoder in served) or "none"
    if name:
        raise invalid("encoder", f"there is no encoder {name!r}; this service has: {names}")
    raise invalid("encoder", f"this service has no {modality} encoder by default; it has: {names}")


def describe(encoder: EncoderRow, missing: Collection[str] = ()) -> Encoder:
    """`missing` are the methods that no worker has."""
    facts = encoder.facts
    offers = facts.offers.items()
    costs = {work: seconds for work, seconds in offers if work.partition("/")[2] not in missing}
    return Encoder(
        **vars(facts) | {"methods": [name for name in facts.methods if name not in missing]},
        name=encoder.name,
        digest=encoder.digest,
        modality=encoder.modality,
        terms=encoder.terms,
        restricted=restricts_use(encoder.terms),
        default=encoder.is_default,
        kinds=facts.kinds,
        verifiers=facts.verifiers,
        default_verifier=facts.default_verifier,
        seconds_per_input=costs,
    )


def read_encoder_file(connection: Connection, digest: str) -> bytes:
    return read_file(connection, find_file(connection, digest))


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name) or name == "auto":
        raise invalid("name", "an encoder's name is 1 to 63 letters, digits or ._- and not 'auto'")


def check_accounts(connection: Connection, accounts: Sequence[str]) -> None:
    names = tables.accounts.c.name
    known = set(connection.scalars(select(names).where(names.in_(accounts))))
    for account in accounts:
        if account not in known:
            raise not_found("account", account)


def add_encoder(
    connection: Connection,
    name: str,
    digest: str,
    content: bytes | StoredFile,
    facts: EncoderFacts,
    terms: str | None = None,
    accounts: Sequence[str] = (),
) -> None:
    """Register a file under a name, for these accounts or else for all.

    Doing it again changes only who sees it. Pass a large file through `stage_file` first.
    """
    check_accounts(connection, accounts)
    audience = sorted(set(accounts)) or None
    if old := connection.execute(_SERVED.filter_by(name=name)).first():
        if old.digest != digest:
            message = f"another encoder is called {name!r}: retire it, or choose a new name"
            raise invalid("name", message)
        if old.accounts == audience:
            return
        # It joins the ranks anew, so that becoming public takes no other's place as the default.
        retire_encoder(connection, name)
        terms = terms or old.facts["terms"]
    keep_file(connection, digest, content)
    row: dict[str, Any] = {
        "name": name,
        "digest": digest,
        "modality": facts.modality,
        "accounts": audience,
    }
    row |= {"facts": _as_json(facts, terms), "precedence": ADDED, "created_at": now()}
    connection.execute(insert(encoders), row)


def refresh_encoder(
    connection: Connection, digest: str, content: bytes | StoredFile, facts: EncoderFacts
) -> None:
    """Replace a digest's file, and its facts under every name. Terms, accounts and rank stay."""
    rows = connection.execute(select(encoders).filter_by(digest=digest)).all()
    if not rows:
        raise not_found("encoder", digest)
    keep_file(connection, digest, content, replace=True)
    for row in rows:
        renewed = _as_json(facts, row.facts["terms"])
        connection.execute(update(encoders).filter_by(id=row.id).values(facts=renewed))


def known_bundles(connection: Connection) -> set[str]:
    """Digests of the bundled files registered so far. A retired one stays retired."""
    return set(connection.scalars(select(encoders.c.bundle_digest)))


def make_way_for_bundle(connection: Connection, name: str, digest: str) -> None:
    """Rename the encoder that has a new bundled file's name: saved heads still need it."""
    query = _SERVED.filter_by(name=name).where(encoders.c.digest != digest)
    if old := connection.execute(query).first():
        precedence = ADDED if old.precedence == BUNDLED else old.precedence
        _update(connection, name, name=f"{name}-{old.digest[-8:]}", precedence=precedence)


def mark_bundled(
    connection: Connection, name: str, bundle_digest: str, rank: int = BUNDLED
) -> None:
    precedence = case((encoders.c.precedence == ADDED, rank), else_=encoders.c.precedence)
    _update(connection, name, bundle_digest=bundle_digest, precedence=precedence)


def make_default(connection: Connection, name: str) -> None:
    if connection.scalar(_SERVED.filter_by(name=name).with_only_columns(encoders.c.accounts)):
        raise invalid("name", f"{name!r} is private to some accounts, so it cannot be the default")
    highest = connection.scalar(select(func.max(encoders.c.precedence))) or ADDED
    _update(connection, name, precedence=max(highest, BUNDLED) + 1)


def retire_encoder(connection: Connection, name: str) -> None:
    """Take no more jobs for it. Its file stays, for the jobs already accepted."""
    _update(connection, name, retired_at=now())


def _typed(row: Row, **known: Any) -> EncoderRow:
    facts, terms = EncoderFacts.from_json(row.facts), row.facts["terms"]
    return EncoderRow.of(row, facts=facts, terms=terms, accounts=row.accounts or [], **known)


def _as_json(facts: EncoderFacts, terms: str | None) -> dict[str, Any]:
    return asdict(facts) | {"terms": terms or None}


def _update(connection: Connection, called: str, **values: Any) -> None:
    query = update(encoders).where(encoders.c.name == called, _IN_SERVICE).values(values)
    if not connection.execute(query).rowcount:
        raise not_found("encoder", called)
