"""Masks, such that every sticker lies wholly under one of them.

Along a side of length 1, a sticker of length R starts somewhere in [0, 1 - R]. Cut that range into
k steps of s = (1 - R) / k. A sticker that starts in step i lies within [i s, (i + 1) s + R], which
is mask i. The service hides every pixel that a mask touches, so this holds at any size of image.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import combinations

# The numbers of the two masks that it hides, the lower first. With one mask, they are equal.
View = tuple[int, int]
Box = list[float]  # left, top, right, bottom, in shares of the width and height

_PARTS = 10**6  # edges are rounded outwards to these, so that JSON carries them exactly


@dataclass(frozen=True)
class Grid:
    radius: float
    side: int  # k
    has_pairs: bool

    @cached_property
    def masks(self) -> list[Box]:
        """The nearest to the middle come first, as they are the likeliest to change a vote."""
        places = [(column, row) for row in range(self.side) for column in range(self.side)]
        places.sort(key=lambda place: sum((2 * step + 1 - self.side) ** 2 for step in place))
        spans = [(self._span(column), self._span(row)) for column, row in places]
        return [[left, top, right, bottom] for (left, right), (top, bottom) in spans]

    @cached_property
    def views(self) -> list[View]:
        """Single masks, and then any pairs."""
        numbers = range(len(self.masks))
        pairs = combinations(numbers, 2) if self.has_pairs else ()
        return [*zip(numbers, numbers, strict=True), *pairs]

    def boxes(self, view: View) -> list[Box]:
        return [self.masks[number] for number in sorted(set(view))]

    def _span(self, step: int) -> tuple[float, float]:
        radius = Fraction(repr(float(self.radius)))
        stride = (1 - radius) / self.side
        start, end = step * stride, (step + 1) * stride + radius
        return math.floor(start * _PARTS) / _PARTS, math.ceil(end * _PARTS) / _PARTS
