"""What a worker's process keeps between chunks: encoders, heads, and a thread for its leases."""

import gc
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import structlog
from celery import Celery
from sqlalchemy.exc import NoResultFound

from db.database import Database, cause_of
from db.queue import leases
from db.rows import ChunkRow
from db.storage.encoder_files import StoredFile, find_file, read_file
from models.encoder import OPTIONAL_METHODS, installed_optional_methods
from tasks.config import Config

LONGEST_PAUSE = 2.0  # between renewals, and so before a cancel is noticed
_LEAST_HEAD_BYTES = 100_000  # what a head is counted as, so that tiny ones cannot pile up

log = structlog.get_logger()


class LeaseLost(BaseException):
    """The job was cancelled, or the chunk is another worker's. No runner may swallow this."""


class Renewer:
    """Renews a process's leases from one thread, which ends when it finds none to renew."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database, self._seconds = database, seconds
        self._held: dict[threading.Event, ChunkRow] = {}  # by the sign that its lease is lost
        self._lock, self._is_running = threading.Lock(), False

    @contextmanager
    def keeping(self, chunk: ChunkRow) -> Iterator[Callable[[], None]]:
        """Gives a checkpoint that raises once the lease is lost."""
        lost = threading.Event()

        def checkpoint() -> None:
            if lost.is_set():
                raise LeaseLost

        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._renew, name="lease", daemon=True).start()
            self._held[lost], self._is_running = chunk, True
        try:
            yield checkpoint
        finally:
            with self._lock:
                del self._held[lost]

    def _renew(self) -> None:
        while True:
            time.sleep(min(self._seconds / 4, LONGEST_PAUSE))
            with self._lock:
                held = self._held.copy()
                self._is_running = bool(held)
            if not held:
                return
            for lost, chunk in held.items():
                try:
                    with self._database.writing() as connection:
                        if not leases.renew_lease(connection, chunk, self._seconds):
                            lost.set()
                except Exception as error:  # the thread must live on, for the chunks to come
                    log.warning("lease not renewed", job_id=chunk.job_id, error=cause_of(error))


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
        found = self._loaded.pop(classifier_id, None)
        size, head = found or self._load(classifier_id)
        room = self._most_bytes - size
        while self._loaded and sum(held for held, _ in self._loaded.values()) > room:
            del self._loaded[next(iter(self._loaded))]
        self._loaded[classifier_id] = size, head
        return head

    def _load(self, classifier_id: str) -> tuple[int, Any]:
        from models.hosting import load_hosted_head

        try:
            with self._database.reading() as connection:
                content = read_file(connection, find_file(connection, classifier_id))
        except NoResultFound:  # its job has ended since it was claimed
            raise LeaseLost from None
        return max(len(content), _LEAST_HEAD_BYTES), load_hosted_head(content)


class Workplace:
    def __init__(self, config: Config, database: Database, missing: tuple[str, ...]) -> None:
        self.config, self.database, self.missing_methods = config, database, missing
        self.encoders = LoadedEncoders(database, config.loaded_encoder_bytes)
        self.heads = LoadedHeads(database, config.max_head_bytes)
        self.renewer = Renewer(database, config.lease_seconds)


@cache
def workplace(app: Celery) -> Workplace:
    """What each process of a worker builds once, from the Celery app's configuration."""
    config = Config(**app.conf.reaas)
    missing = sorted(OPTIONAL_METHODS.keys() - installed_optional_methods())
    return Workplace(config, config.connect(), tuple(missing))
