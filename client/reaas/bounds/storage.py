"""A graph as a JSON description and named tensors, and back."""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from reaas.bounds.activations import Clip, LeakyReLU, MaxMin, MaxPool, ReLU
from reaas.bounds.graph import Graph, Node
from reaas.bounds.layer import Add, Layer
from reaas.bounds.rearranging import Concat, Flatten, Reshape, Shift, Take, Transpose
from reaas.bounds.weighted import Conv, Linear, Mix, Resample, Scale

# Stored files use these classes' names, and their fields' names.
LAYERS: dict[str, type[Layer]] = {
    layer.__name__: layer
    for layers in (
        (Add, Conv, Linear, Mix, Resample, Scale),
        (Clip, LeakyReLU, MaxMin, MaxPool, ReLU),
        (Concat, Flatten, Reshape, Shift, Take, Transpose),
    )
    for layer in layers
}


def describe_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, Tensor]]:
    nodes = []
    tensors: dict[str, Tensor] = {}
    for value, (layer, inputs) in graph.numbered():
        weights = layer.tensors()
        tensors |= {f"{value}.{name}": _narrowest(weight) for name, weight in weights.items()}
        names = (field.name for field in fields(layer) if field.name not in weights)
        settings = {name: getattr(layer, name) for name in names}
        nodes.append({"layer": type(layer).__name__, "inputs": inputs, "settings": settings})
    return {"input_shape": graph.input_shape, "nodes": nodes}, tensors


def build_graph(description: dict[str, Any], tensors: dict[str, Tensor]) -> Graph:
    """The inverse of `describe_graph`, in float64."""
    weights: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        number, name = key.split(".")
        weights.setdefault(int(number), {})[name] = tensor.double()
    nodes = []
    for value, node in enumerate(description["nodes"], start=1):
        if node["layer"] not in LAYERS:
            raise ValueError(f"there is no rule for the layer {node['layer']!r}")
        settings = {name: _frozen(setting) for name, setting in node["settings"].items()}
        layer = LAYERS[node["layer"]](**settings, **weights.get(value, {}))
        nodes.append(Node(layer, _frozen(node["inputs"])))
    return Graph(_frozen(description["input_shape"]), tuple(nodes))


def _narrowest(tensor: Tensor) -> Tensor:
    """The smallest type that holds every value exactly."""
    tensor = tensor.detach().cpu()
    copies = (
        tensor.to(dtype, memory_format=torch.contiguous_format, copy=True).contiguous()
        for dtype in (torch.float16, torch.float32)
    )
    exact = (copy for copy in copies if torch.equal(copy.to(tensor.dtype), tensor))
    narrow = next(exact, None)
    return tensor.contiguous().clone() if narrow is None else narrow


def _frozen(setting: Any) -> Any:
    if isinstance(setting, list):
        return tuple(_frozen(item) for item in setting)
    if setting is not None and not isinstance(setting, int):
        raise ValueError(f"a layer's settings are whole numbers, not {setting!r}")
    return setting
