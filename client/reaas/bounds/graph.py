"""A network as layers in order. Value 0 is the input, and value i + 1 is node i's output."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from reaas.bounds.layer import Layer, Shape


class Node(NamedTuple):
    layer: Layer
    inputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """A directed acyclic graph with one input, whose last value is its output."""

    input_shape: Shape
    nodes: tuple[Node, ...]
    # By value: a node that computes the same, but loses no digits. Bounds follow `nodes`, and
    # forward passes take these.
    shortcuts: Mapping[int, Node] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for value, (layer, inputs) in self.numbered():
            counted = len(inputs) == (layer.arity or max(len(inputs), 1))
            if not (counted and all(0 <= source < value for source in inputs)):
                raise ValueError(f"layer {value} ({type(layer).__name__}) has the wrong inputs")

    @classmethod
    def chain(cls, input_shape: Iterable[int], layers: Iterable[Layer]) -> "Graph":
        nodes = tuple(Node(layer, (index,)) for index, layer in enumerate(layers))
        return cls(tuple(input_shape), nodes)

    @property
    def output(self) -> int:
        return len(self.nodes)

    @cached_property
    def shapes(self) -> list[Shape]:
        """Every value's shape, found without computing or allocating anything."""
        shapes = [self.input_shape]
        for layer, inputs in self.nodes:
            shapes.append(output_shape(layer, *(shapes[source] for source in inputs)))
        return shapes

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @cached_property
    def multiply_adds(self) -> int:
        return sum(node.layer.multiply_adds(self.sizes[value]) for value, node in self.numbered())

    def numbered(self) -> Iterator[tuple[int, Node]]:
        """Each node with the number of the value that it makes."""
        return enumerate(self.nodes, start=1)

    def after(self, layers: Sequence[Layer], input_shape: Shape | None = None) -> "Graph":
        """This graph with a chain of layers ahead of it."""
        return Graph.chain(input_shape or self.input_shape, layers).followed_by(self)

    def followed_by(self, other: "Graph") -> "Graph":
        """One graph, in which `other` reads this one's output."""
        shift = self.output
        moved = (Node(layer, tuple(i + shift for i in inputs)) for layer, inputs in other.nodes)
        return Graph(self.input_shape, (*self.nodes, *moved))

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Graph":
        def moved(node: Node) -> Node:
            return Node(node.layer.to(device, dtype), node.inputs)

        shortcuts = {value: moved(node) for value, node in self.shortcuts.items()}
        return replace(self, nodes=tuple(map(moved, self.nodes)), shortcuts=shortcuts)

    def walk(self, x: Tensor) -> Iterator[Tensor]:
        """Every value for a batch, the input first. Each is dropped here after its last use."""
        values = {0: x}
        yield x
        for value, node in self.numbered():
            layer, inputs = self.shortcuts.get(value, node)
            values[value] = layer.forward(*(values[source] for source in inputs))
            yield values[value]
            for source in self._last_read_by.get(value, ()):
                del values[source]

    def forward(self, x: Tensor) -> Tensor:
        return deque(self.walk(x), maxlen=1)[0]

    def values(self, x: Tensor) -> list[Tensor]:
        return list(self.walk(x))

    def lipschitz_constants(self) -> list[float]:
        """For every value, a proven L2 Lipschitz constant, from the norms of the layers."""
        constants = [1.0]
        for layer, inputs in self.nodes:
            moves = (constants[source] for source in inputs)
            constants.append(layer.movement(self.shapes[inputs[0]], *moves))
        return constants

    @cached_property
    def _last_read_by(self) -> dict[int, list[int]]:
        last = {
            source: value
            for value, node in self.numbered()
            for source in (*node.inputs, *self.shortcuts.get(value, node).inputs)
        }
        sources: dict[int, list[int]] = {}
        for source, value in last.items():
            sources.setdefault(value, []).append(source)
        return sources


def output_shape(layer: Layer, *shapes: Shape) -> Shape:
    """Run the layer on a batch of no inputs. (The meta device takes seconds to import.)"""
    like = next(iter(layer.tensors().values()), torch.empty(0))
    with torch.no_grad():
        return tuple(layer.forward(*(like.new_empty(0, *shape) for shape in shapes)).shape[1:])
