"""Rules for the ONNX operations that choose among values: by their size, or by their place."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.limits import check_activations, check_indices, check_layers
from models.image.onnx_import.constants import clip_ends, compact, slices, split_places
from models.image.onnx_import.translation import (
    MIXES_IMAGES,
    Operation,
    Translation,
    Value,
    fitted,
    weight,
)
from reaas.bounds import Clip, Concat, Layer, LeakyReLU, MaxMin, ReLU, Take
from reaas.bounds.rearranging import Permutation

# How far back, and through values of what size, the parts of a concatenation are traced.
_TRACED_LAYERS, _TRACED_VALUES = 8, 2**20
# Up to this size, a Take that follows no one axis may list every value.
_LISTED_VALUES = 2**14


def relu(translation: Translation, operation: Operation) -> Value:
    return translation.add(ReLU(), operation.value())


def leaky_relu(translation: Translation, operation: Operation) -> Value:
    return _leaky(translation, operation.value(), operation.get("alpha", 0.01))


def parametric_relu(translation: Translation, operation: Operation) -> Value:
    return _leaky(translation, operation.value(), operation.constant(1))


def absolute(translation: Translation, operation: Operation) -> Value:
    return _leaky(translation, operation.value(), -1)


def clip(translation: Translation, operation: Operation) -> Value:
    return _clipped(translation, operation.value(), *clip_ends(operation))


def hard_sigmoid(translation: Translation, operation: Operation) -> Value:
    line = weight(operation.get("alpha", 0.2)), weight(operation.get("beta", 0.5))
    return _clipped(translation, translation.scale(operation.value(), *line), 0, 1)


def extreme(translation: Translation, operation: Operation) -> Value:
    """Max or Min, of any number of values and constants."""
    largest = operation.node.op_type == "Max"
    values = [operand for operand in operation.inputs if isinstance(operand, Value)]
    found = reduce(partial(extreme_of_two, translation, largest), values)
    for end in (compact(operand) for operand in operation.inputs if not isinstance(operand, Value)):
        found = _clipped(translation, found, *((end, None) if largest else (None, end)))
    return found


def extreme_of_two(translation: Translation, largest: bool, *pair: Value) -> Value:
    """Half of a MaxMin. A pair's maximum and minimum share it, and so have norm 1 together."""
    a, b = sorted(pair, key=lambda value: value.number)
    if a.shape != b.shape:
        raise ValueError(f"cannot compare shapes {a.shape} and {b.shape}")
    both, half = translation.shared(MaxMin(), concatenated(translation, [a, b], 0)), a.shape[0]
    return taken(translation, both, 0, range(half) if largest else range(half, 2 * half))


def _leaky(translation: Translation, value: Value, slope: Any) -> Value:
    slope = fitted(weight(slope), value)
    return translation.add(LeakyReLU(slope) if slope.any() else ReLU(), value)


def _clipped(translation: Translation, value: Value, lower: Any, upper: Any) -> Value:
    ends = {
        name: fitted(weight(end), value)
        for name, end, unbounded in (("lower", lower, -math.inf), ("upper", upper, math.inf))
        if end is not None and (weight(end) != unbounded).any()
    }
    if list(ends) == ["lower"] and not ends["lower"].any():
        return translation.add(ReLU(), value)
    return translation.add(Clip(**ends), value) if ends else value


def slice_(translation: Translation, operation: Operation) -> Value:
    value = operation.value()
    shape = (translation.batch, *value.shape)
    images, *others = (
        range(size)[span] for size, span in zip(shape, slices(operation, shape), strict=True)
    )
    if images != range(translation.batch):
        raise EncoderError(MIXES_IMAGES)
    for axis, places in enumerate(others):
        value = taken(translation, value, axis, places)
    return value


def split(translation: Translation, operation: Operation) -> list[Value]:
    value = operation.value()
    axis = value.axis(operation.get("axis", 0))
    parts = split_places(operation, value.shape[axis])
    return [taken(translation, value, axis, places) for places in parts]


def gather(translation: Translation, operation: Operation) -> Value:
    value, indices = operation.value(), operation.constant(1)
    axis = value.axis(operation.get("axis", 0))
    check_indices(indices.size)
    places = np.arange(value.shape[axis])[indices].flatten().tolist()
    shape = (*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :])
    return translation.reshaped(taken(translation, value, axis, places), shape)


def concat(translation: Translation, operation: Operation) -> Value:
    first = next(operand for operand in operation.inputs if isinstance(operand, Value))
    axis = first.axis(operation.get("axis", 1))

    def as_value(constant: np.ndarray) -> Value:
        zeros = taken(translation, first, axis, [None] * constant.shape[axis + 1])
        if constant.shape[1:] != zeros.shape:
            raise ValueError(f"cannot join shapes {first.shape} and {constant.shape[1:]}")
        return translation.scale(zeros, weight(1), weight(compact(constant)))

    check_layers(len(operation.inputs))
    parts = [part if isinstance(part, Value) else as_value(part) for part in operation.inputs]
    return concatenated(translation, parts, axis)


def taken(translation: Translation, value: Value, axis: int, places: Sequence[int | None]) -> Value:
    check_indices(len(places))
    if len(places) == value.shape[axis] and all(at == place for at, place in enumerate(places)):
        return value
    return translation.shared(Take(tuple(places), axis), value)


def concatenated(translation: Translation, parts: list[Value], axis: int) -> Value:
    """Parts that were cut from one value become one Take of it where they can.

    A Concat must suppose that each part moves as far as the whole, and a Take knows better.
    """
    size = sum(math.prod(part.shape) for part in parts)
    check_activations(size)
    routes = [dict(islice(_routes(translation, part), _TRACED_LAYERS)) for part in parts]
    roots = [root for root in routes[0] if all(root in route for route in routes)]
    if size > _TRACED_VALUES or not roots:
        return translation.shared(Concat(axis), *parts)
    for root in reversed(roots):
        numbers = torch.arange(1, math.prod(root.shape) + 1).view(1, *root.shape)
        joined = Concat(axis).forward(*(_through(route[root], numbers) for route in routes))
        if take := _as_take(numbers, joined.flatten()):
            whole = taken(translation, root, take.axis, take.indices)
            return translation.reshaped(whole, tuple(joined.shape[1:]))
    if size > _LISTED_VALUES:
        return translation.shared(Concat(axis), *parts)
    places = [number - 1 if number else None for number in joined.flatten().tolist()]
    whole = taken(translation, translation.reshaped(root, (numbers.numel(),)), 0, places)
    return translation.reshaped(whole, tuple(joined.shape[1:]))


def _routes(translation: Translation, value: Value) -> Iterator[tuple[Value, list[Layer]]]:
    """Each value that this one only rearranges, nearest first, with the layers in between."""
    layers: list[Layer] = []
    while math.prod(value.shape) <= _TRACED_VALUES:
        yield value, layers
        if not value.number:
            return
        layer, (source, *_) = translation.nodes[value.number - 1]
        if not isinstance(layer, Permutation | Take):
            return
        value, layers = Value(source, translation.shapes[source]), [layer, *layers]


def _through(layers: list[Layer], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer.forward(x)
    return x


def _as_take(numbers: Tensor, wanted: Tensor) -> Take | None:
    """The Take, if any, that lists these numbers in this order. The number 0 stands for a zero."""
    shape = numbers.shape[1:]
    for axis, size in enumerate(shape):
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        if len(wanted) % (outer * inner):
            continue
        firsts = wanted.view(outer, -1, inner)[0, :, 0].tolist()
        take = Take(tuple((first - 1) // inner % size if first else None for first in firsts), axis)
        if torch.equal(take.forward(numbers).flatten(), wanted):
            return take
    return None
