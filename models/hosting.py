"""Hosted predictions: the client's own methods, run inside a worker. A bad input fails alone."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from kinds.base import SHARED_CHARGES
from kinds.predictions import examine_head, hosted_method
from models.encoder import AnyEncoder
from models.runners import ChunkRequest, ChunkResult, run_chunk
from reaas import schemas
from reaas.certification.answering import answer
from reaas.certification.head import Head, parse_head
from reaas.certification.keyed import derived_key
from reaas.certification.methods import method_of
from reaas.certification.purchases import TEST, Purchases
from reaas.data import Dataset, RawInput, to_pixels
from reaas.data.dataset import one_by_one
from reaas.errors import InputError, NoAnswer
from reaas.progress import Progress, Tick
from reaas.sdk.journal import Journal
from reaas.sdk.results import Results
from reaas.words.tokeniser import TOKENISER_VERSION
from reaas.words.voters import find_voters

_OF_THE_INPUT = ("width", "height", "words", "cut_short")


def load_hosted_head(content: bytes) -> Head:
    """It keeps only the settings that its method checks, so no other is used or signed."""
    facts, content = examine_head(content)
    head = replace(parse_head(content), settings=facts.settings)
    return method_of(head.certifier).adopt(head, hosted=True)


def run_predictions(encoder: AnyEncoder, request: ChunkRequest) -> ChunkResult:
    head, described = request.head, schemas.Encoder(**request.options["encoder"])
    method = hosted_method(head.certifier, head.settings, described, request.options["asked"])
    key = derived_key(request.secret, head.certifier, described.digest)
    runners = _SharingRunners if method.shares_charges else _Runners
    service, limits = runners(encoder, replace(request, secret=key)), request.limits
    if described.modality == "image":
        inputs = [_decoded(raw, limits.max_pixels) for raw in request.inputs]
    else:
        inputs = [_bounded(raw, limits.max_words, head) for raw in request.inputs]
    ids: list[str] = [*map(str, request.indices)]
    dataset = Dataset(ids, None, described.modality, one_by_one(inputs.__getitem__))  # type: ignore[arg-type]
    try:
        outcome = answer(method, Purchases(service, described, TEST, noise_key=key), head, dataset)
    except NoAnswer as failure:
        return ChunkResult([failure.errors[i] for i in range(len(ids))], [{} for _ in ids])

    def values_of(position: int, row: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(charged := outcome.charge(position), int):
            charged = [name for name in charged if name in request.shared.new]
        return {
            "label": row["prediction"],
            "radius": row["radius"],
            **{name: row.get(name) for name in ("guess", "confidence", "declined", "scores")},
            "threat": outcome.threat.name,
            "method": method.proof,
            "failure_probability": outcome.failure_probability,
            "draws": row.get("draws", 0),
            "queries" if isinstance(charged, int) else SHARED_CHARGES: charged,
            **{
                name: row[name] for name in (*_OF_THE_INPUT, *outcome.hosted_columns) if name in row
            },
        }

    rows = list(outcome.rows())
    values = [{} if row["error"] else values_of(i, row) for i, row in enumerate(rows)]
    return ChunkResult([row["error"] for row in rows], values)


def _decoded(raw: RawInput, max_pixels: int) -> RawInput:
    """Once, for all of a method's rounds."""
    try:
        return to_pixels(raw, max_pixels)
    except InputError as error:
        return error


def _bounded(raw: RawInput, most: int, head: Head) -> RawInput:
    """The readers count words between spaces. Here "a,b,c" takes the time and memory of three."""
    if isinstance(raw, str) and len(raw) > most:
        words = find_voters(raw, head.settings.get("tokeniser", TOKENISER_VERSION))
        if any(count > most for count in accumulate(len(word.parts) for word in words)):
            return InputError(f"the text has more than {most:,} words or parts of words, the limit")
    return raw


class _Checkpoints(Progress):
    """Whenever a method reports progress, a cancelled job can stop."""

    def __init__(self, checkpoint: Callable[[], None]) -> None:
        super().__init__(shown=False)
        self._checkpoint = checkpoint

    def stage(self, label: str) -> Tick:
        return lambda done, total: self._checkpoint()


class _Runners:
    """A method's `Service` inside a worker: the job's own encoder, with no HTTP between."""

    def __init__(self, encoder: AnyEncoder, request: ChunkRequest) -> None:
        self.progress: Progress = _Checkpoints(request.checkpoint)
        self.journal = Journal(None)
        self._encoder, self._request = encoder, request
        self._drawn = Counter[str]()  # by an input's id

    def run(
        self,
        label: str,
        kind: str,
        dataset: Dataset,
        encoder: schemas.Encoder,
        arguments: Sequence[Any] | None = None,
        **fields: Any,
    ) -> Results:
        everyone = range(len(dataset))
        wanted = [i for i in everyone if arguments is None or arguments[i] is not None]
        results = Results.blank(dataset.ids)
        if wanted:
            request = replace(
                self._request,
                inputs=list(dataset.select(wanted)),
                indices=wanted,
                options=fields | {"method": fields.get("method") or encoder.default_method},
                arguments=[] if arguments is None else [arguments[i] for i in wanted],
            )
            if kind == "samples":
                kind, request = "keyed_samples", self._next_draws(request, dataset.ids)
            results.insert(wanted, self._results(kind, request))
        return results

    def blocks(self, count: int, size: int) -> list[list[int]]:
        return [[*range(count)[start : start + size]] for start in range(0, count, size)]

    def _next_draws(self, request: ChunkRequest, ids: Sequence[str]) -> ChunkRequest:
        """Each input's stream goes on from where its last round ended."""
        numbers = []
        for position, count in zip(request.indices, request.arguments, strict=True):
            start = self._drawn[ids[position]]
            self._drawn[ids[position]] += count
            numbers.append(range(start, start + count))
        return replace(request, arguments=numbers)

    def _results(self, kind: str, request: ChunkRequest) -> Results:
        request.checkpoint()
        found = run_chunk(kind, self._encoder, request)
        errors = {i: error for i, error in enumerate(found.errors) if error is not None}
        values = [{} if i in errors else own for i, own in enumerate(found.values)]
        part = Results([""] * len(values), values, errors)
        if found.features is not None and kind in ("keyed_samples", "views"):
            counts = [own.get("view_count" if kind == "views" else "draws", 0) for own in values]
            split = np.split(found.features, np.cumsum(counts)[:-1])
            part.samples = [rows if len(rows) else None for rows in split]
        elif found.features is not None:
            part.features = found.features
            part.features[list(errors)] = np.nan
        return part


class _SharingRunners(_Runners):
    """For a method that buys only the features of words: a job embeds each of them once."""

    def _results(self, kind: str, request: ChunkRequest) -> Results:
        words, shared = [*map(str, request.inputs)], request.shared
        rows, results = shared.find(words), Results.blank(words)
        if missing := [place for place, word in enumerate(words) if word not in rows]:
            new = [words[place] for place in missing]
            found = super()._results(kind, replace(request, inputs=[*new], indices=missing))
            results.insert(missing, found)
            assert found.features is not None
            shared.new.update(zip(new, map(np.ndarray.tobytes, found.features), strict=True))
        rows |= shared.new
        joined = np.frombuffer(b"".join(rows[word] for word in words), np.float32)
        results.features = joined.reshape(len(words), -1)
        return results
