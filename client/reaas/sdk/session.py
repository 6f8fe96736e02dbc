"""Requests that share their uploads and, given a journal, outlive an interruption."""

import hashlib
import uuid
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np

from reaas import schemas
from reaas.data import Dataset
from reaas.data.dataset import MIB
from reaas.errors import DataError, LimitError
from reaas.progress import Progress
from reaas.sdk.jobs import Job, Piece, find_job, job_path
from reaas.sdk.journal import Journal, fingerprint
from reaas.sdk.packing import MIXED, pack, usual_array
from reaas.sdk.results import Results
from reaas.sdk.transport import ServiceError, ServiceTransport


@dataclass
class _Packed:
    """How a data set was cut up: each part's positions and digest, and what could not be sent."""

    dataset: Dataset
    usual: Hashable
    parts: list[tuple[list[int], str]]
    errors: dict[int, str]


class Session:
    """A context manager. Leaving it without an error deletes the uploads and the journal.

    After `discard_jobs`, it then deletes those jobs too.
    """

    def __init__(
        self,
        transport: ServiceTransport,
        progress: Progress,
        limits: schemas.Limits,
        journal: Journal,
    ) -> None:
        self.progress = progress
        self.journal = journal
        self._transport = transport
        self._limits = limits
        self._packed: dict[int, _Packed] = {}  # by the id of a data set, which each keeps alive
        self._pieces: list[Piece] = []
        self._discarded_kinds: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None or self.journal.folder is None:
            with suppress(ServiceError):  # they expire by themselves
                self._delete_uploads()
        if error_type is None:
            self.journal.discard()
        # Only now: a journal that named a deleted job would have its resume pay again.
        if error_type is None or self.journal.folder is None:
            with suppress(ServiceError):
                self._delete_jobs()

    def discard_jobs(self, kind: str = "samples") -> None:
        """Have this kind's jobs deleted when the run ends, to free the storage of their results.

        That includes those from before an interruption. A run that can be resumed keeps them.
        """
        self._discarded_kinds.add(kind)

    def run(self, label: str, *request: Any, **fields: Any) -> Results:
        """Submit, wait and download. A job that someone cancels is an error."""
        return self.submit(*request, **fields).finish(label)

    def submit(
        self,
        kind: str,
        dataset: Dataset,
        encoder: schemas.Encoder,
        arguments: Sequence[Any] | None = None,
        *,
        whole: bool = False,
        **fields: Any,
    ) -> Job:
        """Start jobs of a kind. `arguments` has an entry for each input; None skips that input.

        With `whole`, data that needs more than one job is refused before any is started.
        """
        request = schemas.JOB_KINDS[kind]
        fields = {name: value for name, value in fields.items() if value is not None}
        errors: dict[int, str] = {}
        if arguments is not None:
            arguments = [it.item() if isinstance(it, np.generic) else it for it in arguments]
            if len(arguments) != len(dataset):
                name = request.arguments_field
                raise DataError(f"there are {len(dataset):,} inputs and {len(arguments):,} {name}")
            for position, argument in enumerate(arguments):
                if argument is not None and (error := request.argument_error(argument)):
                    errors[position] = error
        pieces = []
        if whole:
            self._pack_as_one(dataset)
        for positions, digest, file in self._parts(dataset, errors):
            body = {"encoder": encoder.digest, **fields}
            if arguments is not None and request.arguments_field:
                own = [None if i in errors else arguments[i] for i in positions]
                if all(argument is None for argument in own):
                    continue
                body[request.arguments_field] = own
            key = f"job:{fingerprint(kind, digest, body)}"
            state = self._earlier_job(key)
            if state is None:
                upload = self._upload(dataset, positions, digest, file)
                state = self._start(request.route, key, {**body, "upload": upload})
            pieces.append(Piece(state, positions))
            self._pieces.append(pieces[-1])
        job = Job(self._transport, self.progress, pieces, dataset.ids, errors, kind)
        job.unsent.require_an_answer()
        return job

    def submit_inline(self, route: str, body: dict[str, Any]) -> Job:
        """Start a job whose inputs are in its `body`."""
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        job = self._transport.fetch(schemas.Job, "POST", f"/v1/{route}", json=body, headers=headers)
        return self.job(job.id)

    def job(self, *ids: str) -> Job:
        return find_job(self._transport, self.progress, ids)

    def branch(self, name: str) -> "Session":
        """A silent session for one step, whose uploads and data are let go when it ends."""
        journal = Journal(self.journal.folder and self.journal.folder / f"{name}.resume")
        return Session(self._transport, Progress(shown=False), self._limits, journal)

    def _pack_as_one(self, dataset: Dataset) -> None:
        if len(list(self._parts(dataset, {}))) > 1 and len(dataset) <= self._limits.max_inputs:
            self._packed.pop(id(dataset))
            list(self._parts(dataset, {}, mixed=True))
        if len(self._packed[id(dataset)].parts) > 1:
            count, size = self._limits.max_inputs, self._limits.max_upload_bytes
            raise LimitError(
                f"these inputs must share one upload, of at most {count:,} inputs and {size:,} "
                "bytes: take fewer, or resize them"
            )

    def _parts(
        self, dataset: Dataset, errors: dict[int, str], *, mixed: bool = False
    ) -> Iterator[tuple[list[int], str, IO[bytes] | None]]:
        """Yield each part, with its file only the first time that this data set is used."""
        packed = self._packed.get(id(dataset))
        if packed is not None:
            yield from ((positions, digest, None) for positions, digest in packed.parts)
        else:
            packed = _Packed(dataset, MIXED if mixed else usual_array(dataset), [], {})
            for part in pack(dataset, self._limits, packed.errors, packed.usual):
                with part.finish() as file:
                    packed.parts.append((part.positions, _digest(file)))
                    yield *packed.parts[-1], file
            self._packed[id(dataset)] = packed
        errors |= packed.errors

    def _earlier_job(self, key: str) -> schemas.Job | None:
        job_id = self.journal.entries.get(key)
        state = job_id and self._transport.find(schemas.Job, job_path(job_id))
        if not state or state.status in ("cancelled", "failed"):
            return None
        self.progress.say(f"Picking up {state.id}")
        return state

    def _start(self, route: str, key: str, body: dict[str, Any]) -> schemas.Job:
        # Should the answer be lost, the same key finds the same job. One that replaces a cancelled
        # job needs another key, so the id of that job is part of it.
        idempotency = fingerprint(self.journal.run, body, route, self.journal.entries.get(key))
        headers = {"Idempotency-Key": idempotency}
        job = self._transport.fetch(schemas.Job, "POST", f"/v1/{route}", json=body, headers=headers)
        self.journal.record(key, job.id)
        return job

    def _upload(
        self, dataset: Dataset, positions: list[int], digest: str, file: IO[bytes] | None
    ) -> str:
        known = self.journal.entries.get(f"upload:{digest}")
        if known and self._transport.find(schemas.Upload, f"/v1/uploads/{known}"):
            return known
        if file is None:
            usual = self._packed[id(dataset)].usual
            for part in pack(dataset.select(positions), self._limits, {}, usual):
                with part.finish() as again:
                    if _digest(again) == digest:
                        return self._upload(dataset, positions, digest, again)
            # A radius must speak of the very pixels whose features were certified.
            raise DataError("the data changed while it was in use")
        self.journal.save()
        try:
            upload = self._send(file, digest)
        except ServiceError as error:
            if error.code != "storage_full" or not self._pieces:
                raise
            Job(self._transport, self.progress, self._pieces, [], {}).wait(label="Making room")
            self._delete_uploads()
            upload = self._send(file, digest)
        self.journal.record(f"upload:{digest}", upload.id)
        return upload.id

    def _send(self, file: IO[bytes], digest: str) -> schemas.Upload:
        size = file.seek(0, 2)
        tick = self.progress.stage("Uploading (MB)")

        def blocks() -> Iterator[bytes]:
            file.seek(0)
            while block := file.read(MIB):
                yield block
                if size > 8 * MIB:
                    tick(file.tell() // 10**6, size // 10**6)

        headers = {
            "Content-Length": str(size),
            "Content-Type": "application/octet-stream",
            "Idempotency-Key": fingerprint(self.journal.run, digest),
        }
        return self._transport.fetch(
            schemas.Upload, "POST", "/v1/uploads", body=blocks, headers=headers
        )

    def _delete_jobs(self) -> None:
        if not self._discarded_kinds:
            return
        known = {piece.state.id: piece.state for piece in self._pieces}
        for key, job_id in self.journal.entries.items():
            if key.startswith("job:"):
                state = known.get(job_id) or self._transport.find(schemas.Job, job_path(job_id))
                if state and state.kind in self._discarded_kinds:
                    self._transport.delete(job_path(job_id))

    def _delete_uploads(self) -> None:
        for key in [key for key in self.journal.entries if key.startswith("upload:")]:
            self._transport.delete(f"/v1/uploads/{self.journal.entries.pop(key)}")


def _digest(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(MIB):
        digest.update(block)
    return digest.hexdigest()
