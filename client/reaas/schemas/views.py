"""Views: images with boxes hidden."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictFloat, StrictInt, model_validator

from reaas.schemas.requests import JobRequest

MAX_VIEWS, MAX_BOXES = 1000, 16  # in a job, and in a view


def hidden_pixels(box: Sequence[float], width: int, height: int) -> tuple[int, int, int, int]:
    """The pixels that a box touches, as left, top, right, bottom: `[top:bottom, left:right]`.

    A share counts as the decimal that JSON writes for it, so 0.1 of 10 pixels is exactly one.
    """
    left, top, right, bottom = (Fraction(repr(float(share))) for share in box)
    starts = math.floor(left * width), math.floor(top * height)
    return *starts, math.ceil(right * width), math.ceil(bottom * height)


def _has_area(box: list[float]) -> list[float]:
    left, top, right, bottom = box
    if left >= right or top >= bottom:
        raise ValueError("a box is [left, top, right, bottom], with left < right and top < bottom")
    return box


Share = Annotated[StrictFloat, Field(ge=0, le=1, allow_inf_nan=False)]
Box = Annotated[list[Share], Field(min_length=4, max_length=4), AfterValidator(_has_area)]
View = Annotated[list[Box], Field(max_length=MAX_BOXES)]
Choice = Annotated[
    list[Annotated[StrictInt, Field(ge=0)]], Field(min_length=1, max_length=MAX_VIEWS)
]


class ViewsRequest(JobRequest):
    """The features of each image with parts hidden. Each view of each image is one query."""

    kind = "views"
    route = "views"
    arguments_field = "choices"

    views: list[View] = Field(
        min_length=1,
        max_length=MAX_VIEWS,
        description="Each is a list of boxes [left, top, right, bottom], in shares of the width "
        "and height. A box turns every pixel that it touches grey. No boxes is the whole image.",
    )
    choices: list[Choice | None] | None = Field(
        None,
        description="For each input, the numbers of its views, from 0; by default, all. "
        "null skips an input, free of charge.",
    )

    @model_validator(mode="after")
    def _chooses_listed_views(self) -> Self:
        highest = max(map(max, filter(None, self.choices or ())), default=0)
        if highest >= len(self.views):
            raise ValueError(f"choices names view {highest}, and the last is {len(self.views) - 1}")
        return self
