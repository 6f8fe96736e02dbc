"""Features of noisy copies of images. An input's argument is its count of draws."""

from typing import Any, ClassVar

from kinds.base import INPUT_COLUMNS, Columns, JobKind, Rows
from reaas.schemas import Limits, SamplesRequest


class SamplesKind(JobKind[SamplesRequest]):
    schema = SamplesRequest
    columns: ClassVar[Columns] = {"image": {"draws": int, "scale": float, **INPUT_COLUMNS["image"]}}
    vectors = "samples"
    rows = Rows("draw", count="draws")

    def options(self) -> dict[str, Any]:
        return {"sigma": self.request.sigma}

    def arguments(self, count: int) -> list[Any]:
        return [self.request.count] * count if self.request.counts is None else self.request.counts

    def check(self, count: int, limits: Limits) -> None:
        self.check_rows(count, limits, "count" if self.request.count else "counts")

    @classmethod
    def queries(cls, count: int, arguments: list[Any] | None) -> list[int]:
        return [draws or 0 for draws in arguments or []]
