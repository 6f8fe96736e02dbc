"""How far float64 arithmetic can take a graph's output from the one that the proofs are about.

A sum of n terms errs by at most n units of |weights| |input| + |bias|, and each error reaches the
output through the proven norms of the layers after it. A huge bias's error is counted as a share of
the value that it makes. ReLU, clipping, maxima and layers that only move values are exact and keep
such a share, so padding that loses a maximum costs nothing, and a huge value that is added or
multiplied again does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from reaas.bounds.activations import LeakyReLU
from reaas.bounds.graph import Graph
from reaas.bounds.layer import Add, AffineLayer, Layer, Shape
from reaas.bounds.norms import TINY, lengths

# float64's unit, four times: for the passes at a centre and at a changed input, and as much again
# for a bound's own sums, which have the same terms in another order.
UNIT = 4 * 2.0**-53
# Far more than the underflows in one layer can add up to, in a value or in a bound's row.
_UNDERFLOW = 2.0**-900
# Makes the error of a sum that comes near overflow larger than any float32.
_OVERFLOW = 2.0**-860
# A bias this many times the weights may be padding or a mask. Either way of counting it is sound.
_HUGE_BIAS = 1e3


@dataclass(frozen=True, eq=False)
class Rounding:
    """Within a distance r of x, allow `at(x)`'s error plus `growth * r`, in L2 at the output."""

    graph: Graph
    # The error for each unit of a value's length, and the error that remains when all are 0.
    charges: dict[int, float]
    floor: float
    growth: float

    @classmethod
    @torch.no_grad()
    def of(cls, graph: Graph, constants: Sequence[float]) -> "Rounding":
        """`constants` are the graph's `lipschitz_constants`."""
        shares, steps = [0.0], []
        for value, (layer, inputs) in graph.numbered():
            steps.append(_Step.of(layer, graph.shapes[inputs[0]], graph.shapes[value]))
            kept = max(shares[source] for source in inputs)
            shares.append(steps[-1].of_output if steps[-1].sums else kept)
        onward = [0.0] * graph.output + [1.0]
        charges, biases, underflow, widening = {graph.output: shares[-1]}, 0.0, 0.0, 1.0
        for value, (_, inputs) in reversed(list(graph.numbered())):
            step, before = steps[value - 1], sum(constants[source] for source in inputs)
            # Dividing recovers the layer's proven norm, which is dear to compute again.
            norm = constants[value] / before if step.sums and before else step.gain
            biases += step.of_bias * onward[value]
            underflow += _UNDERFLOW * (1 + step.gain) * onward[value]
            # A bound's rows go backwards, where the sums of a widening layer have more terms.
            widening = max(widening, graph.sizes[value] / graph.sizes[inputs[0]])
            for source in inputs:
                onward[source] += norm * onward[value] + TINY
                if step.sums:
                    own = (step.of_input + shares[source] * norm) * onward[value]
                    charges[source] = charges.get(source, 0) + own + _OVERFLOW * step.gain + TINY
        growth = widening * sum(charge * constants[value] for value, charge in charges.items())
        growth += underflow * max(constants)
        return cls(graph, charges, biases + underflow, math.inf if math.isnan(growth) else growth)

    @torch.no_grad()
    def at(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs for a float64 batch, and the error to allow for each."""
        errors = x.new_full((len(x),), self.floor)
        for value, found in enumerate(self.graph.walk(x)):
            if value in self.charges:
                errors += self.charges[value] * lengths(found.flatten(1))
        return found, errors.nan_to_num(math.inf, math.inf)


def agree(rewritten: Tensor, served: Tensor, errors: Tensor) -> Tensor:
    """Whether a bound's own centres are the served outputs. If not, it bounds another function."""
    return lengths(rewritten - served) <= errors


@dataclass(frozen=True)
class _Step:
    """One layer errs by `of_input |input| + of_bias`, and by `of_output` of each output value."""

    # A bound on the norm of the layer's absolute weights, and on each weight.
    gain: float
    sums: bool = True
    of_input: float = 0.0
    of_bias: float = 0.0
    of_output: float = 0.0

    @classmethod
    def of(cls, layer: Layer, source: Shape, target: Shape) -> "_Step":
        if isinstance(layer, Add):
            return cls(1.0, of_input=UNIT)
        if isinstance(layer, LeakyReLU):  # bounds add slope * x and (1 - slope) * relu(x)
            gain = 3 * layer.norm(source)
            return cls(gain, of_input=3 * UNIT * gain)
        weights = {name: tensor.abs() for name, tensor in layer.tensors().items() if name != "bias"}
        if not (weights and isinstance(layer, AffineLayer)):
            return cls(layer.norm(source), sums=False)
        absolute, like = replace(layer, **weights), next(iter(weights.values()))
        rows = float(absolute.linear(like.new_ones(1, *source)).max())
        columns = float(absolute.transpose(like.new_ones(1, *target), source).max())
        gain = max(rows**0.5 * columns**0.5, *(float(weight.max()) for weight in weights.values()))
        share = UNIT * (layer.multiply_adds(1) + 2)
        bias = float(layer.tensors().get("bias", like.new_zeros(())).abs().max())
        if bias > _HUGE_BIAS * gain:  # |bias| <= |weights| |input| + |output|
            return cls(gain, of_input=2 * share * gain, of_output=share)
        return cls(gain, of_input=share * gain, of_bias=share * bias * math.prod(target) ** 0.5)
