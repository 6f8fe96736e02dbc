"""A job's own files: a training's report and, while it runs, its journal."""

from collections.abc import Mapping

from sqlalchemy import Connection, delete, select

from db.storage.encoder_files import StoredFile, keep_file, loosen
from db.tables import encoder_files

JOURNAL = "journal/"  # how the names of its files begin


def keep_job_files(connection: Connection, job_id: str, files: Mapping[str, StoredFile]) -> None:
    """They come from `stage_file`."""
    for name, file in files.items():
        keep_file(connection, f"{job_id}/{name}", file)


def find_job_file(connection: Connection, job_id: str, name: str) -> StoredFile | None:
    row = connection.execute(select(encoder_files).filter_by(digest=f"{job_id}/{name}")).first()
    return StoredFile.of(row) if row else None


def drop_job_files(connection: Connection, job_id: str, folder: str = "") -> None:
    """The sweep then removes their pieces."""
    own = encoder_files.c.digest.startswith(f"{job_id}/{folder}", autoescape=True)
    for file in connection.execute(delete(encoder_files).where(own).returning(encoder_files)).all():
        loosen(connection, StoredFile.of(file), at_once=True)
