"""From a leased chunk to its results: reading the inputs and calling the runner."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from db import encoders, uploads
from db.database import Database
from db.leases import Claim
from db.lifecycle import Span
from db.results import Part
from models.runners import ChunkRequest, run_chunk
from reaas.data import Batch, Limits, RawInput
from reaas.schemas import JOB_KINDS
from tasks.lease import LeaseLost


@lru_cache(maxsize=4)
def cached_encoder(database: Database, digest: str, device: str) -> Any:
    from models.files import load_encoder  # torch loads here, on a child's first chunk

    with database.reading() as connection:
        content = encoders.read_encoder_file(connection, digest)
    return load_encoder(content, device)


def answer(
    database: Database, claim: Claim, device: str, limits: Limits, checkpoint: Callable[[], None]
) -> tuple[Part, float]:
    """The chunk's results, and the seconds that its runner took."""
    job, span = claim.job, Span.of(claim.chunk)
    with database.reading() as connection:
        ids, inputs = uploads.read_range(connection, job.upload_id, span.start, span.stop)
    if len(ids) < span.stop - span.start:  # the job ended, and its inputs are being removed
        raise LeaseLost
    entries = [{"id": name} for name in ids]
    wanted = _sift(entries, span.arguments, JOB_KINDS[job.kind].argument_error)
    if not wanted:
        return Part(span.start, entries), 0.0

    def fetch(indices: Sequence[int]) -> list[tuple[str, RawInput]]:
        with database.reading() as connection:
            return uploads.read_scattered(connection, job.upload_id, indices)

    encoder = cached_encoder(database, job.encoder_digest, device)
    request = ChunkRequest(
        inputs=inputs if len(wanted) == len(ids) else _select(inputs, wanted),
        indices=[span.start + position for position in wanted],
        options=job.options | {"count": job.total},
        arguments=[span.arguments[position] for position in wanted] if span.arguments else (),
        limits=limits,
        checkpoint=checkpoint,
        fetch=fetch,
    )
    started = time.perf_counter()
    result = run_chunk(job.kind, encoder, request)
    seconds = time.perf_counter() - started
    for position, error, values in zip(wanted, result.errors, result.values, strict=True):
        entries[position] |= values if error is None else {"error": error}
    if result.features is None:
        return Part(span.start, entries), seconds
    features = np.full((len(ids), job.dimension), np.nan, np.float32)
    features[wanted] = result.features
    features[["error" in entry for entry in entries]] = np.nan
    return Part(span.start, entries, features), seconds


def _sift(
    entries: list[dict[str, Any]], arguments: list[Any] | None, check: Callable[[Any], str | None]
) -> list[int]:
    """Settle the inputs that are skipped or have a bad argument; return the others' positions."""
    for entry, argument in zip(entries, arguments or (), strict=False):
        if argument is None:
            entry["skipped"] = True
        elif error := check(argument):
            entry["error"] = error
    return [position for position, entry in enumerate(entries) if len(entry) == 1]


def _select(inputs: Batch, positions: list[int]) -> Batch:
    return inputs[positions] if isinstance(inputs, np.ndarray) else [inputs[i] for i in positions]
