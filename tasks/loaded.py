"""The encoders and hosted heads that a worker's process keeps loaded."""

import gc
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy.exc import NoResultFound

from db.database import Database
from db.storage.encoder_files import StoredFile, find_file, read_file
from tasks.lease import LeaseLost

_LEAST_HEAD_BYTES = 100_000  # what a head is counted as, so that tiny ones cannot pile up


class LoadedEncoders:
    """Holds encoders whose files total `most_bytes`, or else just one. The least recent go first.

    They are known by their files, so that a refreshed encoder is loaded again.
    """

    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._loaded: dict[StoredFile, Any] = {}  # in order of last use
        self._uses: dict[str, set[Hashable]] = {}

    def get(
        self, digest: str, device: str, loading: Callable[[], AbstractContextManager] = nullcontext
    ) -> Any:
        with self._database.reading() as connection:
            file = find_file(connection, digest)
        encoder = self._loaded.pop(file, None)
        if encoder is None:
            with loading():
                encoder, self._uses[digest] = self._load(file, device), set()
        self._loaded[file] = encoder
        return encoder

    def note_use(self, digest: str, use: Hashable) -> bool:
        """Says whether it is the first such use since the encoder was loaded."""
        is_first = use not in self._uses[digest]
        self._uses[digest].add(use)
        return is_first

    def _load(self, file: StoredFile, device: str) -> Any:
        from models.files import load_encoder  # torch loads here, on a child's first chunk

        room = self._most_bytes - file.bytes
        while self._loaded and sum(held.bytes for held in self._loaded) > room:
            del self._loaded[next(iter(self._loaded))]
            gc.collect()  # a network may refer to itself
        with self._database.reading() as connection:
            content = read_file(connection, file)
        return load_encoder(content, device)


class LoadedHeads:
    """Holds heads whose files total `most_bytes`, or else just one. A version never changes."""

    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._loaded: dict[str, tuple[int, Any]] = {}  # bytes and head, in order of last use

    def get(self, classifier_id: str) -> Any:
        found = self._loaded.pop(classifier_id, None) or self._load(classifier_id)
        while (
            self._loaded and found[0] + sum(n for n, _ in self._loaded.values()) > self._most_bytes
        ):
            del self._loaded[next(iter(self._loaded))]
        self._loaded[classifier_id] = found
        return found[1]

    def _load(self, classifier_id: str) -> tuple[int, Any]:
        from models.hosting import load_hosted_head

        try:
            with self._database.reading() as connection:
                content = read_file(connection, find_file(connection, classifier_id))
        except NoResultFound:  # its job has ended since it was claimed
            raise LeaseLost from None
        return max(len(content), _LEAST_HEAD_BYTES), load_hosted_head(content)
