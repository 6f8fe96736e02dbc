"""Carrying linear forms from a value of a lowered graph back to its input."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reaas.bounds.graph import Graph
from reaas.bounds.layer import Add, AffineLayer
from reaas.bounds.rows import Rows

# Coefficients in one block of rows: cache-sized on a CPU.
_BLOCK_VALUES = {"cpu": 2**19, "cuda": 2**24}
# Once glibc has freed a buffer this large, it keeps smaller ones for reuse. Otherwise it returns
# each block to the kernel, and faulting the pages in again takes a third of the time.
torch.empty(30 * 2**20, dtype=torch.uint8)


@dataclass(frozen=True)
class RowCost:
    """What it takes to carry one neuron's row to the input."""

    widest: int
    operations: int


_row_costs: WeakKeyDictionary[Graph, dict[int, RowCost]] = WeakKeyDictionary()


def backward(graph: Graph, value: int, rows: Rows, at_relu: Callable[[int, Rows], Rows]) -> Rows:
    """Give the rows at the input. `at_relu(value, rows)` takes them across each ReLU."""
    return _walk(graph, value, rows, at_relu, lambda value, rows: None)


def measure_neurons(
    graph: Graph, value: int, signs: Tensor, like: Tensor, measure: Callable[[Rows], Tensor]
) -> Tensor:
    """Measure each neuron's row times its sign, in blocks. A neuron whose sign is 0 gives 0.

    `like` is a batch of inputs. `signs` has the value's shape, for each input or once for all.
    `measure` gives inputs x rows.
    """
    shape = graph.shapes[value]
    table = signs.flatten(2).mT if len(shape) == 3 else signs.flatten(1)[:, None]
    found = like.new_zeros(len(like), *table.shape[1:])
    # Places with about as many chosen neurons go together, so that few rows are padding.
    counts, places = table.count_nonzero(dim=2).amax(dim=0).sort(descending=True)
    forms = table.abs().argsort(dim=2, descending=True, stable=True)
    size, start, widths = block_rows(graph, value, like), 0, counts[counts > 0].tolist()
    while start < len(widths):
        block = places[start : min(start + max(1, size // widths[start]), len(widths))]
        chosen, results = table[:, block], found[:, block]
        for picked in forms[:, block, : widths[start]].split(size, dim=2):
            units = like.new_zeros(*picked.shape, table.shape[2])
            units.scatter_(3, picked[..., None], chosen.gather(2, picked)[..., None])
            measured = measure(_unit_rows(shape, units, block)).view(len(like), len(block), -1)
            results.scatter_(2, picked.expand_as(measured), measured)
        found[:, block] = results
        start += len(block)
    return found.mT.reshape(len(like), *shape)


def block_rows(graph: Graph, value: int, like: Tensor) -> int:
    """How many rows of this value to carry at once, for a batch of inputs."""
    return max(1, block_values(like.device) // (len(like) * row_cost(graph, value, like).widest))


def block_values(device: torch.device) -> int:
    return _BLOCK_VALUES.get(device.type, _BLOCK_VALUES["cpu"])


def row_cost(graph: Graph, value: int, like: Tensor) -> RowCost:
    """Found by carrying the row of a central neuron for a batch of no inputs."""
    costs = _row_costs.setdefault(graph, {})
    if value not in costs:
        shape = graph.shapes[value]
        if len(shape) == 3:
            top, left = (like.new_full((1,), size // 2, dtype=torch.long) for size in shape[1:])
            rows = Rows(like.new_empty(0, 1, 1, 1, 1, shape[0]), shape, (top, left))
        else:
            rows = Rows.whole(like.new_empty(0, 1, *shape))
        sizes, operations = [], []

        def visit(value: int, rows: Rows) -> None:
            sizes.append(rows.values.shape[3:].numel())
            # A pass over the coefficients costs about as much as 30 multiply-adds on each.
            layer_cost = graph.nodes[value - 1].layer.multiply_adds(sizes[-1]) if value else 0
            operations.append(layer_cost + 30 * sizes[-1])

        visit(0, _walk(graph, value, rows, lambda value, rows: rows, visit))
        costs[value] = RowCost(max(sizes), sum(operations))
    return costs[value]


def _unit_rows(shape: tuple[int, ...], units: Tensor, places: Tensor) -> Rows:
    if len(shape) != 3:
        return Rows.whole(units.view(len(units), -1, *shape))
    return Rows(units[:, :, :, None, None], shape, (places // shape[2], places % shape[2]))


def _walk(
    graph: Graph,
    start: int,
    rows: Rows,
    at_relu: Callable[[int, Rows], Rows],
    visit: Callable[[int, Rows], None],
) -> Rows:
    pending = {start: rows}
    for value in range(start, 0, -1):
        if value not in pending:
            continue
        rows = pending.pop(value)
        visit(value, rows)
        layer, inputs = graph.nodes[value - 1]
        if isinstance(layer, AffineLayer):
            rows = rows.through(layer, graph.shapes[inputs[0]])
        elif not isinstance(layer, Add):
            rows = at_relu(value, rows)
        for source in inputs:
            pending[source] = pending[source] + rows if source in pending else rows
    return pending[0]
