"""From a request to its plan: check it, estimate its cost, cut it into spans that fit in memory.

A span is not cut by time until a worker takes it, since only that worker knows its own pace.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from kinds.base import JobKind, Unanswerable
from reaas.costs import SECONDS_A_VALUE
from reaas.schemas import Limits

# A whole job is quick within the first, and twice its encoder's cost of features up to the second.
QUICK_SECONDS, QUICK_FEATURES_SECONDS = 0.05, 0.25
# What bounds a chunk's memory, and the size of its results.
MOST_INPUTS, MOST_VALUES, MOST_FEATURES = 4096, 16 << 20, 1 << 20
BLOCK_QUERIES = 8  # networks take draws and views in padded blocks, of this many or a multiple


@dataclass(frozen=True)
class Span:
    """A range of a job's inputs, with its estimated compute and its inputs' arguments."""

    start: int
    stop: int
    seconds: float
    arguments: list[Any] | None
    # A float32 for each input, by which they share the seconds. Without it they do so by queries.
    costs: bytes | None = field(default=None, kw_only=True, repr=False)

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class JobPlan:
    kind: str
    method: str | None
    options: dict[str, Any]
    spans: list[Span]
    queries: int
    is_slow: bool
    result_bytes: int
    pace: float
    classifier_id: str | None = None  # the hosted head that it runs
    bulk: bool = False  # it is likely to take several chunks


def plan_job(
    kind: JobKind[Any],
    encoder: str,
    sizes: np.ndarray,
    extra_sizes: np.ndarray,
    limits: Limits,
    chunk_seconds: float,
    pace: float,
) -> JobPlan:
    """`sizes` has each input's characters or values, and `pace` scales every estimate.

    Raises `Unanswerable`.
    """
    count, arguments = len(sizes), kind.arguments(len(sizes))
    if arguments is not None and len(arguments) != count:
        message = f"there are {len(arguments):,} of these for {count:,} inputs"
        raise Unanswerable(kind.schema.arguments_field or "inputs", message)
    if kind.schema.kind not in kind.facts.kinds:
        offered = ", ".join(kind.facts.kinds)
        message = f"{encoder!r} does not offer {kind.schema.route}; it offers {offered}"
        raise Unanswerable("encoder", message)
    if kind.method_field and kind.method not in kind.methods:
        message = f"{encoder!r} offers {', '.join(kind.methods)}, and not {kind.method!r}"
        raise Unanswerable(kind.method_field, message)
    kind.check(count, limits)
    queries = np.array(kind.queries(count, arguments))
    seconds = kind.estimate(queries, sizes)
    seconds = pace * (seconds + SECONDS_A_VALUE * kind.fetched_values(sizes, extra_sizes))
    features = kind.held_rows(queries) * kind.facts.dimension
    quick_seconds = QUICK_SECONDS + min(2 * kind.facts.offers["features"], QUICK_FEATURES_SECONDS)
    total = float(seconds.sum())
    is_slow = kind.always_slow or total + kind.hidden_seconds(sizes) > quick_seconds
    spans = cut(seconds, sizes, features, arguments)
    return JobPlan(
        kind.schema.kind,
        kind.method,
        kind.chosen,
        spans,
        kind.reserved_queries(queries),
        is_slow,
        kind.result_bytes(queries, sizes),
        pace,
        kind.classifier_id,
        bulk=len(spans) > 1 or (count > 1 and total > chunk_seconds),
    )


def cut(
    seconds: np.ndarray, sizes: np.ndarray, features: np.ndarray, arguments: list[Any] | None
) -> list[Span]:
    """Fill each span until its inputs or its results would pass the limit."""
    furthest = np.arange(len(sizes) + 1) + MOST_INPUTS
    for amounts, most in (sizes, MOST_VALUES), (features, MOST_FEATURES):
        before = np.append(0.0, np.cumsum(amounts, dtype=float))
        furthest = np.minimum(furthest, np.searchsorted(before, before + most, "right") - 1)
    edges = [0]
    while (start := edges[-1]) < len(sizes):
        edges.append(max(start + 1, int(furthest[start])))
    return _pieces(0, seconds, arguments, edges)


def carve(span: Span, queries: Sequence[int], most_seconds: float) -> list[Span]:
    """The first inputs that fit in the time, at least one; and then the rest, if there is any."""
    seconds = _each_inputs_seconds(span, queries)
    fitting = max(1, int(np.searchsorted(seconds.cumsum(), most_seconds, "right")))
    if fitting < len(span):  # up to half of them wait, if that leaves less of a block empty
        totals = np.cumsum(queries[:fitting])[::-1][: (fitting + 1) // 2]
        fitting -= int(np.argmin(-totals % BLOCK_QUERIES / np.maximum(totals, 1)))
    return _pieces(span.start, seconds, span.arguments, sorted({0, fitting, len(span)}))


def split(span: Span, queries: Sequence[int], pieces: int) -> list[Span]:
    """Into pieces with equal numbers of inputs."""
    edges = [*range(0, len(span), -(-len(span) // pieces)), len(span)]
    return _pieces(span.start, _each_inputs_seconds(span, queries), span.arguments, edges)


def _each_inputs_seconds(span: Span, queries: Sequence[int]) -> np.ndarray:
    costs = np.array(np.frombuffer(span.costs, "<f4") if span.costs else queries, float)
    return span.seconds * costs / (costs.sum() or 1)


def _pieces(
    first: int, seconds: np.ndarray, arguments: list[Any] | None, edges: Sequence[int]
) -> list[Span]:
    return [
        Span(
            first + start,
            first + stop,
            float(seconds[start:stop].sum()),
            arguments and arguments[start:stop],
            costs=seconds[start:stop].astype("<f4").tobytes(),
        )
        for start, stop in pairwise(edges)
    ]
