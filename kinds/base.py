"""What the service must know of a kind of job."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from kinds.facts import EncoderFacts
from reaas.errors import ReaasError
from reaas.schemas import Input, JobRequest, Limits

Body = TypeVar("Body", bound=JobRequest)
Columns = dict[str, dict[str, type]]

SIGNING_SECONDS = 1e-4
SECONDS_A_CHARACTER = 2e-6  # at worst: each may be a token, and those past the limit are split too
PADDED_ROWS = 32  # a lone draw or view takes as long as a full block
ENTRY_BYTES, CERTIFICATE_BYTES = 50, 1200  # about what a result takes beside its vectors
# In a runner's values, in place of `queries`: things that the job pays for once, by name.
SHARED_CHARGES = "shared_charges"
MOST_SHARED_BYTES = 2**28  # of their features, which a job keeps for its other chunks

INPUT_COLUMNS: Columns = {
    "image": {"width": int, "height": int},
    "text": {"words": int, "cut_short": bool},
}


class Unanswerable(ReaasError):
    """A well-formed request that this encoder, or these limits, cannot serve."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Rows:
    """Of a kind that gives an input several rows of features. Each row is one query."""

    name: str  # of one row, as in the CSV's header
    count: str  # the value that says how many an input has
    numbers: str = ""  # the value that numbers them, if they are not simply counted from 0

    def count_of(self, values: dict[str, Any]) -> int:
        return values.get(self.count, 0)


@dataclass(frozen=True)
class JobKind(Generic[Body]):
    """An instance is one request, put to one encoder. The class serves a job once it is stored."""

    schema: ClassVar[type[JobRequest]]
    columns: ClassVar[Columns]  # by modality: a result's values in CSV and npz
    vectors: ClassVar[str | None] = None  # the name of a result's float32 rows, if it has any
    rows: ClassVar[Rows | None] = None  # else every input has one row, answered or not
    method_field: ClassVar[str | None] = None  # the field that chooses the method
    always_slow: ClassVar[bool] = False

    request: Body
    facts: EncoderFacts

    @property
    def method(self) -> str | None:
        return None

    @property
    def methods(self) -> list[str]:
        """What `method` may be on this encoder."""
        return []

    @property
    def classifier_id(self) -> str | None:
        return None

    def check(self, count: int, limits: Limits) -> None:
        """Raise `Unanswerable` unless a job of `count` inputs can be accepted."""

    def check_rows(self, count: int, limits: Limits, field: str) -> None:
        """An input's rows are never split between chunks, so they must fit its time limit."""
        assert self.rows
        most, longest = max(self.queries(count, self.arguments(count))), limits.max_input_seconds
        if (seconds := most * self.cost()) > longest:
            raise Unanswerable(
                field,
                f"{most:,} {self.rows.name}s of one input would take about {seconds:.3g} seconds, "
                f"and the limit is {longest:g}: ask for at most {int(longest / self.cost()):,} in "
                "a job",
            )

    def cost(self) -> float:
        """Estimated seconds per query. It sizes chunks and reserves quota."""
        name = self.schema.kind
        return self.facts.offers[f"{name}/{self.method}" if self.method else name]

    def estimate(self, queries: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Each input's seconds."""
        return self.facts.input_seconds(self.cost() * queries, sizes) * (queries > 0)

    def hidden_seconds(self, sizes: np.ndarray) -> float:
        """What the job may take beyond its estimate. This only chooses its queue."""
        if self.facts.modality == "text":
            return SECONDS_A_CHARACTER * float(sizes.sum())
        return PADDED_ROWS * self.cost() if self.rows else 0.0

    def fetched_values(self, sizes: np.ndarray, extra_sizes: np.ndarray) -> np.ndarray | float:
        """For each input, the size of the other inputs that its runner reads."""
        return 0.0

    @cached_property
    def chosen(self) -> dict[str, Any]:
        """`options()`, worked out once."""
        return self.options()

    def options(self) -> dict[str, Any]:
        """What the runner is told of the job as a whole."""
        others = {*JobRequest.model_fields, self.schema.arguments_field or ""}
        method = {self.method_field: self.method} if self.method_field else {}
        return self.request.model_dump(mode="json", exclude=others) | method

    def arguments(self, count: int) -> list[Any] | None:
        """What the runner is told of each input. An entry of None skips its input."""
        field = self.schema.arguments_field
        return getattr(self.request, field) if field else None

    @staticmethod
    def extra_inputs(request: Body) -> list[Input]:
        """Inputs stored after `inputs`, which the runner may fetch but does not answer."""
        return []

    @classmethod
    def queries(cls, count: int, arguments: list[Any] | None) -> list[int]:
        """The most that each input is billed. An answer may name fewer as its `queries`."""
        return [1] * count if arguments is None else [int(own is not None) for own in arguments]

    def reserved_queries(self, queries: np.ndarray) -> int:
        """The most that the whole job is billed."""
        return int(queries.sum())

    @staticmethod
    def shares_charges(options: dict[str, Any]) -> bool:
        """Whether its answers name `SHARED_CHARGES`. A chunk then frees only what it was billed."""
        return False

    def held_rows(self, queries: np.ndarray) -> np.ndarray:
        """For each input, the rows of features that it adds to its chunk's memory."""
        return np.maximum(queries, 1)

    def result_bytes(self, queries: np.ndarray, sizes: np.ndarray) -> int:
        """What the job reserves of the account's storage, until it ends and its size is known."""
        rows = int(queries.sum()) if self.rows else len(sizes) * bool(self.vectors)
        entry = ENTRY_BYTES + CERTIFICATE_BYTES * self.signs(self.chosen)
        return 4 * rows * self.facts.dimension + entry * len(sizes)

    @staticmethod
    def signs(options: dict[str, Any]) -> bool:
        """Whether each answer of a job with these options gets a `certificate`."""
        return False

    @staticmethod
    def claims(options: dict[str, Any], argument: Any, values: dict[str, Any]) -> dict[str, Any]:
        """What a certificate says of an answer, beside its job, its encoder and its input."""
        return {}

    @staticmethod
    def tally(results: Iterable[dict[str, Any]]) -> dict[str, float]:
        """Sums over the values of some answered inputs. The chunks' tallies add up to the job's."""
        return {}

    @staticmethod
    def summarize(options: dict[str, Any], tally: dict[str, float]) -> dict | None:
        """The job's `summary`."""
        return None
