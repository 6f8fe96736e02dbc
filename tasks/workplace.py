"""What a worker's process keeps between chunks: encoders, heads, its speed, and its threads."""

import gc
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import structlog
from celery import Celery
from sqlalchemy.exc import NoResultFound

from db.database import OUTAGES, Database, cause_of
from db.queue import leases
from db.queue.fairness import NOTICEABLE_SECONDS
from db.rows import ChunkRow, JobRow
from db.storage.encoder_files import StoredFile, find_file, read_file
from models.encoder import OPTIONAL_METHODS, installed_optional_methods
from tasks.config import Config
from tasks.turns import Loader

RETRY_PAUSE = 0.5
LONGEST_PAUSE = 2.0  # between renewals, and so before a cancel is noticed
_LEAST_HEAD_BYTES = 100_000  # what a head is counted as, so that tiny ones cannot pile up
MOST_CHUNKS = 6  # that one process holds in memory at once
_SPEEDS_KEPT = 1000

Loading = Callable[[Hashable, Callable[[], Any]], Any]  # given a load and its name, it runs it

log = structlog.get_logger()


class LeaseLost(BaseException):
    """The job was cancelled, or the chunk is another worker's. No runner may swallow this."""

    seconds = 0.0  # of work that goes to waste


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


class Speeds:
    """How many estimated seconds this process gets through in one: on a GPU, dozens.

    Each account's work is timed apart, so that its odd inputs size nobody else's chunks.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._sums: dict[Hashable, tuple[float, float]] = {}  # in order of last change

    def chunk_seconds(self, job: JobRow) -> float:
        """How much of a job's estimate makes one chunk here."""
        estimated, measured = self._sums.get(self._work(job), (0.0, 0.0))
        speed = (job.pace * estimated + NOTICEABLE_SECONDS) / (measured + NOTICEABLE_SECONDS)
        # Inputs that ended early say little of the next, and a chunk must meet its deadline.
        return min(self._config.chunk_seconds * speed, self._config.max_input_seconds)

    def learn(self, job: JobRow, estimated: float, measured: float) -> None:
        """From a chunk, which counts as much as all before it."""
        if max(estimated, measured) >= NOTICEABLE_SECONDS:
            before = self._sums.pop(work := self._work(job), (0.0, 0.0))
            self._sums[work] = before[0] / 2 + estimated / job.pace, before[1] / 2 + measured
            if len(self._sums) > _SPEEDS_KEPT:
                del self._sums[next(iter(self._sums))]

    @staticmethod
    def _work(job: JobRow) -> Hashable:
        return job.account_id, job.encoder_digest, job.kind, job.method


def _at_once(name: Hashable, load: Callable[[], Any]) -> Any:
    return load()


class LoadedEncoders:
    """Holds encoders whose files total `most_bytes`, or else just one. The least recent go first.

    They are known by their files, so that a refreshed encoder is loaded again.
    """

    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._loaded: dict[StoredFile, Any] = {}  # in order of last use
        self._uses: dict[StoredFile, set[Hashable]] = {}

    def get(self, digest: str, device: str) -> Any:
        with self._database.reading() as connection:
            file = find_file(connection, digest)
        return self.of_file(file, device)

    def of_file(self, file: StoredFile, device: str, loading: Loading = _at_once) -> Any:
        encoder = self._loaded.pop(file, None)
        if encoder is None:
            self._make_room(file.bytes)
            encoder, self._uses[file] = loading(file, partial(self._load, file, device)), set()
        self._loaded[file] = encoder
        return encoder

    def uses(self, file: StoredFile) -> set[Hashable]:
        """What it has been used for since it was loaded. The caller adds to it."""
        return self._uses[file]

    def _make_room(self, size: int) -> None:
        while self._loaded and sum(held.bytes for held in self._loaded) > self._most_bytes - size:
            del self._loaded[next(iter(self._loaded))]
            gc.collect()  # a network may refer to itself

    def _load(self, file: StoredFile, device: str) -> Any:
        from models.files import load_encoder  # torch loads here, on a child's first chunk

        with self._database.reading() as connection:
            content = read_file(connection, file)
        encoder = load_encoder(content, device)
        _ = encoder.dimension  # a pretrained network is built when it is first asked
        return encoder


class LoadedHeads:
    """Holds heads whose files total `most_bytes`, or else just one. A version never changes."""

    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._loaded: dict[str, tuple[int, Any]] = {}  # bytes and head, in order of last use

    def get(self, classifier_id: str, loading: Loading = _at_once) -> Any:
        found = self._loaded.pop(classifier_id, None)
        size, head = found or loading(classifier_id, partial(self._load, classifier_id))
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
        self.speeds, self.loader = Speeds(config), Loader()
        self.threads = ThreadPoolExecutor(MOST_CHUNKS, "chunk")

    def persist(self, change: Callable[..., Any], *arguments: Any) -> Any:
        """Outlast a short outage rather than lose work done. The fence makes a repeat harmless."""
        deadline = time.monotonic() + self.config.lease_seconds
        while True:
            try:
                with self.database.writing() as connection:
                    return change(connection, *arguments)
            except OUTAGES:
                if time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_PAUSE)


@cache
def workplace(app: Celery) -> Workplace:
    """What each process of a worker builds once, from the Celery app's configuration."""
    config = Config(**app.conf.reaas)
    missing = sorted(OPTIONAL_METHODS.keys() - installed_optional_methods())
    return Workplace(config, config.connect(), tuple(missing))
