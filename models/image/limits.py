"""How large a network the bound engine takes, so that a worker holds it in float64 under 2 GB."""

from models.encoder import EncoderError
from reaas.bounds import Concat, Conv, Graph, Linear, MaxPool, Mix, Resample, Take
from reaas.bounds.layer import pair, sides

MAX_LAYERS = 5_000
MAX_WEIGHTS = 50_000_000
MAX_INDICES = 2**22
MAX_ACTIVATIONS = 2**24
MAX_MULTIPLY_ADDS = 10**11
# A real network in a small file may pass the limits on its layers by this factor.
_PLAUSIBLE = 16
# Of the square matrices that bounds hold for the sides of values that are pooled, cut or joined.
_MAX_SQUARES = 2**23


class TooLargeError(EncoderError):
    """No real network in a small file asks for this much."""


def check_nodes(count: int) -> None:
    _check(count, MAX_LAYERS, "the file passes the limit of {} operations", leeway=1)


def check_constant(count: int) -> None:
    _check(count, MAX_WEIGHTS, "a constant passes the limit of {} values", leeway=1)


def check_layers(count: int) -> None:
    _check(count, MAX_LAYERS, "the network passes the limit of {} layers")


def check_weights(count: int) -> None:
    _check(count, MAX_WEIGHTS, "the weights, counted at each use, pass the limit of {} values")


def check_matrix(rows: int, columns: int) -> None:
    message = "pooling or padding so long an axis passes the limit of {} values for its matrix"
    _check(rows * columns, MAX_WEIGHTS, message)


def check_indices(count: int) -> None:
    _check(count, MAX_INDICES, "the network's slices pass the limit of {} indices")


def check_activations(count: int) -> None:
    _check(count, MAX_ACTIVATIONS, "a layer passes the limit of {} values an image")


def check_graph(graph: Graph) -> None:
    layers = [node.layer for node in graph.nodes]
    check_layers(len(layers))
    check_weights(sum(tensor.numel() for layer in layers for tensor in layer.tensors().values()))
    check_indices(sum(len(layer.indices) for layer in layers if isinstance(layer, Take)))
    check_activations(max(graph.sizes))
    read = {source for node in graph.nodes for source in node.inputs}
    if unused := set(range(graph.output)) - read:
        raise EncoderError(f"nothing reads the output of layer {min(unused)}")
    for layer, (source, *_) in graph.nodes:
        if isinstance(layer, Linear | Mix | Resample):
            matrices = [tensor for name, tensor in layer.tensors().items() if name != "bias"]
            if any(matrix.ndim != 2 or not matrix.numel() for matrix in matrices):
                raise EncoderError(f"the weights of {type(layer).__name__} must be matrices")
        if isinstance(layer, Conv | MaxPool):
            channels, height, width = graph.shapes[source]
            top, left, bottom, right = sides(layer.padding)
            check_activations(channels * (top + height + bottom) * (left + width + right))
        if isinstance(layer, Conv):
            spread = layer.weight.shape[:2].numel() * layer.reach[0] * layer.reach[1]
            _check(spread, MAX_WEIGHTS, "a kernel with its gaps passes the limit of {} values")
    message = "the network passes the limit of {} multiply-adds"
    _check(graph.multiply_adds, MAX_MULTIPLY_ADDS, message)


def can_be_lowered(graph: Graph) -> bool:
    """Whether rewriting it for bounds takes little time and memory."""
    lengths, parts, indices = [], 0, 0
    for value, (layer, inputs) in graph.numbered():
        source, target = graph.shapes[inputs[0]], graph.shapes[value]
        if isinstance(layer, MaxPool):
            windows = zip(target[1:], pair(layer.kernel), strict=True)
            lengths += [*source[1:], *(count * kernel // 2 for count, kernel in windows)]
        if isinstance(layer, Concat | Take) and layer.axis and len(source) == 3:
            lengths += [*source[1:], *target[1:]]
        if isinstance(layer, Concat):
            parts, indices = parts + len(inputs), indices + len(inputs) * target[layer.axis]
    squares = sum(length**2 for length in lengths)
    return parts <= MAX_LAYERS and indices <= MAX_INDICES and squares <= _MAX_SQUARES


def _check(count: int, limit: int, message: str, leeway: int = _PLAUSIBLE) -> None:
    if count > limit:
        kind = TooLargeError if count > leeway * limit else EncoderError
        raise kind(message.format(f"{limit:,}"))
