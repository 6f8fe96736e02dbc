"""Encoders' files, which are stored in pieces: one may take gigabytes."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection, bindparam, delete, exc, insert, select, update

from db.database import Database, new_id, now, upsert
from db.rows import TypedRow
from db.storage.blobs import piece_key, store_of
from db.tables import encoder_files, loose_files
from reaas.errors import ReaasError

PIECE_BYTES = 4 << 20  # part of the stored format
LOOSE_LIFE = timedelta(hours=1)  # ample to finish writing a file, or reading a replaced one

_FIND = select(encoder_files).filter_by(digest=bindparam("digest"))


@dataclass(frozen=True)
class StoredFile(TypedRow):
    file_id: str
    bytes: int

    @property
    def keys(self) -> list[str]:
        return [piece_key(self.file_id, n) for n in range(-(-self.bytes // PIECE_BYTES))]


def stage_file(database: Database, content: bytes) -> StoredFile:
    """Write a file ahead of its registration, a piece per transaction.

    In one transaction, a large file would hold up SQLite's other writers until leases ran out.
    """
    file = StoredFile(new_id("file"), len(content))
    with database.writing() as connection:
        loosen(connection, file)
    for key, piece in _pieces(file, content):
        with database.writing() as connection:
            store_of(connection).put(connection, key, piece)
    return file


def keep_file(
    connection: Connection, digest: str, content: bytes | StoredFile, replace: bool = False
) -> None:
    """Make this a digest's file, unless it has one and `replace` is false."""
    this = encoder_files.c.digest == digest
    old = connection.execute(select(encoder_files).where(this).with_for_update()).first()
    if old and not replace:
        return
    if isinstance(content, StoredFile):
        file = content
        staged = delete(loose_files).filter_by(file_id=file.file_id)
        if not connection.execute(staged.where(loose_files.c.expires_at > now())).rowcount:
            raise ReaasError("storing the encoder's file took too long; try again")
    else:
        file = StoredFile(new_id("file"), len(content))
        for key, piece in _pieces(file, content):
            store_of(connection).put(connection, key, piece)
    if old:
        connection.execute(update(encoder_files).where(this).values(vars(file)))
        loosen(connection, StoredFile.of(old))
        return
    add = upsert(connection.dialect.name, encoder_files).on_conflict_do_nothing()
    if not connection.scalar(add.values(digest=digest, **vars(file)).returning(this)):
        loosen(connection, file)  # another registration came first


def loosen(connection: Connection, file: StoredFile, at_once: bool = False) -> None:
    expiry = now() if at_once else now() + LOOSE_LIFE
    connection.execute(insert(loose_files).values(**vars(file), expires_at=expiry))


def find_file(connection: Connection, digest: str) -> StoredFile:
    if row := connection.execute(_FIND, {"digest": digest}).first():
        return StoredFile.of(row)
    raise exc.NoResultFound(f"there is no file {digest}")


def read_file(connection: Connection, file: StoredFile) -> bytes:
    content = io.BytesIO()  # unlike a join, it never holds the file twice
    for key in file.keys:
        content.write(store_of(connection).get(connection, [key])[key])
    return content.getvalue()


def _pieces(file: StoredFile, content: bytes) -> Iterator[tuple[str, memoryview]]:
    for number, key in enumerate(file.keys):
        yield key, memoryview(content)[number * PIECE_BYTES : (number + 1) * PIECE_BYTES]
