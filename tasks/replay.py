"""The pipeline's `Service` in a training's step: it answers from what was bought, or else stops."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from db.catalog import encoders
from db.database import OUTAGES
from db.queue import fairness, trainings
from db.queue.jobs import PURCHASE_MARK, SELECTED, NewJob
from db.queue.trainings import Purchase
from db.rows import JobRow
from db.storage import blocks, results, uploads
from db.storage.encoder_files import read_file
from db.storage.job_files import JOURNAL, find_job_file
from kinds.planning import plan_job
from kinds.registry import KINDS
from reaas import schemas
from reaas.data import Dataset
from reaas.progress import Counter, Progress, Tick
from reaas.sdk.journal import Journal, fingerprint
from reaas.sdk.results import Results
from tasks.queue import QUICK, SEARCH
from tasks.workplace import LeaseLost, Workplace

SHOWN_EVERY = 1.0  # seconds


class Paused(BaseException):
    """The step ends here, for a purchase or to let other work have a turn."""

    def __init__(self, purchase: Purchase | None = None) -> None:
        self.purchase = purchase


class Replay:
    def __init__(
        self,
        place: Workplace,
        job: JobRow,
        folder: Path,
        checkpoint: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._database, self._config, self._job = place.database, place.config, job
        self._checkpoint, self._clock = checkpoint, clock
        self._started = self._caught_up = clock()
        self._shown_at = monotonic()
        self._places: dict[str, dict[str, int]] = {}  # by upload, each id's index
        self._counted: set[str] = set()
        self.fitted: dict[str, Path] = {}  # what this step has added to the journal
        self.progress: Progress = _Stages(self)
        self.journal: Journal = _StoredJournal(folder, self)
        self.journal.run = job.id

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    @property
    def new_seconds(self) -> float:
        """Since it last took something that an earlier step had left."""
        return self._clock() - self._caught_up

    def open_upload(self, upload_id: str) -> Dataset:
        dataset = uploads.open_upload(self._database, upload_id, self._checkpoint)
        self._places[upload_id] = {name: index for index, name in enumerate(dataset.ids)}
        return dataset

    def run(
        self,
        label: str,
        kind: str,
        dataset: Dataset,
        encoder: schemas.Encoder,
        arguments: Sequence[Any] | None = None,
        **fields: Any,
    ) -> Results:
        """Equal requests share a purchase, whose `queries` only the first one counts."""
        self._checkpoint()
        wanted = [i for i in range(len(dataset)) if arguments is None or arguments[i] is not None]
        found = Results.blank(dataset.ids)
        if KINDS[kind].rows:
            found.samples = [None] * len(dataset)
        if not wanted:
            return found
        inputs = dataset.select(wanted)
        body = {name: value for name, value in fields.items() if value is not None}
        if arguments is not None:
            body[schemas.JOB_KINDS[kind].arguments_field or ""] = [arguments[i] for i in wanted]
        body = json.loads(json.dumps(body, default=np.generic.item))
        # Inputs that no upload holds are single words.
        named = [inputs.upload, inputs.ids] if inputs.upload else list(inputs)
        purchase_id = self._job.id + PURCHASE_MARK + fingerprint(kind, encoder.digest, named, body)
        with self._database.reading() as connection:
            bought = trainings.find_purchase(connection, purchase_id)
        if bought is None:
            raise Paused(Purchase(purchase_id, label, self._planned(kind, inputs, encoder, body)))
        if bought.status not in ("succeeded", "failed"):  # another worker has taken this step
            raise LeaseLost
        self._read(bought, wanted, found)
        found.queries = 0 if purchase_id in self._counted else bought.queries
        self._counted.add(purchase_id)
        self._catch_up()
        return found

    def blocks(self, count: int, size: int) -> list[list[int]]:
        """One, so that more inputs take no more steps. Rows are read only as they are used."""
        return [[*range(count)]]

    def tick(self, stage: str, done: int, total: int) -> None:
        self._checkpoint()
        if monotonic() - self._shown_at > SHOWN_EVERY:
            with suppress(*OUTAGES), self._database.writing(durable=False) as connection:
                trainings.show_stage(connection, self._job.id, stage, done, total)
            self._shown_at = monotonic()

    def fetch(self, path: Path) -> None:
        """Copy a file of the stored journal to this path, if it has one of that name."""
        with self._database.reading() as connection:
            if file := find_job_file(connection, self._job.id, JOURNAL + path.name):
                path.write_bytes(read_file(connection, file))
                self._catch_up()

    def note_fitted(self, path: Path) -> None:
        """A long step ends here, unless coming back would cost over half of what it has done."""
        self.fitted[JOURNAL + path.name] = path
        self._checkpoint()
        if self.new_seconds > max(
            self._config.chunk_seconds, 2 * (self._caught_up - self._started)
        ):
            raise Paused

    def _catch_up(self) -> None:
        if not self.fitted:
            self._caught_up = self._clock()

    def _planned(
        self, kind: str, inputs: Dataset, encoder: schemas.Encoder, body: dict[str, Any]
    ) -> NewJob:
        config, options = self._config, {}
        with self._database.reading() as connection:
            row = encoders.registered_as(connection, encoder.name, encoder.digest)
            pace_of = fairness.read_paces(connection, self._job.account_id)
            if inputs.upload:
                options[SELECTED] = [self._places[inputs.upload][name] for name in inputs.ids]
                sizes = uploads.read_sizes(connection, inputs.upload)[options[SELECTED]]
        own: list[blocks.Block] = []
        if not inputs.upload:
            own += blocks.pack_all(inputs, config.max_pixels)
            sizes = np.concatenate([block.sizes for block in own])
        asked = KINDS[kind](schemas.JOB_KINDS[kind](upload=self._job.upload_id, **body), row.facts)
        pace = pace_of(row.digest, kind, asked.method)
        plan = plan_job(asked, row.name, sizes, np.empty(0), config, config.chunk_seconds, pace)
        plan.options.update(options)
        queue = SEARCH if plan.is_slow else QUICK
        return NewJob(plan, row, {}, None, inputs.upload or own, queue, None)

    def _read(self, bought: JobRow, positions: list[int], into: Results) -> None:
        kind = KINDS[bought.kind]
        with self._database.reading() as connection:
            extents = results.finished_ranges(connection, bought.id)
            entries = list(results.all_entries(connection, bought.id))

        @lru_cache(maxsize=1)
        def vectors(start: int) -> np.ndarray:
            self._checkpoint()
            with self._database.reading() as connection:
                return np.array(results.read_parts(connection, bought.id, [start])[0].features)

        for position, entry in zip(positions, entries, strict=True):
            del entry["id"]
            if "error" in entry:
                into.errors[position] = entry["error"]
            else:
                into.values[position] = entry
        if kind.rows:
            places: list[tuple[int, slice] | None] = [None] * len(into.ids)
            for extent in extents:
                row = 0
                for position in positions[extent.start : extent.stop]:
                    if count := kind.rows.count_of(into.values[position]):
                        places[position] = extent.start, slice(row, row := row + count)
            into.samples = _StoredRows(places, vectors)  # type: ignore[assignment]
        elif kind.vectors:
            into.features = np.full((len(into.ids), bought.dimension), np.nan, np.float32)
            for extent in (extent for extent in extents if extent.vectors):
                into.features[positions[extent.start : extent.stop]] = vectors(extent.start)


class _StoredRows:
    """Each input's draws or views. Taken in order, one chunk's are in memory at a time."""

    def __init__(
        self, places: list[tuple[int, slice] | None], vectors: Callable[[int], np.ndarray]
    ) -> None:
        self._places, self._vectors = places, vectors

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: int) -> np.ndarray | None:
        place = self._places[position]
        return None if place is None else self._vectors(place[0])[place[1]]

    def __iter__(self) -> Iterator[np.ndarray | None]:
        return map(self.__getitem__, range(len(self)))


class _Stages(Progress):
    def __init__(self, replay: Replay) -> None:
        super().__init__(shown=False)
        self._tick = replay.tick

    def stage(self, label: str) -> Tick:
        return lambda done, total: self._tick(label, done, total)

    def counter(self, label: str) -> Counter:
        return lambda done: self._tick(label, done, 0)


class _StoredJournal(Journal):
    folder: Path

    def __init__(self, folder: Path, replay: Replay) -> None:
        super().__init__(folder)
        self._replay = replay
        folder.mkdir()

    def keep(self, name: str, write: Callable[[Path], object]) -> None:
        super().keep(name, write)
        self._replay.note_fitted(self.folder / name)

    def kept(self, name: str) -> Path | None:
        if not (self.folder / name).exists():
            self._replay.fetch(self.folder / name)
        return super().kept(name)
