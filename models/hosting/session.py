"""What a certifier takes for the service, inside a worker: the runners, with no HTTP between."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from models.encoder import AnyEncoder
from models.runners import ChunkRequest, run_chunk
from reaas import schemas
from reaas.data import Dataset
from reaas.progress import Progress, Tick
from reaas.sdk.journal import Journal
from reaas.sdk.results import Results
from reaas.sdk.session import Session


class _Checkpoints(Progress):
    """Whenever a certifier reports progress, a cancelled job can stop."""

    def __init__(self, checkpoint: Callable[[], None]) -> None:
        super().__init__(shown=False)
        self._checkpoint = checkpoint

    def stage(self, label: str) -> Tick:
        return lambda done, total: self._checkpoint()


class WorkerSession(Session):
    """Answers `run` as the service would, on the job's own encoder. It has no transport."""

    def __init__(self, encoder: AnyEncoder, request: ChunkRequest, default_method: str) -> None:
        self.progress, self.journal = _Checkpoints(request.checkpoint), Journal(None)
        self._encoder, self._request, self._default_method = encoder, request, default_method
        self._drawn = Counter[str]()  # by an input's id

    def discard_jobs(self, kind: str = "samples") -> None:
        """Nothing is stored."""

    def run(self, label: str, *request: Any, **fields: Any) -> Results:
        return self._answer(*request, **fields)

    def _answer(
        self,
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
                options=fields | {"method": fields.get("method") or self._default_method},
                arguments=[] if arguments is None else [arguments[i] for i in wanted],
            )
            if kind == "samples":
                kind, request = "keyed_samples", self._next_draws(request, dataset.ids)
            results.insert(wanted, self._results(kind, request))
        return results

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
        values = [{} if i in errors else it for i, it in enumerate(found.values)]
        part = Results([""] * len(values), values, errors)
        if found.features is not None and kind in ("keyed_samples", "views"):
            counts = [own.get("view_count" if kind == "views" else "draws", 0) for own in values]
            own = np.split(found.features, np.cumsum(counts)[:-1])
            part.samples = [rows if len(rows) else None for rows in own]
        elif found.features is not None:
            part.features = found.features
            part.features[list(errors)] = np.nan
        return part
