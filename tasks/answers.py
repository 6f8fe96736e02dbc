"""From a leased chunk to its results: reading the inputs and calling the runner."""

import sys
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from db.catalog.classifiers import read_noise_secret
from db.queue import billing, jobs
from db.queue.leases import Claim, mark_loading
from db.storage import uploads
from db.storage.results import ResultPart, is_answered, queries_taken
from kinds.registry import KINDS
from models.runners import ChunkRequest, SharedFeatures, run_chunk, runner_of
from reaas.data import Batch, RawInput
from reaas.errors import InputError
from tasks.certificates import add_certificates
from tasks.turns import Turn
from tasks.workplace import LeaseLost, Workplace


def answer(
    place: Workplace, turn: Turn, device: str, checkpoint: Callable[[], None]
) -> tuple[ResultPart, float]:
    """The chunk's results, and the seconds to bill for them."""
    database, claim = place.database, turn.claim
    job, span, kind = claim.job, claim.chunk, KINDS[claim.job.kind]
    upload_id = job.upload_id or ""  # none, if the job was cancelled just now
    with database.reading() as connection:
        options = jobs.all_options(connection, job)
        if options and (selected := options.get(jobs.SELECTED)):
            indices = selected[span.start : span.stop]
            ids, inputs = uploads.read_selected(connection, upload_id, indices)
        else:
            ids, inputs = uploads.read_range(connection, upload_id, span.start, span.stop)
        secret = read_noise_secret(connection) if job.classifier_id else b""
    if len(ids) < len(span) or options is None:  # the job ended, and its inputs are being removed
        raise LeaseLost
    entries: list[dict[str, Any]] = [{"id": name} for name in ids]
    wanted = _sift(entries, inputs, span.arguments, kind.schema.argument_error)
    if not wanted:
        return ResultPart(span.start, entries), 0.0

    def fetch(indices: Sequence[int]) -> list[tuple[str, RawInput]]:
        with database.reading() as connection:
            found = uploads.read_scattered(connection, upload_id, indices)
        if len(found) < len(indices):
            raise LeaseLost
        return found

    def find_shared(names: Sequence[str]) -> dict[str, bytes]:
        with database.reading() as connection:
            return billing.read_shared(connection, job.id, names)

    encoder = place.encoders.of_file(claim.encoder_file, device, partial(_loading, place, turn))
    use, uses = (job.kind, job.method, job.classifier_id), place.encoders.uses(claim.encoder_file)
    if is_first := use not in uses:  # the runner's import is not the job's work
        place.loader.load(turn, use, partial(runner_of, job.kind, job.modality))
    load_head = partial(place.loader.load, turn)
    request = ChunkRequest(
        inputs=inputs if len(wanted) == len(ids) else _select(inputs, wanted),
        indices=[span.start + position for position in wanted],
        options=options | {"count": job.total},
        arguments=[span.arguments[position] for position in wanted] if span.arguments else (),
        limits=place.config.reader_limits,
        checkpoint=checkpoint,
        clock=turn.clock,
        fetch=fetch,
        head=job.classifier_id and place.heads.get(job.classifier_id, load_head),
        secret=secret,
        shared=SharedFeatures(find_shared),
    )
    meter = Meter(place, turn, device, is_first)
    try:
        result = run_chunk(job.kind, encoder, request)
    except LeaseLost as lost:
        lost.seconds = meter.bill(span.seconds)
        raise
    uses.add(use)
    for position, error, values in zip(wanted, result.errors, result.values, strict=True):
        entries[position] |= values if error is None else {"error": error}
    seconds = meter.bill(_quoted_seconds(claim, entries))
    is_typical = not (meter.is_cold or all(result.errors))
    if kind.signs(job.options):
        add_certificates(database, claim, encoder, request, inputs, entries)
    if is_typical:
        answered = result.errors.count(None) / len(wanted)
        place.speeds.learn(job, span.seconds * answered, turn.clock())
    if result.features is None:
        tally = kind.tally(filter(is_answered, entries))
        return ResultPart(span.start, entries, tally=tally, shared=request.shared.new), seconds
    if kind.rows:
        if len(result.features) != sum(map(kind.rows.count_of, entries)):
            raise RuntimeError("the runner's rows do not match its counts")
        return ResultPart(span.start, entries, result.features), seconds
    features = np.full((len(ids), job.dimension), np.nan, np.float32)
    features[wanted] = result.features
    features[["error" in entry for entry in entries]] = np.nan
    return ResultPart(span.start, entries, features), seconds


class Meter:
    """Measures a chunk's work from now on."""

    def __init__(self, place: Workplace, turn: Turn, device: str, is_first: bool) -> None:
        self._loader, self._is_first = place.loader, is_first
        # CPU time is the work done, however busy the machine. A GPU's work shows only on the wall.
        self._clock = turn.cpu_clock if device == "cpu" else turn.clock
        self._modules, self._moment = len(sys.modules), time.perf_counter()
        self._started = self._clock()

    @property
    def is_cold(self) -> bool:
        """Whether the clock has also counted imports, loading, or what is built on first use."""
        has_imported = len(sys.modules) > self._modules
        return self._is_first or has_imported or self._loader.has_worked_since(self._moment)

    def bill(self, quoted: float) -> float:
        seconds = self._clock() - self._started
        return min(seconds, quoted) if self.is_cold else seconds


def _loading(place: Workplace, turn: Turn, name: Hashable, load: Callable[[], Any]) -> Any:
    """The mark stays if loading fails, for whoever gives the chunk back."""
    with place.database.writing() as connection:
        mark_loading(connection, turn.claim.chunk, True)
    encoder = place.loader.load(turn, name, load)
    with place.database.writing() as connection:
        mark_loading(connection, turn.claim.chunk, False)
    return encoder


def _quoted_seconds(claim: Claim, entries: list[dict[str, Any]]) -> float:
    """The estimate for the queries that were used."""
    asked = KINDS[claim.job.kind].queries(len(claim.chunk), claim.chunk.arguments)
    return claim.chunk.seconds * sum(queries_taken(entries, asked)) / max(1, sum(asked))


def _sift(
    entries: list[dict[str, Any]],
    inputs: Batch,
    arguments: list[Any] | None,
    check: Callable[[Any], str | None],
) -> list[int]:
    """Settle the inputs that are skipped or known to be bad; return the others' positions."""
    for entry, argument in zip(entries, arguments or (), strict=False):
        if argument is None:
            entry["skipped"] = True
        elif error := check(argument):
            entry["error"] = error
    for entry, raw in zip(entries, inputs, strict=True):
        if isinstance(raw, InputError) and len(entry) == 1:
            entry["error"] = str(raw)
    return [position for position, entry in enumerate(entries) if len(entry) == 1]


def _select(inputs: Batch, positions: list[int]) -> Batch:
    return inputs[positions] if isinstance(inputs, np.ndarray) else [inputs[i] for i in positions]
