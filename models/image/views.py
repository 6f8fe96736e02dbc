"""Features of images with boxes hidden. No hidden pixel moves one bit of a view's features.

Resizing is linear, so a view is the resized image less the resized parts that it hides. In floating
point, that difference would keep a trace of those parts in its rounding. So pixels and weights are
whole numbers here, small enough that every sum in float64 is exact, in any order.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from models.image.front import resize_matrix
from models.image.pixels import PixelEncoder
from models.image.runners import rows_in_blocks, same_sized_images
from models.runners import ChunkRequest, ChunkResult
from reaas.schemas.views import hidden_pixels

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom

# Levels less grey take 15 bits, and each side's weights sum to under 2^18.2: in all, under 2^52.
_WHITE, _GREY, _WEIGHT_SUM = 2**16 - 1, 2**15, 2**18
_BAND_VALUES = 2**20


def run_views(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    result = ChunkResult.blank(len(request.inputs))

    def network(images: tuple[Tensor, ...]) -> Tensor:
        return encoder.view_features(torch.stack(images))

    views = _each_view(encoder, request, result)
    return rows_in_blocks(encoder, request, result, views, network, encoder.full_block_size)


def _each_view(
    encoder: PixelEncoder, request: ChunkRequest, result: ChunkResult
) -> Iterator[tuple[int, Tensor]]:
    """Yield each view's input, and its C x H x W pixels. Write the inputs' values."""
    views = request.options["views"]
    for positions, group in same_sized_images(request, result):
        _, height, width, _ = group.shape
        rectangles: dict[int, list[Rectangle]] = {}
        for position, pixels in zip(positions, group, strict=True):
            choice = request.arguments[position] if request.arguments else len(views)
            numbers = range(choice) if isinstance(choice, int) else choice
            result.values[position].update(view_count=len(numbers), width=width, height=height)
            if not isinstance(choice, int):
                result.values[position]["choice"] = list(choice)
            image = ExactResize(pixels, encoder.input_shape[1:])
            for number in numbers:
                if number not in rectangles:
                    boxes = [hidden_pixels(box, width, height) for box in views[number]]
                    rectangles[number] = disjoint(boxes)
                view = image.without(rectangles[number])[None]
                yield position, encoder.rescaling_of(view).forward(view)[0]


def disjoint(boxes: Sequence[Rectangle]) -> list[Rectangle]:
    """Rectangles that cover what the boxes do, and no pixel twice."""
    edges = sorted({edge for left, _, right, _ in boxes for edge in (left, right)})
    rectangles = []
    for start, stop in pairwise(edges):
        reached = 0
        for left, top, right, bottom in sorted(boxes, key=lambda box: box[1]):
            if left <= start < right and bottom > reached:
                rectangles.append((start, max(top, reached), stop, bottom))
                reached = bottom
    return rectangles


class ExactResize:
    """One image, resized once. Hiding a rectangle then reads only the pixels along its sides."""

    def __init__(self, pixels: np.ndarray, sides: Sequence[int]) -> None:
        # The longer side shrinks first, so that what is kept is small.
        self._is_turned = pixels.shape[0] > pixels.shape[1]
        if self._is_turned:
            pixels, sides = pixels.swapaxes(0, 1), sides[::-1]
        self._pixels = pixels
        self._rows, self._columns = map(_whole_weights, pixels.shape[:2], sides)
        self._column_sums = self._columns.sum(dim=1)
        self._divisors = self._rows.sum(dim=1)[:, None, None] * self._column_sums
        step = max(1, _BAND_VALUES // pixels[0].size)
        bands = (_levels(pixels[top : top + step]) for top in range(0, len(pixels), step))
        # Source rows x channels x target columns.
        self._narrowed = torch.cat([band @ self._columns.T for band in bands])
        self._whole = torch.tensordot(self._rows, self._narrowed, 1)

    def without(self, rectangles: Sequence[Rectangle]) -> np.ndarray:
        """The resized HWC pixels in [0, 1], had these disjoint rectangles been grey."""
        sums = self._whole.clone()
        for left, top, right, bottom in rectangles:
            across, down = slice(left, right), slice(top, bottom)
            self._take_off(sums, *((down, across) if self._is_turned else (across, down)))
        image = sums.div_(self._divisors).add_(_GREY).div_(_WHITE)
        return (image.permute(2, 0, 1) if self._is_turned else image.permute(0, 2, 1)).numpy()

    def _take_off(self, sums: Tensor, across: slice, down: slice) -> None:
        columns, rows = self._columns[:, across], self._rows[:, down]
        inside = columns.sum(dim=1)
        reached_columns, reached_rows = _nonzero_span(inside), _nonzero_span(rows.sum(dim=1))
        # A target column that draws on the rectangle alone is known. One astride a side is not.
        narrowed = self._narrowed[down, :, reached_columns].clone()
        is_astride = (inside < self._column_sums)[reached_columns]
        weights = columns[reached_columns][is_astride]
        is_read = weights.any(dim=0)
        pixels = self._pixels[down, across][:, is_read.numpy()]
        narrowed[..., is_astride] = _levels(pixels) @ weights[:, is_read].T
        sums[reached_rows, :, reached_columns] -= torch.tensordot(rows[reached_rows], narrowed, 1)


def _nonzero_span(values: Tensor) -> slice:
    places = values.nonzero()
    return slice(int(places[0]), int(places[-1]) + 1)


@lru_cache(maxsize=4)
def _whole_weights(source: int, target: int) -> Tensor:
    return resize_matrix(source, target).mul_(_WEIGHT_SUM).round_()


def _levels(pixels: np.ndarray) -> Tensor:
    """From HWC pixels to rows x channels x columns of whole numbers, in which grey is 0."""
    levels = torch.from_numpy(np.array(pixels.swapaxes(1, 2), np.float64, order="C"))
    if pixels.dtype == np.uint8:
        return levels.mul_(_WHITE // 255).sub_(_GREY)
    return levels.clamp_(0, 1).mul_(_WHITE).round_().sub_(_GREY)
