"""How far ReLUs' inputs move: cheap bounds, and quick estimates that only steer a search."""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from reaas.bounds import Add, Conv, Graph, Linear, ReLU
from reaas.bounds.backward import Rows, measure_neurons, row_cost
from reaas.bounds.norms import lengths

_LEAST_PLACES, _ONE_IN = 8, 24
# A whole layer this cheap takes a hundredth of a second.
_LEAST_OPERATIONS = 10**8
_GOLDEN = (math.sqrt(5) - 1) / 2

_unit_moves: WeakKeyDictionary[ImageEncoder, dict[int, Tensor]] = WeakKeyDictionary()


def neuron_moves(encoder: ImageEncoder, distances: Tensor) -> dict[int, Tensor]:
    """By ReLU of the lowered graph: how far each of its inputs can move, within these distances."""
    if encoder not in _unit_moves:
        _unit_moves[encoder] = _neuron_gains(encoder)
    shapes = encoder.lowered(torch.float64).graph.shapes
    return {
        relu: distances.view(-1, *(1,) * len(shapes[relu])) * move.to(distances.dtype)
        for relu, move in _unit_moves[encoder].items()
    }


def _neuron_gains(encoder: ImageEncoder) -> dict[int, Tensor]:
    products = encoder.proof.products
    moves = [torch.ones((), dtype=torch.float64, device=encoder.device)]
    for value, (layer, inputs) in encoder.graph.numbered():
        if isinstance(layer, Conv | Linear):
            norms = lengths(layer.weight.flatten(1))
            norms = norms[:, None, None] if isinstance(layer, Conv) else norms
            moves.append(norms * products[inputs[0]])
        elif isinstance(layer, Add | ReLU):
            moves.append(torch.stack(torch.broadcast_tensors(*(moves[i] for i in inputs))).sum(0))
        else:
            moves.append(moves[0] * products[value])
    # A stretch of 1 marks a ReLU of the original graph, with the same neurons.
    return {
        relu: moves[origin] if stretch == 1 else moves[0] * (stretch * products[origin])
        for relu, (origin, stretch) in encoder.lowered(torch.float64).origins.items()
    }


def is_sampled(graph: Graph, value: int, like: Tensor) -> bool:
    shape = graph.shapes[value]
    if like.dtype == torch.float64 or len(shape) != 3 or shape[1] * shape[2] < 4 * _LEAST_PLACES:
        return False
    return graph.sizes[value] * row_cost(graph, value, like).operations >= _LEAST_OPERATIONS


def measure_or_estimate(
    graph: Graph, value: int, signs: Tensor, like: Tensor, measure: Callable[[Rows], Tensor]
) -> Tensor:
    """`measure_neurons`, but in float32 a large map gets each channel's mean over a few places."""
    if not is_sampled(graph, value, like):
        return measure_neurons(graph, value, signs, like, measure)
    shape = graph.shapes[value]
    count = max(_LEAST_PLACES, shape[1] * shape[2] // _ONE_IN)
    steps = torch.arange(count, device=like.device) + 0.5
    chosen = torch.zeros_like(signs[:1, :1])
    chosen[..., (steps / count * shape[1]).long(), (steps * _GOLDEN % 1 * shape[2]).long()] = 1
    found = measure_neurons(graph, value, chosen * signs.where(signs != 0, 1), like, measure)
    return found.sum(dim=(2, 3), keepdim=True) / chosen.sum() * signs.abs()
