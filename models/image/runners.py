"""Features, noisy draws and F2IPerturb on images. A bad input fails alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat

import numpy as np

from models.image.draws import draw_features, keyed_draws, rescaled
from models.image.encoder import ImageEncoder
from models.image.f2iperturb import Queries, attack_radii, f2iperturb
from models.image.front import check_sides
from models.image.pixels import PixelEncoder
from models.runners import ChunkRequest, ChunkResult
from reaas.data import to_pixels
from reaas.data.images import check_size
from reaas.errors import InputError

_GROUP_BYTES = 2**25
_RESCALED_AT_ONCE = 64
OVERFLOW = "the features of this image overflow"


def run_features(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    result = ChunkResult.blank(len(request.inputs), encoder.dimension)
    assert result.features is not None
    for positions, pixels in same_sized_images(request, result):
        features = encoder.features(pixels)
        for position, finite in zip(positions, np.isfinite(features).all(axis=1), strict=True):
            if finite:
                result.values[position].update(width=pixels.shape[2], height=pixels.shape[1])
            else:
                result.errors[position] = OVERFLOW
        result.features[positions] = np.nan_to_num(features)
    return result


def run_samples(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    """Fresh entropy for every chunk: whoever could predict the noise could defeat it."""
    random, counts = np.random.default_rng(), request.arguments
    return _samples(encoder, request, counts, lambda position, _: repeat(random, counts[position]))


def run_keyed_samples(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    """For hosted heads alone. An input's argument is a range of the draws of its one stream."""
    sigma, numbers = request.options["sigma"], request.arguments

    def sources(position: int, pixels: np.ndarray) -> Iterator[np.random.Generator]:
        return keyed_draws(request.secret, pixels, sigma, numbers[position])

    return _samples(encoder, request, [*map(len, numbers)], sources)


def _samples(
    encoder: PixelEncoder,
    request: ChunkRequest,
    all_counts: Sequence[int],
    sources: Callable[[int, np.ndarray], Iterator[np.random.Generator]],
) -> ChunkResult:
    result, sigma = ChunkResult.blank(len(request.inputs)), request.options["sigma"]
    drawn = {}
    for positions, pixels in same_sized_images(request, result):
        for start in range(0, len(positions), _RESCALED_AT_ONCE):
            block = slice(start, start + _RESCALED_AT_ONCE)
            images, scale = rescaled(encoder, pixels[block])
            counts = [all_counts[position] for position in positions[block]]
            random = chain.from_iterable(map(sources, positions[block], pixels[block]))
            rows = draw_features(encoder, images, counts, sigma, random, request.checkpoint)
            sides = {"width": pixels.shape[2], "height": pixels.shape[1]}
            for position, own in zip(
                positions[block], np.split(rows, np.cumsum(counts)[:-1]), strict=True
            ):
                if np.isfinite(own).all():
                    drawn[position] = own
                    result.values[position].update(draws=len(own), scale=scale, **sides)
                else:
                    result.errors[position] = OVERFLOW
    none = np.empty((0, encoder.dimension), np.float32)
    return replace(
        result, features=np.concatenate([none, *(drawn[position] for position in sorted(drawn))])
    )


def run_f2iperturb(encoder: ImageEncoder, request: ChunkRequest) -> ChunkResult:
    result = ChunkResult.for_radii(request.arguments)
    feature_radii = np.array(request.arguments, np.float64)
    for positions, pixels in same_sized_images(request, result):
        queries = Queries(encoder, pixels, feature_radii[positions], request.checkpoint)
        certified = f2iperturb(queries, request.options["method"])
        if request.options.get("attack"):
            for position, radius in zip(positions, attack_radii(queries).tolist(), strict=True):
                result.values[position]["attack_radius"] = radius if radius < math.inf else None
        _, height, width, channels = pixels.shape
        root = math.sqrt(height * width * channels)
        for position, radius in zip(positions, certified.radii.tolist(), strict=True):
            result.values[position].update(
                radius=radius,
                radius_l1=radius,
                radius_linf=radius / root,
                method=request.options["method"],
                failure_probability=certified.failure_probability,
                width=width,
                height=height,
            )
    return result


def same_sized_images(
    request: ChunkRequest, result: ChunkResult
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield positions and their NHWC pixels, and write into `result` why any others failed."""
    inputs, max_pixels = request.inputs, request.limits.max_pixels
    if isinstance(inputs, np.ndarray) and not any(result.errors):
        try:
            check_size(inputs.shape[1], inputs.shape[2], max_pixels)
            check_sides(inputs.shape[1:])
        except InputError as error:
            result.errors[:] = [str(error)] * len(inputs)
        else:
            yield list(range(len(inputs))), inputs
        return
    groups: dict[tuple, dict[int, np.ndarray]] = {}
    held = 0
    for position, raw in enumerate(inputs):
        try:
            pixels = to_pixels(raw, max_pixels)
            check_sides(pixels.shape)
        except InputError as error:
            result.errors[position] = str(error)
        if result.errors[position] is None:
            groups.setdefault((pixels.shape, pixels.dtype), {})[position] = pixels
            held += pixels.nbytes
        if held > _GROUP_BYTES or position == len(inputs) - 1:
            for group in groups.values():
                request.checkpoint()
                yield list(group), np.stack(list(group.values()))
            groups, held = {}, 0
