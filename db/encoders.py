"""Registered encoders: their names, what the API knows of them, and their files."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, case, func, insert, select, update

from db.database import now, upsert
from db.errors import invalid, not_found
from db.tables import encoder_files, encoders

# An encoder that the operator chose as the default ranks above both. Of equals, the older wins.
ADDED, BUNDLED = 0, 1

_IN_SERVICE = encoders.c.retired_at.is_(None)
_SERVED = select(encoders).where(_IN_SERVICE).order_by(encoders.c.precedence.desc(), encoders.c.id)


def served_encoders(connection: Connection) -> Sequence[Row]:
    """The encoders that take new jobs. The first of each modality is its default."""
    return connection.execute(_SERVED).all()


def default_names(served: Sequence[Row]) -> set[str]:
    return set({encoder.modality: encoder.name for encoder in reversed(served)}.values())


def resolve_encoder(connection: Connection, name: str | None, modality: str) -> Row:
    """The encoder with this name or digest, or else the modality's default."""
    served = served_encoders(connection)
    for encoder in served:
        if name in (encoder.name, encoder.digest) or (not name and encoder.modality == modality):
            if encoder.modality != modality:
                raise invalid("encoder", f"{name!r} takes {encoder.modality}, not {modality}")
            return encoder
    if not name:
        raise invalid("encoder", f"this service has no {modality} encoder")
    names = ", ".join(encoder.name for encoder in served) or "none"
    raise invalid("encoder", f"there is no encoder {name!r}; this service has: {names}")


def read_encoder_file(connection: Connection, digest: str) -> bytes:
    query = select(encoder_files.c.content).where(encoder_files.c.digest == digest)
    return connection.execute(query).scalar_one()


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name) or name == "auto":
        raise invalid("name", "an encoder's name is 1 to 63 letters, digits or ._- and not 'auto'")


def add_encoder(
    connection: Connection, name: str, digest: str, content: bytes, facts: dict[str, Any]
) -> None:
    """Register a file under a name. Doing the same again changes nothing."""
    taken_by = connection.scalar(select(encoders.c.digest).filter_by(name=name).where(_IN_SERVICE))
    if taken_by == digest:
        return
    if taken_by:
        raise invalid(
            "name", f"another encoder is called {name!r}: retire it, or choose a new name"
        )
    file = {"digest": digest, "content": content}
    connection.execute(
        upsert(connection.dialect.name, encoder_files).on_conflict_do_nothing(), file
    )
    row = {"name": name, "digest": digest, "modality": facts["modality"], "facts": facts}
    connection.execute(insert(encoders).values(**row, precedence=ADDED, created_at=now()))


def known_bundles(connection: Connection) -> set[str]:
    """Digests of the bundled files registered so far. A retired one stays retired."""
    return set(connection.scalars(select(encoders.c.bundle_digest)))


def make_way_for_bundle(connection: Connection, name: str, digest: str) -> None:
    """Rename the encoder that has a new bundled file's name: saved heads still need it."""
    query = select(encoders).filter_by(name=name).where(_IN_SERVICE, encoders.c.digest != digest)
    if old := connection.execute(query).first():
        precedence = ADDED if old.precedence == BUNDLED else old.precedence
        _update(connection, name, name=f"{name}-{old.digest[-8:]}", precedence=precedence)


def mark_bundled(connection: Connection, name: str, bundle_digest: str) -> None:
    precedence = case((encoders.c.precedence == ADDED, BUNDLED), else_=encoders.c.precedence)
    _update(connection, name, bundle_digest=bundle_digest, precedence=precedence)


def make_default(connection: Connection, name: str) -> None:
    highest = connection.scalar(select(func.max(encoders.c.precedence))) or ADDED
    _update(connection, name, precedence=max(highest, BUNDLED) + 1)


def retire_encoder(connection: Connection, name: str) -> None:
    """Take no more jobs for it. Its file stays, for the jobs already accepted."""
    _update(connection, name, retired_at=now())


def _update(connection: Connection, called: str, **values: Any) -> None:
    query = update(encoders).where(encoders.c.name == called, _IN_SERVICE).values(values)
    if not connection.execute(query).rowcount:
        raise not_found("encoder", called)
