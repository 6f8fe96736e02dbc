"""A chunk of a job, and the table of what runs it. This module does not load torch."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from models.encoder import AnyEncoder, is_out_of_memory
from reaas.data import Batch, RawInput, ReaderLimits

# Each runner is a function of (encoder, request), by (kind, modality).
RUNNERS = {
    ("features", "image"): "models.image.runners:run_features",
    ("f2iperturb", "image"): "models.image.runners:run_f2iperturb",
    ("samples", "image"): "models.image.runners:run_samples",
    ("keyed_samples", "image"): "models.image.runners:run_keyed_samples",  # no job has this kind
    ("views", "image"): "models.image.views:run_views",
    ("verifications", "image"): "models.image.rvcl.runner:run_verifications",
    ("predictions", "image"): "models.hosting:run_predictions",
    ("predictions", "text"): "models.hosting:run_predictions",
    ("features", "text"): "models.text.runners:run_features",
    ("f2iperturb", "text"): "models.text.runners:run_f2iperturb",
}


@dataclass(frozen=True)
class SharedFeatures:
    """Of what a job pays for once, by name, as the bytes of float32 rows."""

    find: Callable[[Sequence[str]], dict[str, bytes]] = lambda names: {}  # from its other chunks
    new: dict[str, bytes] = field(default_factory=dict)  # those that this chunk had to work out


@dataclass(frozen=True)
class ChunkRequest:
    inputs: Batch
    # Where each input stands in its job.
    indices: Sequence[int]
    # The job's own fields, such as {"method": "crown", "attack": False}.
    options: dict[str, Any] = field(default_factory=dict)
    # One for each input, or none at all: for F2IPerturb, the feature radii.
    arguments: Sequence[Any] = ()
    limits: ReaderLimits = field(default_factory=ReaderLimits)
    # Long work calls this often. It raises on a cancel or a lost lease, and may pause while another
    # thread uses the same encoder.
    checkpoint: Callable[[], None] = lambda: None
    # Seconds, without those pauses.
    clock: Callable[[], float] = time.monotonic
    # Any inputs of the job, with their ids, by index.
    fetch: Callable[[Sequence[int]], list[tuple[str, RawInput]]] | None = None
    # For predictions: the job's `reaas.certification.head.Head`.
    head: Any = None
    # For predictions: the service's secret, which their noise follows from. It is never shown.
    secret: bytes = field(default=b"", repr=False)
    shared: SharedFeatures = field(default_factory=SharedFeatures)

    def part(self, span: slice) -> "ChunkRequest":
        inputs, indices, arguments = self.inputs[span], self.indices[span], self.arguments[span]
        return replace(self, inputs=inputs, indices=indices, arguments=arguments)


@dataclass(frozen=True)
class ChunkResult:
    """For each input, in order, an error message or its values."""

    errors: list[str | None]
    # Plain JSON values with no NaN or infinity; empty where the input failed.
    values: list[dict[str, Any]]
    # For the kind `features`: float32, inputs x dimension. A failed input's row means nothing.
    # For `samples` and `views`: a row for each draw or view of the inputs that were answered.
    features: np.ndarray | None = None

    @classmethod
    def blank(cls, count: int, dimension: int | None = None) -> "ChunkResult":
        features = None if dimension is None else np.zeros((count, dimension), np.float32)
        return cls([None] * count, [{} for _ in range(count)], features)

    @classmethod
    def for_radii(cls, feature_radii: Sequence[float]) -> "ChunkResult":
        """Blank, except that an input whose feature radius is no distance has failed."""
        message = "a feature radius must be a finite number, 0 or more"
        errors = [None if 0 <= radius < math.inf else message for radius in feature_radii]
        return cls(errors, [{} for _ in errors])

    def followed_by(self, other: "ChunkResult") -> "ChunkResult":
        parts = [part.features for part in (self, other) if part.features is not None]
        features = np.concatenate(parts) if parts else None
        return ChunkResult(self.errors + other.errors, self.values + other.values, features)


def runner_of(kind: str, modality: str) -> Callable[[Any, ChunkRequest], ChunkResult]:
    return resolve_name(RUNNERS[kind, modality])


def run_chunk(kind: str, encoder: AnyEncoder, request: ChunkRequest) -> ChunkResult:
    """Answer a chunk. One that runs out of memory is halved; a single input that does, raises."""
    import torch

    try:
        return runner_of(kind, encoder.modality)(encoder, request)
    except (MemoryError, RuntimeError) as error:
        if len(request.inputs) < 2 or not is_out_of_memory(error):
            raise
    # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
    torch.cuda.empty_cache()
    middle = len(request.inputs) // 2
    first = run_chunk(kind, encoder, request.part(slice(middle)))
    return first.followed_by(run_chunk(kind, encoder, request.part(slice(middle, None))))
