"""Carrying linear forms from a value of a lowered graph back to its input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from reaas.bounds.graph import Graph
from reaas.bounds.layer import Add, AffineLayer
from reaas.bounds.rows import Rows

# Coefficients in one block of rows: cache-sized on a CPU.
_BLOCK_VALUES = {"cpu": 2**19, "cuda": 2**26}


@dataclass(frozen=True)
class RowCost:
    """What it takes to carry one neuron's row to the input."""

    widest: int
    operations: int


_row_costs: WeakKeyDictionary[Graph, dict[int, RowCost]] = WeakKeyDictionary()


def backward(graph: Graph, value: int, rows: Rows, at_relu: Callable[[int, Rows], Rows]) -> Rows:
    """Give the rows at the input. `at_relu(value, rows)` takes them across each ReLU."""
    return _walk(graph, value, rows, at_relu, lambda value, rows: None)


def for_each_neuron(
    graph: Graph,
    value: int,
    like: Tensor,
    measure: Callable[[Rows], Tensor],
    signs: tuple[int, ...] = (1,),
) -> Tensor:
    """Measure the row of each neuron with each sign, in blocks: signs x inputs x the value's shape.

    `like` is a batch of inputs. `measure` gives inputs x rows.
    """
    shape = graph.shapes[value]
    places, forms = (shape[1] * shape[2], shape[0]) if len(shape) == 3 else (1, math.prod(shape))
    count = block_rows(graph, value, like) // len(signs) or 1
    place_blocks = torch.arange(places, device=like.device).split(max(1, count // forms))
    found = []
    for form_block in torch.arange(forms, device=like.device).split(count):
        units = (form_block[:, None] == torch.arange(forms, device=like.device)).to(like.dtype)
        units = torch.cat([sign * units for sign in signs])
        parts = [measure(_unit_rows(shape, units, block)) for block in place_blocks]
        found.append(torch.cat(parts, dim=1).unflatten(1, (places, len(signs), -1)))
    return torch.cat(found, dim=3).permute(2, 0, 3, 1).reshape(len(signs), -1, *shape)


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
        return Rows.whole(units.view(1, -1, *shape))
    values = units[None, None, :, None, None].expand(-1, len(places), -1, -1, -1, -1)
    return Rows(values, shape, (places // shape[2], places % shape[2]))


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
