"""Registering encoders. Only this loads torch, and only when there is a file to examine."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from db.catalog import encoders
from db.database import Database
from db.rows import EncoderRow
from db.storage.encoder_files import stage_file
from kinds.facts import EncoderFacts
from models import bundled
from models.encoder import EXAMINATION, EncoderError

if TYPE_CHECKING:
    from models.registration import PreparedEncoder


def register(
    database: Database, name: str, prepared: "PreparedEncoder", accounts: Sequence[str] = ()
) -> None:
    """The name appears only once all of the file is stored."""
    file = stage_file(database, prepared.content)
    with database.writing() as connection:
        encoders.add_encoder(
            connection, name, prepared.digest, file, prepared.facts, prepared.terms, accounts
        )


def refresh(database: Database, encoder: EncoderRow) -> EncoderFacts:
    """Examine a stored encoder again, on this release and machine."""
    from models.files import load_encoder
    from models.registration import examined

    with database.reading() as connection:
        loaded = load_encoder(encoders.read_encoder_file(connection, encoder.digest))
    prepared = examined(loaded)
    if prepared.digest != encoder.digest:
        raise EncoderError("its stored file does not match its digest; restore it from a backup")
    file = stage_file(database, prepared.content)
    with database.writing() as connection:
        encoders.refresh_encoder(connection, encoder.digest, file, prepared.facts)
    return prepared.facts


def outdated_encoders(database: Database) -> list[EncoderRow]:
    """Those that an earlier release examined."""
    with database.reading() as connection:
        served = encoders.served_encoders(connection)
    return [encoder for encoder in served if encoder.facts.version < EXAMINATION]


def unregistered_bundles(database: Database) -> list[tuple[str, Path, str]]:
    """The name, path and SHA-256 of each bundled file that this database has never seen."""
    with database.reading() as connection:
        known = encoders.known_bundles(connection)
    files = [
        (name, path, hashlib.sha256(path.read_bytes()).hexdigest())
        for name, path in bundled.bundled_encoders()
    ]
    return [file for file in files if file[2] not in known]


def register_bundles(database: Database) -> list[str]:
    registered = []
    for name, path, bundle_digest in unregistered_bundles(database):
        from models.registration import prepare_encoder

        prepared = prepare_encoder(path)
        with database.writing() as connection:
            encoders.make_way_for_bundle(connection, name, prepared.digest)
            encoders.add_encoder(
                connection, name, prepared.digest, prepared.content, prepared.facts, prepared.terms
            )
            rank = encoders.LAST_RESORT if name in bundled.LAST_RESORTS else encoders.BUNDLED
            encoders.mark_bundled(connection, name, bundle_digest, rank)
        registered.append(name)
    return registered
