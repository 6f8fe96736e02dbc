"""Features of images with boxes hidden. An input's argument is its choice, or a count of all."""

from typing import Any, ClassVar

from kinds.base import INPUT_COLUMNS, Columns, JobKind, Rows
from reaas.schemas import Limits, ViewsRequest

SECONDS_A_RECTANGLE = 2e-4  # n boxes that overlap are cut into up to about n^2 rectangles


class ViewsKind(JobKind[ViewsRequest]):
    schema = ViewsRequest
    columns: ClassVar[Columns] = {"image": {"view_count": int, **INPUT_COLUMNS["image"]}}
    vectors = "views"
    rows = Rows("view", count="view_count", numbers="choice")

    def arguments(self, count: int) -> list[Any]:
        choices = self.request.choices
        return [len(self.request.views)] * count if choices is None else choices

    def cost(self) -> float:
        most_boxes = max(map(len, self.request.views))
        return super().cost() + SECONDS_A_RECTANGLE * most_boxes**2

    def check(self, count: int, limits: Limits) -> None:
        field = "views" if self.request.choices is None else "choices"
        self.check_rows(count, limits, field)

    @classmethod
    def queries(cls, count: int, arguments: list[Any] | None) -> list[int]:
        return [len(own) if isinstance(own, list) else own or 0 for own in arguments or []]
