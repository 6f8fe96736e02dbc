"""Linear forms of one value of a lowered graph, and carrying them back to its input.

They are kept over their receptive fields where that is smaller.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from reaas.bounds.graph import Graph
from reaas.bounds.layer import Add, AffineLayer, Shape, pair, sides
from reaas.bounds.rearranging import Take
from reaas.bounds.weighted import FEW_CHANNELS, Conv, Linear, Mix, Resample, Scale

# Coefficients in one block of rows: cache-sized on a CPU.
_BLOCK_VALUES = {"cpu": 2**19, "cuda": 2**24}
# Once glibc has freed a buffer this large, it keeps smaller ones for reuse. Otherwise it returns
# each block to the kernel, and faulting the pages in again takes a third of the time.
torch.empty(30 * 2**20, dtype=torch.uint8)


@dataclass(frozen=True, eq=False)
class Rows:
    """`values` is inputs x places x forms x window, with channels last. The first axis may be 1.

    The forms of one place share a window, whose first row and column are in `corners`. Without
    corners there is one place, and its window is the whole value. What a window holds beyond the
    value's edge counts as 0, and is 0 when `masked`.
    """

    values: Tensor
    shape: Shape
    corners: tuple[Tensor, Tensor] | None = None
    masked: bool = True

    @classmethod
    def whole(cls, forms: Tensor) -> "Rows":
        """From inputs x forms x the value's own shape."""
        return cls(forms.movedim(2, -1).unsqueeze(1), tuple(forms.shape[2:]))

    def windows(self, neurons: Tensor) -> Tensor:
        """Lay out one number a neuron, for each input, to broadcast against `values`."""
        neurons = neurons.movedim(1, -1)
        if self.corners is None:
            return neurons[:, None, None]
        table = F.pad(neurons.flatten(1, 2), (0, 0, 0, 1))
        picked = table.flatten(0, 1).index_select(0, self._cells_of(len(neurons)))
        return picked.view(len(neurons), self.values.shape[1], 1, *self.values.shape[3:])

    def all_windows(self, tables: Tensor) -> Tensor:
        """`windows` of several tables at once, which lie along a first axis."""
        return self.windows(tables.flatten(0, 1)).unflatten(0, tables.shape[:2])

    def scaled(self, neurons: Tensor) -> "Rows":
        return replace(self, values=self.values * self.windows(neurons), masked=True)

    def inside(self) -> Tensor:
        """`values`, with zeros beyond the edge."""
        if self.masked:
            return self.values
        return self.values * (self._cells < self.shape[1] * self.shape[2])[:, None, :, :, None]

    def axis_windows(self, axis: int, matrix: Tensor) -> Tensor:
        """The rows of `matrix` that each place's window covers along one axis; 0 beyond it."""
        return F.pad(matrix, (0, 0, 0, 1))[self._lines(axis)]

    def through(self, layer: AffineLayer, shape: Shape) -> "Rows":
        """The same forms, of the layer's input, which has this shape."""
        if self.corners is not None:
            match layer:
                case Conv():
                    return self._through_convolution(layer, shape)._compact()
                case Resample():
                    return self._resampled(layer.rows, layer.columns)._compact()
                case Scale():
                    return self.scaled(layer.weight.expand(1, *shape))
                case Take(axis=1 | 2):
                    return self._resampled(*_as_matrices(layer, shape, self.values))._compact()
                case Mix() | Take():
                    values = _as_rows(layer.transpose(_as_batch(self.values), shape), self.values)
                    return replace(self, values=values, shape=shape)
        values = self.dense().values
        if isinstance(layer, Linear) and len(shape) == 1:
            # Behind a ReLU, all the coefficients of a neuron that stays off are 0.
            used = values.flatten(0, 2).any(dim=0)
            return Rows(values[..., used] @ layer.weight[used], shape)
        return Rows(_as_rows(layer.transpose(_as_batch(values), shape), values), shape)

    def dense(self) -> "Rows":
        if self.corners is None:
            return self
        origin = torch.zeros_like(self.corners[0])
        values = self._moved((origin, origin), self.shape[1:])
        return Rows(values.flatten(1, 2).unsqueeze(1), self.shape)

    def __add__(self, other: "Rows") -> "Rows":
        if self.corners is None or other.corners is None:
            return Rows(self.dense().values + other.dense().values, self.shape)
        top, left = map(torch.minimum, self.corners, other.corners)
        mine, theirs = self._ends(), other._ends()
        size = tuple(
            int((torch.maximum(mine[axis], theirs[axis]) - start).max())
            for axis, start in enumerate((top, left))
        )
        values = self._moved((top, left), size) + other._moved((top, left), size)
        return Rows(values, self.shape, (top, left), self.masked and other.masked)._compact()

    def _through_convolution(self, layer: Conv, shape: Shape) -> "Rows":
        assert self.corners is not None
        values = _as_rows(layer.spread(_as_batch(self.inside())), self.values)
        top, left = (
            corner * step - margin
            for corner, step, margin in zip(
                self.corners, pair(layer.stride), sides(layer.padding), strict=False
            )
        )
        return Rows(values, shape, (top, left), masked=False)

    def _resampled(self, rows: Tensor, columns: Tensor) -> "Rows":
        (top, down), (left, across) = (
            _band(self.axis_windows(axis, matrix)) for axis, matrix in enumerate((rows, columns))
        )
        values = torch.einsum("bpsyxc,pyi,pxj->bpsijc", self.values, down, across)
        return Rows(values, (self.shape[0], rows.shape[1], columns.shape[1]), (top, left))

    def _compact(self) -> "Rows":
        outgrown = self.values.shape[3] * self.values.shape[4] >= self.shape[1] * self.shape[2]
        return self.dense() if outgrown else self

    def _moved(self, corners: tuple[Tensor, Tensor], size: Shape) -> Tensor:
        """`values` in other windows."""
        assert self.corners is not None
        height, width = self.values.shape[3:5]
        lines = [
            _lines(new - old, count, limit)
            for new, old, count, limit in zip(
                corners, self.corners, size, (height, width), strict=True
            )
        ]
        cells = _cells(lines[0], lines[1], height, width).flatten(1)
        table = F.pad(self.values.flatten(3, 4), (0, 0, 0, 1))
        index = cells[None, :, None, :, None].expand(*table.shape[:3], -1, table.shape[4])
        return table.gather(3, index).unflatten(3, size)

    def _ends(self) -> list[Tensor]:
        assert self.corners is not None
        return [self.corners[axis] + self.values.shape[3 + axis] for axis in (0, 1)]

    def _lines(self, axis: int) -> Tensor:
        start = self.corners[axis] if self.corners else self.values.new_zeros(1, dtype=torch.long)
        return _lines(start, self.values.shape[3 + axis], self.shape[1 + axis])

    @cached_property
    def _cells(self) -> Tensor:
        return _cells(self._lines(0), self._lines(1), *self.shape[1:])

    def _cells_of(self, inputs: int) -> Tensor:
        starts = torch.arange(inputs, device=self.values.device)[:, None]
        return (starts * (self.shape[1] * self.shape[2] + 1) + self._cells.flatten()).flatten()


class _UnitRows(Rows):
    """Each form is a multiple of one neuron, so a linear layer's rows need only be looked up."""

    def through(self, layer: AffineLayer, shape: Shape) -> Rows:
        if not isinstance(layer, Linear) or len(shape) > 1:
            return super().through(layer, shape)
        neurons = self.values.abs().argmax(dim=3)
        return Rows(F.embedding(neurons, layer.weight).mul_(self.values.sum(3, True)), shape)


def stacked(*tables: Tensor) -> Tensor:
    """For `all_windows`: tables of one number a neuron, with their channels last in memory."""
    return torch.stack([table.movedim(1, -1) for table in tables]).movedim(-1, 2)


def dot(values: Tensor, windows: Tensor) -> Tensor:
    """Each form of `values` applied to its place's window: inputs x (places x forms)."""
    return (windows.flatten(3) @ values.flatten(3).mT).flatten(1)


def _lines(starts: Tensor, count: int, limit: int) -> Tensor:
    """`count` indices from each start. Those outside [0, limit) become `limit`."""
    lines = starts[:, None] + torch.arange(count, device=starts.device)
    return lines.masked_fill((lines < 0) | (lines >= limit), limit)


def _cells(rows: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """Flat indices of each window's cells. Those outside become one past the last."""
    rows, columns = rows[:, :, None], columns[:, None, :]
    outside = (rows == height) | (columns == width)
    return (rows * width + columns).masked_fill(outside, height * width)


def _band(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Cut each place's matrix down to the columns that it uses. Also gives where they start."""
    size = matrices.shape[2]
    used = (matrices != 0).any(dim=1)
    columns = torch.arange(size, device=matrices.device)
    first = torch.where(used, columns, size - 1).amin(dim=1)
    count = int((torch.where(used, columns, 0).amax(dim=1) - first).max().clamp(min=0)) + 1
    first = first.clamp(max=size - count)
    index = _lines(first, count, size)[:, None].expand(-1, matrices.shape[1], -1)
    return first, matrices.gather(2, index)


def _as_matrices(layer: Take, shape: Shape, like: Tensor) -> list[Tensor]:
    """The Resample that picks the same rows or columns."""
    matrices = [torch.eye(size, dtype=like.dtype, device=like.device) for size in shape[1:]]
    matrices[layer.axis - 1] = Take(layer.indices).forward(matrices[layer.axis - 1][None])[0]
    return matrices


def _as_batch(values: Tensor) -> Tensor:
    return values.flatten(0, 2).movedim(-1, 1)


def _as_rows(batch: Tensor, like: Tensor) -> Tensor:
    """An image's few channels stay in the planes that a convolution spreads them to."""
    values = batch.movedim(1, -1)
    is_image = batch.ndim == 4 and batch.shape[1] <= FEW_CHANNELS
    return (values if is_image else values.contiguous()).unflatten(0, like.shape[:3])


@dataclass(frozen=True)
class RowCost:
    """What it takes to carry one neuron's row to the input."""

    widest: int
    operations: int


_row_costs: WeakKeyDictionary[Graph, dict[int, RowCost]] = WeakKeyDictionary()


def backward(
    graph: Graph,
    start: int,
    rows: Rows,
    at_relu: Callable[[int, Rows], Rows],
    visit: Callable[[int, Rows], None] = lambda value, rows: None,
) -> Rows:
    """Give the rows at the input. `at_relu(value, rows)` takes them across each ReLU."""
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
        centre = shape[1] // 2 * shape[2] + shape[2] // 2 if len(shape) == 3 else 0
        rows = neuron_rows(shape, torch.tensor([centre], device=like.device))
        rows = replace(rows, values=rows.values[:0].to(like))
        sizes, operations = [], []

        def visit(value: int, rows: Rows) -> None:
            sizes.append(rows.values.shape[3:].numel())
            # A pass over the coefficients costs about as much as 30 multiply-adds on each.
            layer_cost = graph.nodes[value - 1].layer.multiply_adds(sizes[-1]) if value else 0
            operations.append(layer_cost + 30 * sizes[-1])

        visit(0, backward(graph, value, rows, lambda value, rows: rows, visit))
        costs[value] = RowCost(max(sizes), sum(operations))
    return costs[value]


def neuron_rows(shape: Shape, neurons: Tensor) -> Rows:
    """A float64 row for each of these neurons, by their flat numbers."""
    places = shape[1] * shape[2] if len(shape) == 3 else 1
    units = F.one_hot(neurons // places, math.prod(shape) // places).double()
    return _unit_rows(shape, units[None, :, None], neurons % places)


def _unit_rows(shape: Shape, units: Tensor, places: Tensor) -> Rows:
    if len(shape) != 3:
        return _UnitRows.whole(units.flatten(1, 2).unflatten(2, shape))
    return Rows(units[:, :, :, None, None], shape, (places // shape[2], places % shape[2]))
