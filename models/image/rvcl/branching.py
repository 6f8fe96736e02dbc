"""Goals by tuned slopes, and by branch and bound over ReLU splits (Wang et al., 2021)."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from models.image.rvcl.planes import Plane, Planes
from models.image.rvcl.reduced import Bound, Goal, Goals, excesses, highest
from models.image.rvcl.search import Budget, Exhausted, descend, proofs

# Most goals fall to a short round that they share. With few neurons, the tree is quicker than
# a long round for each.
_SHARED_STEPS, _OWN_STEPS, _FEW_NEURONS = 30, 300, 64
_SLOPE_STEPS, _DOMAIN_STEPS = 20, 12
_BATCH_WEIGHTS = 2**27

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Finding:
    proven: bool = False
    # A counterexample, as a point t of the box.
    point: Tensor | None = None

    @property
    def decided(self) -> bool:
        return self.proven or self.point is not None


def first_slopes(goals: Goals) -> list[Tensor]:
    """For each stage, goals x neurons."""
    return [stage.rough.line.slope.repeat(len(goals), 1) for stage in goals[0].stages]


def tune_slopes(goals: Goals, budget: Budget, slopes: list[Tensor] | None = None) -> list[Finding]:
    tuned = slopes or first_slopes(goals)
    proven = proofs(
        lambda dtype: excesses(goals, tuned, dtype).value, tuned, _SLOPE_STEPS, budget, rate=0.5
    )
    return [Finding(goal in proven) for goal in range(len(goals))]


def branch_and_bound(goals: Goals, budget: Budget) -> list[Finding]:
    """Ends with a proof or a counterexample, given time, unless the least margin is about 0."""
    slopes = first_slopes(goals)
    found = tune_slopes(goals, budget, slopes)
    if not (left := [goal for goal, finding in enumerate(found) if not finding.proven]):
        return found
    with suppress(Exhausted):
        own_slopes = [slope.detach()[left] for slope in slopes]
        planes = Planes([goals[goal] for goal in left], own_slopes, budget)
        for goal, finding in zip(left, _by_planes(planes, _SHARED_STEPS, budget), strict=True):
            found[goal] = finding
        hard = [place for place, goal in enumerate(left) if not found[goal].decided]
        for done, place in enumerate(hard):
            with suppress(Exhausted):
                found[left[place]] = _alone(planes.only(place), budget.share(len(hard) - done))
    return found


def _by_planes(planes: Planes, steps: int, budget: Budget) -> list[Finding]:
    proven = planes.prove(steps, budget)
    if len(proven) == len(planes.goals) or budget.spent:
        return [Finding(goal in proven) for goal in range(len(planes.goals))]
    corners = planes.bound(torch.float32).inputs.sign().split(1)
    return [
        Finding(True) if place in proven else Finding(point=goal.counterexample_among(corner))
        for place, (goal, corner) in enumerate(zip(planes.goals, corners, strict=True))
    ]


def _alone(planes: Planes, budget: Budget) -> Finding:
    (goal,) = planes.goals
    if sum(map(len, goal.stages)) > _FEW_NEURONS:
        (finding,) = _by_planes(planes, _OWN_STEPS, budget)
        if finding.decided:
            return finding
    budget.check()
    slopes = [slope[0] for slope in planes.slopes]
    return Tree(goal, planes.frozen()).search(slopes, budget) if goal.stages else Finding()


@dataclass(frozen=True, eq=False)
class Domains:
    """Parts of the box, and the parameters of their bounds: each is domains x neurons."""

    signs: Tensor  # of the ReLUs' inputs; 0 where either is possible
    slopes: Tensor
    plane_shares: Tensor
    multipliers: Tensor

    def __len__(self) -> int:
        return len(self.signs)

    def __getitem__(self, which: Tensor | slice) -> "Domains":
        return Domains(*(tensor.detach()[which] for tensor in vars(self).values()))

    @classmethod
    def joined(cls, parts: list["Domains"]) -> "Domains":
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def split(self, neurons: Tensor) -> "Domains":
        children = self[torch.arange(len(self), device=neurons.device).repeat_interleave(2)]
        sides = children.signs.new_tensor([1, -1]).repeat(len(self))
        children.signs.scatter_(1, neurons.repeat_interleave(2)[:, None], sides[:, None])
        return children


class Tree:
    """Depth first, so that memory stays small, and worst first, to meet counterexamples early."""

    def __init__(self, goal: Goal, planes: list[Plane]) -> None:
        self.goal = goal
        self.planes = {torch.float64: planes, torch.float32: [plane.rough() for plane in planes]}
        self.sizes = [len(stage) for stage in goal.stages]
        weights = sum(stage.weights.numel() for stage in goal.stages)
        self.batch = min(256, max(8, _BATCH_WEIGHTS // weights))
        self.scale = goal.form.new_ones(sum(self.sizes), dtype=torch.float32)

    def search(self, slopes: list[Tensor], budget: Budget) -> Finding:
        stack, proven = [self._root(slopes)], True
        while stack:
            domains = self._next_batch(stack)
            bound = self._tuned(domains, budget)
            still_open = ~(bound.value + self.goal.constant < 0)
            if (point := self.goal.counterexample_among(bound.inputs.sign())) is not None:
                return Finding(point=point)
            linear = domains.signs.all(dim=1)
            for signs in domains.signs[still_open & linear]:
                budget.check()
                if (worst := settle_leaf(self.goal, signs.double())) is not None:
                    if (point := self.goal.counterexample_among(worst[None])) is not None:
                        return Finding(point=point)
                    proven = False
            order = bound.value.argsort()
            order = order[(still_open & ~linear)[order]]
            if len(order):
                stack.append(domains[order].split(self._choices(domains, bound)[order]))
        return Finding(proven)

    def _root(self, slopes: list[Tensor]) -> Domains:
        stages = self.goal.stages
        known = [(stage.lower >= 0).float() - (stage.upper <= 0).float() for stage in stages]
        signs = torch.cat(known)
        slope = torch.cat(slopes).detach()[None]
        root = Domains(signs[None], slope, torch.ones_like(slope), torch.zeros_like(slope))
        # A multiplier competes with its neuron's coefficient, so it moves on that scale.
        sizes = [own[0].abs() for own in self._bound(root, torch.float32).coefficients]
        self.scale = torch.cat([size + size.mean() for size in sizes]) / 2
        return root

    def _next_batch(self, stack: list[Domains]) -> Domains:
        parts, room = [], self.batch
        while stack and room:
            top = stack.pop()
            if len(top) > room:
                stack.append(top[:-room])
            parts.append(top[-room:])
            room -= len(parts[-1])
        return Domains.joined(parts)

    def _tuned(self, domains: Domains, budget: Budget) -> Bound:
        """Leave each domain at the best parameters that it met, and give their float64 bound."""
        shares, weights = [domains.slopes, domains.plane_shares], [domains.multipliers]
        best = [parameter.clone() for parameter in (*shares, *weights)]
        lowest = domains.signs.new_full((len(domains),), torch.inf)
        rough = partial(self._bound, domains, torch.float32)
        for value in descend(lambda: rough().value, shares, _DOMAIN_STEPS, budget, 0.25, weights):
            better, lowest = value < lowest, lowest.fmin(value)
            for kept, parameter in zip(best, (*shares, *weights), strict=True):
                kept[better] = parameter.detach()[better]
        for kept, parameter in zip(best, (*shares, *weights), strict=True):
            parameter.detach().copy_(kept)
        return self._bound(domains, torch.float64)

    def _bound(self, domains: Domains, dtype: torch.dtype) -> Bound:
        def by_stage(tensor: Tensor) -> tuple[Tensor, ...]:
            return tensor.to(dtype).split(self.sizes, dim=1)

        signs = domains.signs
        stages = [
            replace(
                stage, lower=stage.lower.where(sign <= 0, 0), upper=stage.upper.where(sign >= 0, 0)
            )
            for stage, sign in zip(self.goal.stages_in(dtype), by_stage(signs), strict=True)
        ]
        slopes = domains.slopes.where(signs == 0, signs.clamp(min=0))
        shares = zip(self.planes[dtype], by_stage(domains.plane_shares), strict=True)
        covers = [partial(plane.cover, share) for plane, share in shares]
        multipliers = by_stage(domains.multipliers * signs * self.scale)
        forms = self.goal.form.to(dtype).expand(len(domains), -1)
        return highest(forms, stages, by_stage(slopes), covers, multipliers)

    def _choices(self, domains: Domains, bound: Bound) -> Tensor:
        """The neuron whose relaxation can cost the most, as in Bunel et al. (2020)."""
        coefficients = torch.cat(bound.coefficients, dim=1)
        heights = torch.cat([stage.line.extra_offset for stage in self.goal.stages])
        scores = heights * (coefficients.clamp(min=0) + 0.1 * coefficients.abs())
        return scores.nan_to_num(0).masked_fill(domains.signs != 0, -1).argmax(dim=1)


def settle_leaf(goal: Goal, signs: Tensor) -> Tensor | None:
    """None if the goal holds wherever the ReLUs' inputs have these signs; else the worst point.

    With every ReLU split, the goal's value and each signed input are affine in t, and a linear
    program maximises the least of them. The solver is not trusted: its multipliers are checked, in
    float64, as a proof that this is below 0.
    """
    inputs = goal.stages[0].start
    outputs = goal.form.new_zeros(0, inputs + 1)
    conditions = []

    def affine(forms: Tensor, constants: Tensor) -> Tensor:
        direct = torch.cat([forms[:, :inputs], constants[:, None]], dim=1)
        return direct + forms[:, inputs:] @ outputs

    for stage, sign in zip(goal.stages, signs.split(list(map(len, goal.stages))), strict=True):
        before = affine(stage.weights, stage.biases)
        conditions.append(before * sign[:, None])
        outputs = torch.cat([outputs, before * (sign[:, None] > 0)])
    conditions.append(affine(goal.form[None], goal.form.new_tensor([goal.constant])))
    table = torch.cat(conditions).cpu().numpy()
    # A condition that reads 0 >= 0 holds everywhere, and would only hide the others.
    table = table[np.append(table[:-1].any(axis=1), True)]
    table /= np.abs(table).sum(axis=1, keepdims=True).clip(min=1e-300)
    solution = linprog(
        c=np.append(np.zeros(inputs), -1),
        A_ub=np.column_stack([-table[:, :-1], np.ones(len(table))]),
        b_ub=table[:, -1],
        bounds=[(-1, 1)] * inputs + [(None, None)],
    )
    if not solution.success:
        return goal.form.new_zeros(inputs)
    blend = (-solution.ineqlin.marginals).clip(min=0) @ table
    if np.abs(blend[:-1]).sum() + blend[-1] < -_ROUNDING:
        return None
    return goal.form.new_tensor(solution.x[:-1]).clamp(-1, 1)
