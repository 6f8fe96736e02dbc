"""Features, noisy draws and F2IPerturb on images. A bad input fails alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.image.draws import fresh_draws, keyed_draws, noisy_copies, rescaled
from models.image.encoder import ImageEncoder
from models.image.f2iperturb import Queries, attack_radii, f2iperturb
from models.image.front import check_sides
from models.image.pixels import PixelEncoder
from models.runners import ChunkRequest, ChunkResult
from reaas.data import to_pixels
from reaas.data.images import check_size
from reaas.errors import InputError

_GROUP_BYTES = 2**25


def run_features(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    result = ChunkResult.blank(len(request.inputs))

    def each_image() -> Iterator[tuple[int, Tensor]]:
        for positions, pixels in same_sized_blocks(request, result, encoder.block_size):
            yield from zip(positions, encoder.front_of(pixels).forward(pixels), strict=True)

    def network(images: tuple[Tensor, ...]) -> Tensor:
        return encoder.forward(torch.stack(images))

    found = rows_in_blocks(encoder, request, result, each_image(), network, encoder.block_size)
    features = np.zeros((len(result.errors), encoder.dimension), np.float32)
    features[[error is None for error in result.errors]] = found.features
    return replace(result, features=features)


def run_samples(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    return _samples(encoder, request, lambda count, _: fresh_draws(count))


def run_keyed_samples(encoder: PixelEncoder, request: ChunkRequest) -> ChunkResult:
    """For hosted heads alone. An input's argument is a range of the draws of its one stream."""

    def keys(numbers: range, pixels: np.ndarray) -> Iterator[bytes]:
        return keyed_draws(request.secret, pixels, request.options["sigma"], numbers)

    return _samples(encoder, request, keys)


def _samples(
    encoder: PixelEncoder,
    request: ChunkRequest,
    keys_of: Callable[[Any, np.ndarray], Iterator[bytes]],
) -> ChunkResult:
    result, sigma = ChunkResult.blank(len(request.inputs)), request.options["sigma"]

    def each_draw() -> Iterator[tuple[int, Tensor, bytes]]:
        for positions, pixels in same_sized_blocks(request, result, encoder.block_size):
            images, scale = rescaled(encoder, pixels)
            for position, image, sent in zip(positions, images, pixels, strict=True):
                keys = list(keys_of(request.arguments[position], sent))
                result.values[position].update(draws=len(keys), scale=scale)
                yield from ((position, image, key) for key in keys)

    def network(images: tuple[Tensor, ...], keys: Sequence[bytes]) -> Tensor:
        return encoder.noisy_features(noisy_copies(torch.stack(images), keys, sigma), sigma)

    return rows_in_blocks(encoder, request, result, each_draw(), network, encoder.full_block_size)


@torch.no_grad()
def rows_in_blocks(
    encoder: PixelEncoder,
    request: ChunkRequest,
    result: ChunkResult,
    items: Iterator[tuple],
    network: Callable[..., Tensor],
    block_size: int,
) -> ChunkResult:
    """A row for each item, in the order of the inputs. Inputs of all sizes share their blocks.

    An item is an input's position, then its part of each argument of `network`.
    """
    positions: list[int] = []
    blocks = []
    while block := list(islice(items, block_size)):
        request.checkpoint()
        own, *arguments = zip(*block, strict=True)
        positions += own
        blocks.append(network(*arguments).float())  # left there, so that a GPU need not be awaited
    rows = torch.cat(blocks or [torch.empty(0, encoder.dimension)]).cpu().numpy()
    owners = np.array(positions, int)
    failed = np.unique(owners[~np.isfinite(rows).all(axis=1)])
    for position in failed:
        result.errors[position] = "the features of this image overflow"
        result.values[position] = {}
    order = np.argsort(owners, kind="stable")
    return replace(result, features=rows[order[~np.isin(owners[order], failed)]])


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


def same_sized_blocks(
    request: ChunkRequest, result: ChunkResult, most: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """As `same_sized_images`, a few at a time. It writes each image's sides into `result`."""
    for positions, pixels in same_sized_images(request, result):
        for position in positions:
            result.values[position].update(width=pixels.shape[2], height=pixels.shape[1])
        for start in range(0, len(positions), most):
            yield positions[start : start + most], pixels[start : start + most]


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
