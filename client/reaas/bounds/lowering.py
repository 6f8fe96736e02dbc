"""A graph rewritten with affine layers, Add and ReLU, so that bounds need no other rule.

b + relu(a - b) loses a's digits where b is far below it, as padding is. So the rewritten graph
serves only to follow changes, and takes its values from the original layers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from reaas.bounds.activations import Clip, LeakyReLU, MaxMin, MaxPool, ReLU
from reaas.bounds.graph import Graph, Node
from reaas.bounds.layer import Add, Layer, Shape, pair, sides
from reaas.bounds.rearranging import Concat, Take
from reaas.bounds.weighted import Mix, Resample, Scale


@dataclass(frozen=True)
class Lowered:
    """The same function from affine layers, Add and ReLU."""

    graph: Graph
    # For each ReLU's value, (v, k): its input moves at most k times as far as the original's v.
    # Where k is 1, it has v's neurons, and that holds for each of them.
    origins: dict[int, tuple[int, float]]


@dataclass(frozen=True, eq=False)
class _Larger(Layer):
    first: Take
    second: Take

    def forward(self, x: Tensor) -> Tensor:
        return torch.maximum(self.first.forward(x), self.second.forward(x))

    def norm(self, shape: Shape) -> float:
        return math.hypot(self.first.norm(shape), self.second.norm(shape))


@dataclass
class _Builder:
    nodes: list[Node] = field(default_factory=list)
    origins: dict[int, tuple[int, float]] = field(default_factory=dict)
    shortcuts: dict[int, Node] = field(default_factory=dict)
    # Of the layer that is being rewritten: its first input in the original, and all their shapes.
    origin: int = 0
    shapes: list[Shape] = field(default_factory=list)

    def add(self, layer: Layer, *inputs: int) -> int:
        self.nodes.append(Node(layer, inputs))
        return len(self.nodes)

    def scale(self, source: int, weight: Tensor | float, bias: Tensor | float = 0.0) -> int:
        tensors = (torch.as_tensor(part, dtype=torch.float64) for part in (weight, bias))
        return self.add(Scale(*tensors), source)

    def computed_by(self, value: int, layer: Layer, *inputs: int) -> int:
        self.shortcuts[value] = Node(layer, inputs)
        return value

    def relu(self, source: int, stretch: float) -> int:
        value = self.add(ReLU(), source)
        self.origins[value] = (self.origin, stretch)
        return value


def lower(graph: Graph, device: torch.device | str, dtype: torch.dtype) -> Lowered:
    builder, renumbered = _Builder(), [0]
    for layer, inputs in graph.nodes:
        builder.origin, builder.shapes = inputs[0], [graph.shapes[source] for source in inputs]
        rule = _RULES.get(type(layer), _Builder.add)
        renumbered.append(rule(builder, layer, *(renumbered[source] for source in inputs)))
    lowered = Graph(graph.input_shape, tuple(builder.nodes), builder.shortcuts)
    return Lowered(lowered.to(device, dtype), builder.origins)


def _relu(builder: _Builder, layer: ReLU, source: int) -> int:
    return builder.relu(source, 1.0)


def _leaky_relu(builder: _Builder, layer: LeakyReLU, source: int) -> int:
    """slope x + (1 - slope) relu(x)."""
    bend = builder.scale(builder.relu(source, 1.0), 1 - layer.slope.double())
    total = builder.add(Add(), builder.scale(source, layer.slope), bend)
    return builder.computed_by(total, layer, source)


def _clip(builder: _Builder, layer: Clip, source: int) -> int:
    """r = lower + relu(x - lower), then upper - relu(upper - r).

    In a row, the two ReLUs' slopes multiply and stay in [0, 1]. Side by side they would not.
    """
    value, low, high = source, layer.lower, layer.upper
    if low is not None and not low.any():
        value = builder.relu(source, 1.0)
    elif low is not None:
        excess = builder.relu(builder.scale(source, 1, -low), 1.0)
        value = builder.computed_by(builder.scale(excess, 1, low), Clip(low), source)
    if high is not None:
        room = builder.relu(builder.scale(value, -1, high), 1.0)
        value = builder.computed_by(builder.scale(room, -1, high), Clip(upper=high), value)
    return value


def _concat(builder: _Builder, layer: Concat, *sources: int) -> int:
    """The sum of the parts, each in its place among zeros."""
    sizes = [shape[layer.axis] for shape in builder.shapes]

    def placed(part: int) -> int:
        before, after = [None] * sum(sizes[:part]), [None] * sum(sizes[part + 1 :])
        return builder.add(Take((*before, *range(sizes[part]), *after), layer.axis), sources[part])

    return reduce(lambda a, b: builder.add(Add(), a, b), map(placed, range(len(sources))))


def _max_min(builder: _Builder, layer: MaxMin, source: int) -> int:
    """(b + relu(a - b), a - relu(a - b))."""
    difference = builder.add(Mix(torch.tensor([[1.0, -1.0]])), source)
    excess = builder.relu(difference, math.sqrt(2))
    signed = builder.add(Mix(torch.tensor([[1.0], [-1.0]])), excess)
    swapped = builder.add(Mix(torch.tensor([[0.0, 1.0], [1.0, 0.0]])), source)
    return builder.computed_by(builder.add(Add(), swapped, signed), layer, source)


def _max_pool(builder: _Builder, layer: MaxPool, value: int) -> int:
    """A knockout within each window, down and then across, by b + relu(a - b) of neighbours."""
    (shape,), padding = builder.shapes, sides(layer.padding)
    # a and b are maxima over separate parts of one window, or else they are the same.
    stretch, sizes = layer.norm(shape) * math.sqrt(2), list(shape[1:])

    def along(axis: int, matrix: Tensor) -> Resample:
        other = torch.eye(sizes[1 - axis])
        return Resample(other, matrix) if axis else Resample(matrix, other)

    for axis in (0, 1):
        size, kernel = sizes[axis], pair(layer.kernel)[axis]
        last = size + padding[axis + 2] - kernel
        starts = range(-padding[axis], last + 1, pair(layer.stride)[axis])
        windows = [range(max(start, 0), min(start + kernel, size)) for start in starts]
        while windows != [range(i, i + 1) for i in range(sizes[axis])]:
            first, second, windows = _paired(windows)
            a, b = (torch.eye(sizes[axis])[list(places)] for places in (first, second))
            total = builder.add(along(axis, b), value)
            if first != second:
                excess = builder.relu(builder.add(along(axis, a - b), value), stretch)
                total = builder.add(Add(), total, excess)
            larger = _Larger(Take(first, axis + 1), Take(second, axis + 1))
            value, sizes[axis] = builder.computed_by(total, larger, value), len(first)
    return value


def _paired(windows: list[range]) -> tuple[Shape, Shape, list[range]]:
    """The places that meet in a round, and the winners' windows. An odd one meets itself."""
    first = tuple(place for window in windows for place in window[::2])
    second = tuple(min(place + 1, window[-1]) for window in windows for place in window[::2])
    ends = accumulate((len(window[::2]) for window in windows), initial=0)
    return first, second, [range(start, end) for start, end in pairwise(ends)]


_RULES: dict[type[Layer], Callable[..., int]] = {
    Clip: _clip,
    Concat: _concat,
    LeakyReLU: _leaky_relu,
    MaxMin: _max_min,
    MaxPool: _max_pool,
    ReLU: _relu,
}
