"""The network as it is within one box: stable ReLUs are folded away, and the unstable ones remain.

Its variables are the box's t, then the outputs of each stage's ReLUs. It is exact within the box.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from models.image.rvcl.claims import BoxCrown
from models.image.rvcl.search import Budget, Exhausted
from reaas.bounds.backward import Rows, backward, block_rows, neuron_rows
from reaas.bounds.crown import Relaxation

MAX_WEIGHTS = 2**26

# Takes the positive coefficients of a stage's ReLUs. Gives the forms and the constant that stand
# in for a part of them, and the part that is left for the chords.
Cover = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class Stage:
    """One layer's unstable neurons: `weights @ earlier variables + biases`, in [lower, upper]."""

    weights: Tensor
    biases: Tensor
    lower: Tensor
    upper: Tensor

    def __len__(self) -> int:
        return self.weights.shape[-2]

    @property
    def start(self) -> int:
        """The number of its first variable."""
        return self.weights.shape[-1]

    @cached_property
    def line(self) -> Relaxation:
        return Relaxation.between(torch.zeros_like(self.lower), self.lower, self.upper)

    @cached_property
    def chord(self) -> Tensor:
        return self.line.slope + self.line.extra_slope

    @cached_property
    def rough(self) -> "Stage":
        """In float32, for searching."""
        parts = self.weights, self.biases, self.lower, self.upper
        return Stage(*(part.float() for part in parts))


class Bound(NamedTuple):
    value: Tensor
    # The forms of t that remain at the end, and each stage's coefficients on the way.
    inputs: Tensor
    coefficients: list[Tensor]


def highest(
    forms: Tensor,
    stages: Sequence[Stage],
    slopes: Sequence[Tensor],
    covers: Sequence[Cover] = (),
    multipliers: Sequence[Tensor] = (),
) -> Bound:
    """An upper bound on forms of the variables, valid for any lower slopes in [0, 1].

    `multipliers` add multiples of the ReLUs' inputs, as Lagrange's terms for splits do.
    """
    value, seen = forms.new_zeros(()), []
    for index, stage in reversed(list(enumerate(stages))):
        forms, own = forms.split([stage.start, len(stage)], dim=-1)
        seen.append(own.detach())
        rising = own.clamp(min=0)
        passed = (own - rising) * slopes[index]
        if covers:
            covered, constant, rising = covers[index](rising)
            forms, value = forms + covered, value + constant
        passed = passed + rising * stage.chord
        if multipliers:
            passed = passed + multipliers[index]
        value = value + (rising * stage.line.extra_offset + passed * stage.biases).sum(dim=-1)
        forms = forms + passed @ stage.weights
    return Bound(value + forms.abs().sum(dim=-1), forms.detach(), seen[::-1])


@dataclass(frozen=True, eq=False)
class Goal:
    """To show that `form @ variables + constant` is negative all over the box."""

    stages: list[Stage]
    # For each stage, the row and column of each neuron in its layer.
    places: list[Tensor]
    form: Tensor
    constant: float
    # The part of `constant` that allows for rounding: a counterexample must get past it.
    slack: float

    def stages_in(self, dtype: torch.dtype) -> list[Stage]:
        return self.stages if dtype == torch.float64 else [stage.rough for stage in self.stages]

    def counterexample_among(self, points: Tensor) -> Tensor | None:
        variables = points = points.double()
        for stage in self.stages:
            outputs = F.linear(variables, stage.weights, stage.biases).relu()
            variables = torch.cat([variables, outputs], dim=1)
        worst, where = (variables @ self.form).max(dim=0)
        return points[where] if worst + self.constant >= self.slack else None


# Of one box, so that they have the same stages.
Goals = Sequence[Goal]


def excesses(
    goals: Goals, slopes: Sequence[Tensor], dtype: torch.dtype, covers: Sequence[Cover] = ()
) -> Bound:
    """A goal is proven where its value is below 0."""
    forms = torch.stack([goal.form for goal in goals]).to(dtype)
    bound = highest(forms, goals[0].stages_in(dtype), [slope.to(dtype) for slope in slopes], covers)
    return bound._replace(value=bound.value + forms.new_tensor([goal.constant for goal in goals]))


class Reduction:
    """Builds the stages from CROWN's ranges, with the engine's walk."""

    def __init__(self, crown: BoxCrown, budget: Budget) -> None:
        self.crown, self.budget = crown, budget
        self.stages: list[Stage] = []
        self.places: list[Tensor] = []
        halves = crown.box.halves
        # Variables are numbered from 1 here: 0 collects what is outside a window, or stable.
        self._numbers = {
            0: torch.arange(1, halves.numel() + 1).view(halves.shape).to(halves.device)
        }
        self._active: dict[int, Tensor] = {}
        self._at_centre = halves.new_zeros(halves.numel())
        for relu in crown.relaxations:
            self._add_stage(relu, crown.graph.nodes[relu - 1].inputs[0])

    def goal(self, row: Tensor, offset: float, slack: float) -> Goal:
        """That `row @ output + offset` stays above `slack`."""
        form = self._forms(self.crown.graph.output, Rows.whole(-row[None, None]))[0]
        constant = -row @ self.crown.values[-1][0] - form @ self._at_centre
        return Goal(self.stages, self.places, form, float(constant) - offset + slack, slack)

    def _add_stage(self, relu: int, source: int) -> None:
        lower, upper = self.crown.ranges[source]
        if not (lower.isfinite().all() and upper.isfinite().all()):
            raise Exhausted
        unstable = (lower < 0) & (upper > 0)
        neurons, start = unstable.flatten().nonzero()[:, 0], len(self._at_centre)
        if sum(stage.weights.numel() for stage in self.stages) + len(neurons) * start > MAX_WEIGHTS:
            raise Exhausted
        self._active[relu] = ((lower >= 0) & (upper > 0)).double()
        self._numbers[relu] = unstable * (start + unstable.flatten().cumsum(0).view(lower.shape))
        if not len(neurons):
            return
        shape = self.crown.graph.shapes[source]
        blocks = neurons.split(block_rows(self.crown.graph, source, lower))
        weights = torch.cat([self._forms(source, neuron_rows(shape, block)) for block in blocks])
        centre = self.crown.values[source][unstable]
        biases = centre - weights @ self._at_centre
        self.stages.append(Stage(weights, biases, lower[unstable], upper[unstable]))
        height, width = shape[1:] if len(shape) == 3 else (1, 1)
        self.places.append(torch.stack([neurons // width % height, neurons % width], dim=1))
        self._at_centre = torch.cat([self._at_centre, centre.relu()])

    def _forms(self, value: int, rows: Rows) -> Tensor:
        """Forms of a value, as forms of the variables so far."""
        self.budget.check()
        count = rows.values.shape[1] * rows.values.shape[2]
        forms = rows.values.new_zeros(count, 1 + len(self._at_centre))

        def collect(value: int, rows: Rows) -> None:
            numbers = rows.windows(self._numbers[value]).expand_as(rows.values)
            forms.scatter_add_(1, numbers.reshape(count, -1), rows.values.reshape(count, -1))

        def at_relu(value: int, rows: Rows) -> Rows:
            collect(value, rows)
            return rows.scaled(self._active[value])

        box = self.crown.box
        collect(0, box.carried(backward(self.crown.graph, value, rows, at_relu)).scaled(box.halves))
        return forms[:, 1:]
