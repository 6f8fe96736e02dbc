"""The state of one import: the layers so far, and how much memory they have claimed."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.limits import (
    MAX_WEIGHTS,
    check_activations,
    check_constant,
    check_indices,
    check_layers,
    check_weights,
)
from reaas.bounds import Graph, Layer, Node, Reshape, Scale, Shape, Take
from reaas.bounds.graph import output_shape

# Stands for the size of the batch in shape arithmetic: a prime larger than any real axis.
ANY_BATCH = 2**31 - 1
MIXES_IMAGES = "it would mix the images of a batch"


@dataclass(frozen=True)
class Value:
    """A tensor that depends on the image. Its shape leaves out the batch axis."""

    number: int
    shape: Shape

    def axis(self, axis: int) -> int:
        """From ONNX's numbering, which has the batch first and may count from the end, to ours."""
        if not (found := range(1 + len(self.shape))[axis]):
            raise EncoderError(MIXES_IMAGES)
        return found - 1


@dataclass(frozen=True)
class Operation:
    """An ONNX node. Each input is a Value, a constant array, or None where it was left out."""

    node: onnx.NodeProto
    inputs: list[Any]
    opset: int

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {
            attribute.name: onnx.helper.get_attribute_value(attribute)
            for attribute in self.node.attribute
        }

    def get(self, name: str, default: Any = None) -> Any:
        found = self.attributes.get(name, default)
        return found.decode() if isinstance(found, bytes) else found

    def value(self, position: int = 0) -> Value:
        if not isinstance(self.inputs[position], Value):
            raise EncoderError(f"input {position} must be the one that depends on the image")
        return self.inputs[position]

    def image(self) -> Value:
        if len(self.value().shape) != 3:
            raise EncoderError("only the two-dimensional form is supported")
        return self.value()

    def constant(self, position: int, attribute: str = "") -> Any:
        """A constant input, or the attribute that older opsets have in its place, or None."""
        found = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(found, Value):
            raise EncoderError(f"input {position} must be a constant")
        if found is None and attribute in self.attributes:
            return np.array(self.attributes[attribute])
        return found

    def weight(self, position: int) -> Tensor:
        return weight(self.constant(position))

    def optional_weight(self, position: int) -> Tensor | None:
        return None if self.constant(position) is None else self.weight(position)


@dataclass
class Translation:
    input_shape: Shape
    fixed_batch: int | None
    nodes: list[Node] = field(default_factory=list)
    constant_values: int = 0
    weight_values: int = 0
    indices: int = 0
    _shared: dict[tuple, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_activations(math.prod(self.input_shape))
        self.shapes = [self.input_shape]

    @property
    def batch(self) -> int:
        return self.fixed_batch or ANY_BATCH

    def add(self, layer: Layer, *inputs: Value) -> Value:
        self.weight_values += sum(tensor.numel() for tensor in layer.tensors().values())
        self.indices += len(layer.indices) if isinstance(layer, Take) else 0
        check_weights(self.weight_values)
        check_indices(self.indices)
        check_layers(len(self.nodes) // 2)  # fusion may merge half of them
        shape = output_shape(layer, *(value.shape for value in inputs))
        check_activations(math.prod(shape))
        self.nodes.append(Node(layer, tuple(value.number for value in inputs)))
        self.shapes.append(shape)
        return Value(len(self.nodes), shape)

    def shared(self, layer: Layer, *inputs: Value) -> Value:
        """Add a layer without weights, unless the same one already reads these values."""
        key = type(layer), inputs, *(getattr(layer, setting.name) for setting in fields(layer))
        if key not in self._shared:
            self._shared[key] = self.add(layer, *inputs)
        return self._shared[key]

    def scale(self, value: Value, factor: Tensor, offset: Tensor) -> Value:
        return self.add(Scale(fitted(factor, value), fitted(offset, value)), value)

    def negated(self, value: Value) -> Value:
        return self.scale(value, weight(-1), weight(0))

    def reshaped(self, value: Value, shape: Shape) -> Value:
        return value if shape == value.shape else self.shared(Reshape(shape), value)

    def keep(self, constant: np.ndarray) -> np.ndarray:
        """Count a constant. An exporter may transpose or cast each weight once."""
        self.constant_values += constant.size
        if self.constant_values > 2 * MAX_WEIGHTS:
            raise EncoderError(f"the constants pass the limit of {2 * MAX_WEIGHTS:,} values")
        return constant

    def graph(self) -> Graph:
        return Graph(self.input_shape, tuple(self.nodes))


def weight(array: Any) -> Tensor:
    check_constant(np.size(array))
    return torch.from_numpy(np.array(array, np.float64))


def fitted(constant: Tensor, value: Value) -> Tensor:
    """Without its batch axis."""
    shape = (1, *value.shape)
    if np.broadcast_shapes(shape, constant.shape) != shape:
        raise EncoderError("the constant must broadcast to the shape of one image's values")
    return constant[0] if constant.ndim == len(shape) else constant
