"""A submitted request: waiting for it, cancelling it and reading its results."""

import json
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote

import numpy as np

from reaas import schemas
from reaas.errors import ReaasError
from reaas.progress import Progress
from reaas.sdk.results import Results, from_encoder
from reaas.sdk.transport import ServiceTransport

_WAIT_SECONDS = 1
KINDS_WITH_ROWS = ("samples", "views")  # several for each input
_LEAST_SECONDS_A_POLL = 0.25  # a busy service may answer a wait at once
# An .npz holds counts as floats too.
_REALS = {
    name for name, field in schemas.Result.model_fields.items() if field.annotation == float | None
}


@dataclass
class Piece:
    """One of the service's jobs, and the positions of its inputs in the whole request."""

    state: schemas.Job
    positions: list[int]

    @property
    def path(self) -> str:
        return job_path(self.state.id)


def job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"


class Job:
    """One request. Data too large for one of the service's jobs spans several: see `ids`."""

    def __init__(
        self,
        transport: ServiceTransport,
        progress: Progress,
        pieces: list[Piece],
        input_ids: list[str],
        unsent: dict[int, str],
        kind: str | None = None,
    ) -> None:
        self._transport = transport
        self._progress = progress
        self._pieces = pieces
        self._input_ids = input_ids
        self._kind = kind
        self.unsent = Results([*input_ids], [], unsent)  # the inputs that failed before upload
        self.real_ids: dict[str, str] = {}  # by the made-up ids that results may speak of

    @property
    def ids(self) -> list[str]:
        return [piece.state.id for piece in self._pieces]

    @property
    def id(self) -> str:
        if len(self._pieces) != 1:
            raise ReaasError(f"this request spans {len(self._pieces)} jobs; see `ids`")
        return self.ids[0]

    @property
    def states(self) -> list[schemas.Job]:
        """The service's jobs, as last seen."""
        return [piece.state for piece in self._pieces]

    @property
    def status(self) -> str:
        """Ask the service: queued, running, succeeded, failed or cancelled."""
        for piece in self._pieces:
            self._refresh(piece, wait=0)
        statuses = {state.status for state in self.states} or {"succeeded"}
        if len(statuses) == 1:
            return statuses.pop()
        if not all(state.ended for state in self.states):
            return "running"
        return "cancelled" if "cancelled" in statuses else "succeeded"

    def cancel(self) -> None:
        """Stop the work that remains. What is finished can still be read, and is paid for."""
        for piece in self._pieces:
            piece.state = self._transport.fetch(schemas.Job, "POST", f"{piece.path}/cancel")

    def delete(self) -> None:
        """Remove the results from the service, and stop any work that remains."""
        for piece in self._pieces:
            self._transport.delete(piece.path)

    def wait(self, timeout: float | None = None, *, label: str = "Waiting") -> "Job":
        """Return once the job has ended, or raise TimeoutError."""
        tick = self._progress.stage(label)
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        total = sum(state.counts.total for state in self.states)
        for piece in self._pieces:
            while not piece.state.ended:
                asked = time.monotonic()
                self._refresh(piece, wait=int(min(_WAIT_SECONDS, max(deadline - asked, 0))))
                running = [own for own in self._pieces if not own.state.ended]
                if running[1:] and running[0] is piece:  # another worker may be ahead with the next
                    self._refresh(running[1], wait=0)
                for own in (piece, *running[1:2]):
                    self._progress.note_bill(own.state.id, own.state.queries)
                counts = [state.counts for state in self.states]
                done = sum(count.done + count.failed + count.skipped for count in counts)
                stage = piece.state.progress
                tick(*((int(100 * stage.share), 100) if stage else (done, total)))
                if not piece.state.ended:
                    if time.monotonic() >= deadline:
                        raise TimeoutError(f"{piece.state.id} is still {piece.state.status}")
                    time.sleep(max(0, asked + _LEAST_SECONDS_A_POLL - time.monotonic()))
        return self

    def results(self) -> Results:
        """Wait for the end, and return every input's values or error."""
        self.wait()
        results = Results.blank(self._input_ids)
        results.errors |= self.unsent.errors
        kind = self.states[0].kind if self._pieces else self._kind
        if kind in KINDS_WITH_ROWS:  # even if every input was skipped, and no job was needed
            results.samples, results.rows_name = [None] * len(results.ids), kind
        for piece in self._pieces:
            part = self._download(piece)
            results.insert(piece.positions, part)
            for position, name in zip(piece.positions, part.ids, strict=True):
                results.ids[position] = results.ids[position] or name
        if results.features is not None:
            results.features = from_encoder(results.features, self.states[0].encoder_digest)
        return results

    def finish(self, label: str) -> Results:
        """Like `results`, but a job that someone cancels is an error."""
        for state in self.wait(label=label).states:
            if state.status == "cancelled":
                reason = f": {state.error}" if state.error else ""
                raise ReaasError(f"{state.id} was cancelled{reason}")
        return self.results()

    def _refresh(self, piece: Piece, wait: int) -> None:
        if not piece.state.ended:
            headers = {"Prefer": f"wait={wait}, return=minimal"} if wait else {}
            piece.state = self._transport.fetch(schemas.Job, "GET", piece.path, headers=headers)

    def _download(self, piece: Piece) -> Results:
        state = piece.state
        part = Results.blank([str(index) for index in range(state.counts.total)])
        part.queries = state.queries
        if state.results and state.results.next is None:  # they all came with the job
            records = (result.model_dump(exclude_unset=True) for result in state.results.data)
            finished = _read_records(records, part)
        else:
            finished = self._stream(piece, part)
        missing = set(range(state.counts.total)) - set(finished)
        part.errors |= dict.fromkeys(missing, state.error or f"the job was {state.status}")
        return part

    def _stream(self, piece: Piece, part: Results) -> list[int]:
        form = "npz" if piece.state.kind in ("features", *KINDS_WITH_ROWS) else "jsonl"
        with tempfile.TemporaryFile() as file:
            self._transport.send("GET", f"{piece.path}/results", params={"format": form}, into=file)
            if form == "npz":
                return _read_npz(file, part)
            return _read_records(map(json.loads, file), part)


def _read_records(records: Iterable[dict[str, Any]], part: Results) -> list[int]:
    finished = []
    for values in records:
        finished.append(index := values.pop("index"))
        part.ids[index] = values.pop("id")
        if row := values.pop("features", None):
            if part.features is None:
                part.features = np.full((len(part.ids), len(row)), np.nan, np.float32)
            part.features[index] = row
        if error := values.pop("error", None):
            part.errors[index] = error
        elif not values.pop("skipped", False):
            part.values[index] = values
    return finished


def _read_npz(file: IO[bytes], part: Results) -> list[int]:
    with np.load(file) as saved:
        arrays: dict[str, Any] = dict(saved)
    finished = arrays.pop("index").tolist()
    failed, messages = arrays.pop("error_index").tolist(), arrays.pop("error_message").tolist()
    part.errors = dict(zip(failed, messages, strict=True))
    for index, name in zip(finished, arrays.pop("ids").tolist(), strict=True):
        part.ids[index] = name
    if rows_name := next((name for name in KINDS_WITH_ROWS if name in arrays), None):
        own = np.split(arrays.pop(rows_name), arrays.pop("offsets")[1:])
        drawn = {index: rows for index, rows in zip(finished, own, strict=False) if len(rows)}
        part.samples = [drawn.get(index) for index in range(len(part.ids))]
    elif len(features := arrays.pop("features")) == len(part.ids):
        part.features = features
    elif finished:
        part.features = np.full((len(part.ids), features.shape[1]), np.nan, np.float32)
        part.features[finished] = features
    for name, column in arrays.items():
        parse: Any = json.loads if column.dtype.kind == "U" else float if name in _REALS else int
        for index, value in zip(finished, column.tolist(), strict=True):
            if value != "" and value == value:
                part.values[index][name] = parse(value)
    return finished
