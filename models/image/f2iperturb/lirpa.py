"""`auto_lirpa`: the paper's Algorithm 1 as published, with that library computing the bounds."""

import logging
import sys
import warnings
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.image.f2iperturb.crown import bisect, crown_distances, crown_radii
from models.image.f2iperturb.queries import Certified, Queries
from reaas.bounds import Add, Conv, Flatten, Graph, Layer, Linear, ReLU, Reshape, Scale, Shape
from reaas.bounds.layer import pair, sides

_EXPORTER = "torch.onnx._internal.torchscript_exporter"
_RECURSION_LIMIT = 10_000


class LirpaCrown:
    """auto_LiRPA's CROWN on a graph that `lirpa_supports`, in float32.

    Its L2 bounds are silently too narrow for arithmetic with constants, which we write as
    BatchNorm, and in patches mode unless every map is square, where we use matrix mode.
    """

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.library = import_auto_lirpa()
        self.network = _Network(graph).to(device).eval()
        options = {"conv_mode": "patches" if uses_patches(graph) else "matrix"}
        example = torch.zeros(1, *graph.input_shape, device=device)
        with warnings.catch_warnings(action="ignore"):
            self.bounded = self.library.BoundedModule(self.network, example, options, device)

    @torch.no_grad()
    def changes(self, centre: Tensor, radius: float) -> Tensor:
        """How far each output can rise, and how far it can fall, for one input."""
        centre = centre.float().contiguous()
        ball = self.library.PerturbationLpNorm(norm=2, eps=radius)
        with warnings.catch_warnings(action="ignore"):
            x = self.library.BoundedTensor(centre, ball)
            lower, upper = self.bounded.compute_bounds(x=(x,), method="CROWN")
        output = self.network(centre)
        return torch.stack([upper - output, output - lower])


def lirpa_radii(queries: Queries) -> Certified:
    """The library's radius, where our own float64 bound confirms it; else ours."""

    def confirmed(query: Queries, radius: np.ndarray) -> np.ndarray:
        holds = crown_distances(query, radius) < query.search_budgets
        return radius if holds else np.minimum(radius, crown_radii(query).radii)

    return Certified(queries.by_blocks(1, confirmed, algorithm_1(queries)))


def algorithm_1(queries: Queries) -> np.ndarray:
    """The library's own answer."""
    graph, gains = _with_front(queries)
    crown = LirpaCrown(graph, queries.encoder.device)
    radii = []
    for centre, budget in zip(queries.centres / gains, queries.budgets, strict=True):

        def accepts(radius: float, centre: Tensor = centre, budget: float = budget) -> bool:
            queries.checkpoint()
            return bool(crown.changes(centre[None], radius).abs().amax(dim=0).norm() < budget)

        radii.append(bisect(accepts) if budget > 0 else 0.0)
    return np.array(radii)


def lirpa_supports(graph: Graph) -> bool:
    return all(_is_supported(node.layer, graph.shapes[value]) for value, node in graph.numbered())


def uses_patches(graph: Graph) -> bool:
    convolutions = [layer for layer, _ in graph.nodes if isinstance(layer, Conv)]
    pairs: list[Shape] = [shape[1:] for shape in graph.shapes if len(shape) == 3]
    for layer in convolutions:
        pairs += [layer.reach, pair(layer.stride), sides(layer.padding)[:2]]
    return all(height == width for height, width in pairs)


def _with_front(queries: Queries) -> tuple[Graph, Tensor]:
    """The library has no bilinear layer: a resized image gets a ball that holds its ellipsoid."""
    front, graph = queries.front, queries.encoder.graph
    gains = queries.centres.new_full((len(front.std), 1, 1), front.norm)
    if front.source == front.target:
        gains = 1 / gains.new_tensor(front.std)[:, None, None]
        if set(front.std) == {1}:
            return graph, gains
    return graph.after([Scale(gains, torch.zeros_like(gains))]), gains


def _is_supported(layer: Layer, shape: Shape) -> bool:
    match layer:
        case Conv():
            padding = sides(layer.padding)
            return padding[:2] == padding[2:] and (layer.groups, *pair(layer.dilation)) == (1, 1, 1)
        case Scale():
            constant = layer.weight.shape[-2:].numel() == layer.bias.shape[-2:].numel() == 1
            return len(shape) == 3 and constant
        case Linear():
            return len(shape) == 1
    return isinstance(layer, Add | ReLU | Reshape)


class _Network(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.sources = [node.inputs for node in graph.nodes]
        self.shapes = graph.shapes[1:]
        self.kinds = [type(node.layer) for node in graph.nodes]
        self.parts = nn.ModuleList(map(_module, (node.layer for node in graph.nodes), self.shapes))

    def forward(self, x: Tensor) -> Tensor:
        values = [x]
        for kind, part, sources, shape in zip(
            self.kinds, self.parts, self.sources, self.shapes, strict=True
        ):
            first = values[sources[0]]
            if kind is Add:
                values.append(first + values[sources[1]])
            elif kind in (Flatten, Reshape):
                values.append(first.flatten(1) if len(shape) == 1 else first.view(-1, *shape))
            else:
                values.append(part(first))
        return values[-1]


def _module(layer: Layer, shape: Shape) -> nn.Module:
    module: Any
    match layer:
        case Conv():
            outputs, inputs, *kernel = layer.weight.shape
            geometry: Any = (tuple(kernel), pair(layer.stride), sides(layer.padding)[:2])
            module, weight, bias = nn.Conv2d(inputs, outputs, *geometry), layer.weight, layer.bias
        case Linear():
            module, weight, bias = nn.Linear(*layer.weight.T.shape), layer.weight, layer.bias
        case Scale():
            module = nn.BatchNorm2d(shape[0])
            module.running_var -= module.eps
            weight, bias = layer.weight.flatten(), layer.bias.flatten()
        case _:
            return nn.ReLU() if isinstance(layer, ReLU) else nn.Identity()
    module.weight.data.copy_(weight)
    module.bias.data.copy_(torch.zeros(()) if bias is None else bias)
    return module


@cache
def import_auto_lirpa() -> Any:
    """Release 0.3, the one on PyPI, which was written for a torch of 2022."""
    for opset in range(9, 21):
        import_module(f"torch.onnx.symbolic_opset{opset}")
    _restore_old_names()
    # The library adds a log handler and changes the warning filters.
    handlers = logging.root.handlers[:]
    with warnings.catch_warnings(record=True):
        library = import_module("auto_LiRPA")
    logging.root.handlers[:] = handlers
    # It also allows a million frames, which turns any RecursionError into a segmentation fault.
    sys.setrecursionlimit(min(sys.getrecursionlimit(), _RECURSION_LIMIT))
    named_members = library.BoundedModule._named_members
    library.BoundedModule._named_members = (
        lambda self, members, prefix="", recurse=True, remove_duplicate=True: named_members(
            self, members, prefix, recurse
        )
    )
    return library


def _restore_old_names() -> None:
    stand_in = ModuleType("numpy.lib.arraysetops")
    vars(stand_in)["isin"] = np.isin
    sys.modules.setdefault(stand_in.__name__, stand_in)
    settings = import_module(f"{_EXPORTER}._globals").GLOBALS
    vars(import_module("torch.onnx.symbolic_helper"))["_set_opset_version"] = lambda opset: setattr(
        settings, "export_onnx_opset_version", opset
    )
    node: Any = torch._C.Node
    node.__getitem__ = lambda self, name: getattr(self, self.kindOf(name))(name)
