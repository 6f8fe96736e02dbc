"""Requests that share their uploads and, given a journal, outlive an interruption."""

import hashlib
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, Self

import numpy as np

from reaas import schemas
from reaas.data import Dataset
from reaas.data.dataset import MIB
from reaas.errors import DataError, LimitError, ReaasError
from reaas.progress import Progress
from reaas.schemas.base import LONGEST_NAME
from reaas.sdk.jobs import Job, Piece, job_path
from reaas.sdk.journal import Journal, fingerprint
from reaas.sdk.packing import MIXED, inline_if_small, pack, usual_array
from reaas.sdk.results import Results
from reaas.sdk.scrambling import Stream, in_order, scrambled, secret_ranks
from reaas.sdk.transport import ServiceError, ServiceTransport

_WAIT_SECONDS = 10  # after which a small job is followed like any other, with its progress shown
# The positions of a job's inputs, the digest of their upload, and its file if that is at hand.
_Part = tuple[list[int], str, IO[bytes] | None]


@dataclass
class _Packed:
    """How a data set was cut up: each part's positions and digest, and what could not be sent."""

    dataset: Dataset
    ids: list[str]  # as they were sent
    usual: Hashable
    parts: list[tuple[list[int], str]]
    errors: dict[int, str]


class Session:
    """A context manager. Leaving it without an error deletes the uploads and the journal.

    After `discard_jobs`, it then deletes those jobs too. An `anonymous` session sends neither the
    inputs' ids nor their order, which may both tell their classes. Results have the caller's.
    """

    def __init__(
        self, transport: ServiceTransport, progress: Progress, journal: Journal, *, anonymous: bool
    ) -> None:
        self.anonymous = anonymous
        self.progress = progress
        self.journal = journal
        self._transport = transport
        self._packed: dict[int, _Packed] = {}  # by the id of a data set, which each keeps alive
        self._pieces: list[Piece] = []
        self._counted: set[str] = set()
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
        """Submit, wait and download. A job that someone cancels is an error.

        Equal requests share a job, whose `queries` only the first one counts.
        """
        job = self.submit(*request, **fields)
        results = job.finish(label)
        results.queries -= sum(state.queries for state in job.states if state.id in self._counted)
        self._counted.update(job.ids)
        return results

    def submit(
        self,
        kind: str,
        dataset: Dataset,
        encoder: schemas.Encoder | str | None,
        arguments: Sequence[Any] | None = None,
        *,
        inputs: dict[int, dict[str, Any]] | None = None,
        whole: bool = False,
        wait: int = 0,
        **fields: Any,
    ) -> Job:
        """Start jobs of a kind. `arguments` has an entry for each input; None skips that input.

        The data is uploaded, unless `inputs` holds it by position, as JSON to send as it stands.
        With `whole`, data that needs more than one job is refused before any is started. A job has
        `wait` seconds to end at once.
        """
        request = schemas.JOB_KINDS[kind]
        fields["encoder"] = encoder.digest if isinstance(encoder, schemas.Encoder) else encoder
        fields = {name: value for name, value in fields.items() if value is not None}
        arguments, errors = _checked_arguments(request, arguments, len(dataset))
        if inputs is None:
            parts = self._parts(dataset, errors, whole)
        else:
            parts = iter([(list(inputs), "inline", None)])
        pieces = []
        for positions, digest, file in parts:
            body = dict(fields) if inputs is None else fields | {"inputs": list(inputs.values())}
            if arguments is not None and request.arguments_field:
                own = [None if i in errors else arguments[i] for i in positions]
                if all(argument is None for argument in own):
                    continue
                body[request.arguments_field] = own
            key = f"job:{fingerprint(kind, digest, body)}"
            if (state := self._earlier_job(key)) is None:
                if inputs is None:
                    body["upload"] = self._upload(dataset, positions, digest, file)
                state = self._start(request.route, key, body, wait)
            pieces.append(Piece(state, positions))
            self._pieces.append(pieces[-1])
        job = Job(self._transport, self.progress, pieces, dataset.ids, errors, kind)
        job.unsent.require_an_answer()
        return job

    def submit_if_small(
        self, kind: str, dataset: Dataset, *request: Any, **fields: Any
    ) -> Job | None:
        """One request, which brings the results. If None, nothing was paid for: use `submit`.

        That fits the service's limits, and takes ids that a request's body cannot.
        """
        if self.anonymous or self.journal.folder or not (small := inline_if_small(dataset)):
            return None
        inputs = dict(enumerate(small))
        try:
            job = self.submit(kind, dataset, *request, inputs=inputs, wait=_WAIT_SECONDS, **fields)
        except ServiceError as error:
            if error.status not in (413, 422):
                raise
            return None
        return job if job.ids else None

    def submit_files(
        self, kind: str, files: dict[str, tuple[str | None, IO[bytes]]], **fields: Any
    ) -> Job:
        """Start one job on whole uploads. `files` has a name and a file for each such field."""
        body = {name: value for name, value in fields.items() if value is not None}
        with ExitStack() as exits:
            digests = {own: _digest(exits.enter_context(file)) for own, (_, file) in files.items()}
            key = f"job:{fingerprint(kind, digests, body)}"
            if (state := self._earlier_job(key)) is None:
                for field, (name, file) in files.items():
                    digest = fingerprint(digests[field], name)
                    body[field] = self._known_upload(digest) or self._store(file, digest, name)
                state = self._start(schemas.JOB_KINDS[kind].route, key, body, wait=0)
        count = state.counts.total
        pieces = [Piece(state, [*range(count)])]
        return Job(self._transport, self.progress, pieces, [""] * count, {})

    def job(self, *ids: str) -> Job:
        pieces, count = [], 0
        for job_id in ids:
            state = self._transport.fetch(schemas.Job, "GET", job_path(job_id))
            pieces.append(Piece(state, list(range(count, count := count + state.counts.total))))
        if len({(piece.state.kind, piece.state.encoder_digest) for piece in pieces}) > 1:
            raise ReaasError("these jobs differ in kind or encoder, so their results cannot join")
        return Job(self._transport, self.progress, pieces, [""] * count, {})

    def sent_ids(self, dataset: Dataset) -> list[str]:
        """What the service calls the inputs of a data set that was uploaded."""
        return self._packed[id(dataset)].ids

    def blocks(self, count: int, size: int) -> list[list[int]]:
        """Cut positions into blocks, each for a request. Consecutive ones would share a class."""
        blocks = secret_ranks(count, self.journal.run) // max(size, 1)
        order, ends = np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))
        return [block.tolist() for block in np.split(order, ends)[:-1]]

    def branch(self, name: str) -> "Session":
        """A silent session for one step, whose uploads and data are let go when it ends.

        It keeps the order that it is given, so that `job` finds the same results again.
        """
        journal = Journal(self.journal.folder and self.journal.folder / f"{name}.resume")
        return Session(self._transport, Progress(shown=False), journal, anonymous=False)

    @cached_property
    def _limits(self) -> schemas.Limits:
        return self._transport.fetch(schemas.Account, "GET", "/v1/account").limits

    def _parts(self, dataset: Dataset, errors: dict[int, str], whole: bool) -> Iterator[_Part]:
        """Yield each part, with its file only the first time that this data set is used."""
        if whole:
            self._pack_as_one(dataset)
        if id(dataset) in self._packed:
            yield from ((*part, None) for part in self._packed[id(dataset)].parts)
        else:
            yield from self._pack(dataset, usual_array(dataset), 2 * self._limits.max_upload_bytes)
        errors |= self._packed[id(dataset)].errors

    def _pack_as_one(self, dataset: Dataset) -> None:
        count, size = self._limits.max_inputs, self._limits.max_upload_bytes
        if id(dataset) in self._packed and len(self._packed[id(dataset)].parts) == 1:
            return
        for usual in (usual_array(dataset), MIXED) if len(dataset) <= count else ():
            if len([*self._pack(dataset, usual, group_bytes=math.inf)]) <= 1:
                return
        raise LimitError(
            f"these inputs must share one upload, of at most {count:,} inputs and {size:,} "
            "bytes: take fewer, or resize them"
        )

    def _pack(self, dataset: Dataset, usual: Hashable, group_bytes: float) -> Iterator[_Part]:
        packed = _Packed(dataset, dataset.ids, usual, [], {})
        inputs: Stream = enumerate(dataset)
        if self.anonymous and not self._was_sent_openly(dataset, usual):
            ranks = secret_ranks(len(dataset), self.journal.run)
            packed.ids, inputs = [*map(str, ranks)], scrambled(dataset, ranks, group_bytes)
        for part in pack(inputs, packed.ids, self._limits, packed.errors, usual):
            with part.finish() as file:
                packed.parts.append((part.positions, _digest(file)))
                yield *packed.parts[-1], file
        self._packed[id(dataset)] = packed

    def _was_sent_openly(self, dataset: Dataset, usual: Hashable) -> bool:
        """Data that a journal of version 1 began to send goes on so, or it would be paid twice."""
        if self.journal.version > 1:
            return False
        for part in pack(enumerate(dataset), dataset.ids, self._limits, {}, usual):
            with part.finish() as file:
                if f"upload:{_digest(file)}" in self.journal.entries:
                    return True
        return False

    def _earlier_job(self, key: str) -> schemas.Job | None:
        job_id = self.journal.entries.get(key)
        state = job_id and self._transport.find(schemas.Job, job_path(job_id))
        if not state or state.status in ("cancelled", "failed"):
            return None
        self.progress.say(f"Picking up {state.id}")
        return state

    def _start(self, route: str, key: str, body: dict[str, Any], wait: int) -> schemas.Job:
        # Should the answer be lost, the same key finds the same job. One that replaces a cancelled
        # job needs another key, so the id of that job is part of it.
        idempotency = fingerprint(self.journal.run, body, route, self.journal.entries.get(key))
        headers = {"Idempotency-Key": idempotency} | ({"Prefer": f"wait={wait}"} if wait else {})
        self.journal.save()
        job = self._transport.fetch(schemas.Job, "POST", f"/v1/{route}", json=body, headers=headers)
        self.journal.record(key, job.id)
        return job

    def _upload(
        self, dataset: Dataset, positions: list[int], digest: str, file: IO[bytes] | None
    ) -> str:
        if known := self._known_upload(digest):
            return known
        if file is None:
            packed, inputs = self._packed[id(dataset)], in_order(dataset, positions)
            for part in pack(inputs, packed.ids, self._limits, {}, packed.usual):
                with part.finish() as again:
                    if _digest(again) == digest:
                        return self._upload(dataset, positions, digest, again)
            # A radius must speak of the very pixels whose features were certified.
            raise DataError("the data changed while it was in use")
        return self._store(file, digest)

    def _known_upload(self, digest: str) -> str | None:
        known = self.journal.entries.get(f"upload:{digest}")
        is_there = known and self._transport.find(schemas.Upload, f"/v1/uploads/{known}")
        return known if is_there else None

    def _store(self, file: IO[bytes], digest: str, name: str | None = None) -> str:
        self.journal.save()
        try:
            upload = self._send(file, digest, name)
        except ServiceError as error:
            if error.code != "storage_full" or not self._pieces:
                raise
            Job(self._transport, self.progress, self._pieces, [], {}).wait(label="Making room")
            self._delete_uploads()
            upload = self._send(file, digest, name)
        self.journal.record(f"upload:{digest}", upload.id)
        return upload.id

    def _send(self, file: IO[bytes], digest: str, name: str | None) -> schemas.Upload:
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
        query = {"name": name[:LONGEST_NAME]} if name else {}
        return self._transport.fetch(
            schemas.Upload, "POST", "/v1/uploads", body=blocks, headers=headers, params=query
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


def _checked_arguments(
    request: type[schemas.JobRequest], arguments: Sequence[Any] | None, count: int
) -> tuple[list[Any] | None, dict[int, str]]:
    """The arguments as JSON's own types, and why some of them cannot be answered."""
    if arguments is None:
        return None, {}
    if len(arguments) != count:
        name = request.arguments_field
        raise DataError(f"there are {count:,} inputs and {len(arguments):,} {name}")
    plain = [value.item() if isinstance(value, np.generic) else value for value in arguments]
    return plain, {
        position: error
        for position, value in enumerate(plain)
        if value is not None and (error := request.argument_error(value))
    }


def _digest(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
