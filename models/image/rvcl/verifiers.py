"""The table of verifiers, and their verdicts at one epsilon."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from models.image.rvcl.attack import Target, counterexamples
from models.image.rvcl.branching import Finding, branch_and_bound, tune_slopes
from models.image.rvcl.claims import BoxCrown, Claims
from models.image.rvcl.reduced import Goal, Goals, Reduction
from models.image.rvcl.search import Budget, Exhausted
from models.image.rvcl.tiles import narrowed
from reaas.bounds.backward import block_values
from reaas.bounds.norms import lengths
from reaas.bounds.rounding import agree

# A share of a claim's margin that is worth bounding the features again to save.
_COSTLY = 1e-4
# What one goal takes of a device's block: 32 are refined together on a CPU.
_GOAL_VALUES = 2**14

Refinement = Callable[[Goals, Budget], list[Finding]]


@dataclass(frozen=True, eq=False)
class Verdict:
    name: Literal["certified", "broken", "unknown"]
    counterexample: np.ndarray | None = None

    @classmethod
    def of(cls, counterexample: np.ndarray | None) -> "Verdict":
        return cls("unknown") if counterexample is None else cls("broken", counterexample)


@dataclass(frozen=True, eq=False)
class Trial:
    """Claims at one epsilon. A margin is a proven lower bound, with the slack taken off."""

    claims: Claims
    epsilon: float
    budget: Budget
    # What CROWN found stable at a larger epsilon.
    stable: dict[int, Tensor] | None = None
    # CROWN's bounds, where they were found beside other images'.
    bounded: BoxCrown | None = None

    @cached_property
    def corners(self) -> tuple[Tensor, Tensor]:
        image = self.claims.image
        return (image - self.epsilon).clamp(min=0), (image + self.epsilon).clamp(max=1)

    @cached_property
    def crown(self) -> BoxCrown:
        return self.bounded or _bounded([self])

    @cached_property
    def distance(self) -> float:
        """The box lies within the L2 ball that reaches its furthest corner."""
        image, (lower, upper) = self.claims.image, self.corners
        return float(lengths(torch.maximum(image - lower, upper - image).flatten()))

    @property
    def move(self) -> float:
        """How far the proven constant lets the features move."""
        return self.claims.encoder.proof.constant * self.claims.front.norm * self.distance

    @cached_property
    def crown_slack(self) -> Tensor:
        """Infinite unless CROWN's centre has the features that the encoder gives it."""
        claims, crown = self.claims, self.crown
        own, features = crown.values[-1], claims.encoder.graph.forward(crown.box.centres)
        slack = claims.slack(self.distance, self.move)
        if ((slack - claims.slack() > _COSTLY * claims.margins) & (claims.margins > 0)).any():
            furthest = crown.changes(crown.graph.output).amax(dim=0) + (own - claims.features).abs()
            slack = slack.fmin(claims.slack(self.distance, float(lengths(furthest))))
        return slack.where(agree(own, features, claims.error_within(self.distance)), torch.inf)

    def crown_margins(self) -> Tensor:
        return self.crown.lowest(self.claims.rows) + self.claims.offsets - self.crown_slack

    def lipschitz_margins(self) -> Tensor:
        claims, move = self.claims, self.move
        return claims.margins - claims.slack(self.distance, move) - lengths(claims.rows) * move


@dataclass(frozen=True)
class Verifier:
    margins: Callable[[Trial], Tensor]
    # What spends the time budget on the claims that the margins leave open.
    refine: Refinement | None = None
    # Where its radius tends to lie, from CROWN's (0) to the attack's (1).
    reach: float = 0.0

    @property
    def uses_crown(self) -> bool:
        return self.margins is Trial.crown_margins


VERIFIERS = {
    "lipschitz": Verifier(Trial.lipschitz_margins),
    "crown": Verifier(Trial.crown_margins),
    "alpha-crown": Verifier(Trial.crown_margins, tune_slopes, reach=0.04),
    "beta-crown": Verifier(Trial.crown_margins, branch_and_bound, reach=0.5),
}


def together(trials: Iterable[Trial], verifier: Verifier) -> Iterator[Trial]:
    """The same trials, of images of one shape, with as many bounded at once as suit the device."""
    waiting = iter(trials)
    for first in waiting:
        if not verifier.uses_crown:
            yield first
            continue
        block = [first, *islice(waiting, first.claims.encoder.search_block_size - 1)]
        crown = _bounded(block)
        yield from (replace(trial, bounded=crown.only(image)) for image, trial in enumerate(block))


def verdicts(trial: Trial, verifier: Verifier, seed: int | None = 0) -> list[Verdict]:
    return verdicts_of_each([trial], verifier, None if seed is None else [seed])[0]


@torch.no_grad()
def verdicts_of_each(
    trials: Iterable[Trial], verifier: Verifier, seeds: Sequence[int] | None
) -> list[list[Verdict]]:
    """The margins, then an attack if there are seeds, then the refinement while time lasts."""
    found, kept = [], []
    for trial in together(trials, verifier):
        margins = verifier.margins(trial).tolist()
        found.append([Verdict("certified" if margin > 0 else "unknown") for margin in margins])
        # CROWN's bounds are large, and only a refinement needs them again.
        kept.append(trial if verifier.refine else replace(trial, bounded=None))
    if seeds is not None and any(map(_open, found)):
        targets = [
            Target(trial.claims.select(_open(own)), trial.epsilon, seed)
            for trial, own, seed in zip(kept, found, seeds, strict=True)
        ]
        points = iter(counterexamples(targets, kept[0].budget))
        for own in found:
            for claim in _open(own):
                own[claim] = Verdict.of(next(points))
    for trial, own in zip(kept, found, strict=True):
        if verifier.refine and _open(own) and trial.crown_slack.isfinite().all():
            with suppress(Exhausted):
                _refine(trial, verifier.refine, own)
    return found


def _bounded(trials: Sequence[Trial]) -> BoxCrown:
    claims, checkpoint = trials[0].claims, trials[0].budget.checkpoint
    lower, upper = map(torch.stack, zip(*(trial.corners for trial in trials), strict=True))
    stable = {}
    for relu, like in next((trial.stable for trial in trials if trial.stable), {}).items():
        parts = [trial.stable[relu] if trial.stable else torch.zeros_like(like) for trial in trials]
        stable[relu] = torch.cat(parts)
    graph = claims.encoder.lowered(torch.float64).graph
    return BoxCrown(graph, claims.front, lower, upper, checkpoint, stable)


def _refine(trial: Trial, refine: Refinement, found: list[Verdict]) -> None:
    claims, budget = trial.claims, trial.budget
    reduction = Reduction(trial.crown, budget)
    reduction.stages = narrowed(reduction.stages, reduction.places, budget)
    size = max(1, block_values(claims.rows.device) // _GOAL_VALUES)

    def goal(claim: int) -> Goal:
        offset, slack = float(claims.offsets[claim]), float(trial.crown_slack[claim])
        return reduction.goal(claims.rows[claim], offset, slack)

    # A second round gives the hard claims what the easy ones left of the time.
    for _ in range(min(2, len(_open(found)))):
        still_open = _open(found)
        for start in range(0, len(still_open), size):
            batch = still_open[start : start + size]
            share = budget.share((len(still_open) - start) / len(batch))
            for claim, finding in zip(batch, refine(list(map(goal, batch)), share), strict=True):
                found[claim] = _checked(trial, claim, finding)


def _checked(trial: Trial, claim: int, finding: Finding) -> Verdict:
    if finding.proven:
        return Verdict("certified")
    if finding.point is None or (pixels := trial.crown.pixels_at(finding.point)) is None:
        return Verdict("unknown")
    return Verdict.of(trial.claims.refutation(claim, pixels, trial.epsilon))


def _open(found: list[Verdict]) -> list[int]:
    return [claim for claim, verdict in enumerate(found) if verdict.name == "unknown"]
