"""The largest epsilon that a verifier certifies, and radii or verdicts as results' fields."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.image.rvcl.attack import attack_radii_of_each
from models.image.rvcl.claims import Claims
from models.image.rvcl.search import Budget
from models.image.rvcl.verifiers import (
    VERIFIERS,
    Trial,
    Verdict,
    Verifier,
    together,
    verdicts,
    verdicts_of_each,
)

PRECISION = 1e-6
_FIRST_TRIAL = 0.01
_INTERPOLATED_TRIALS = 8
_MAX_STEP = math.log(8)
_STEEPEST = 8  # power of epsilon that a load is taken to grow with

_WORST_FIRST = ("broken", "unknown", "certified")


class Wanted(NamedTuple):
    """One image's claims, in groups that each get a radius, and the attack's radius for each."""

    claims: Claims
    groups: Sequence[list[int]]
    ceilings: Sequence[float | None] = ()


@torch.no_grad()
def certified_radii_of_each(
    images: Sequence[Wanted], verifier: Verifier, budget: Budget
) -> list[list[float]]:
    """For each group of claims, an epsilon at which all of them were proven, or 0.

    The images' searches keep step, so that their trials are bounded together. A verifier that
    refines its bounds then searches on towards the attack's `ceilings`.
    """
    searches = [_Loads(image.claims, image.groups, budget) for image in images]
    while asked := [
        (search, epsilon) for search in searches if (epsilon := next(search.epsilons, None))
    ]:
        trials = together((search.trial(epsilon) for search, epsilon in asked), verifier)
        for (search, _), trial in zip(asked, trials, strict=True):
            search.record(trial, verifier)
    found = [search.radii for search in searches]
    if verifier.refine:
        for (claims, groups, ceilings), radii in zip(images, found, strict=True):
            for done, (group, ceiling) in enumerate(zip(groups, ceilings, strict=True)):
                high, share = 1.0 if ceiling is None else ceiling, budget.share(len(groups) - done)
                radii[done] = _refined(claims.select(group), radii[done], high, verifier, share)
    return found


class _Loads:
    """The share of each claim's margin that a bound uses up. Below 1, the claim is proven.

    The hidden neurons take nearly all of a bound's time, so every trial serves every claim.
    """

    def __init__(self, claims: Claims, groups: Sequence[list[int]], budget: Budget) -> None:
        self.claims, self.budget = claims, budget
        self.clean = (claims.margins - claims.slack()).cpu().numpy()
        self.margins: dict[float, np.ndarray] = {}
        self.stable: dict[float, dict[int, Tensor]] = {}
        # The trial of each epsilon is recorded before the next is drawn. The last sets the radii.
        self.radii, self.epsilons = [0.0] * len(groups), self._edges(groups)

    def trial(self, epsilon: float) -> Trial:
        wider = min((tried for tried in self.stable if tried >= epsilon), default=math.inf)
        return Trial(self.claims, epsilon, self.budget, self.stable.get(wider))

    def record(self, trial: Trial, verifier: Verifier) -> None:
        self.margins[trial.epsilon] = verifier.margins(trial).cpu().numpy()
        if verifier.uses_crown:
            self.stable[trial.epsilon] = trial.crown.stable()

    def _edges(self, groups: Sequence[list[int]]) -> Iterator[float]:
        """The largest first, so that its stable neurons spare the others most of their work."""
        waiting = [index for index, group in enumerate(groups) if (self.clean[group] > 0).all()]
        if waiting:
            yield _FIRST_TRIAL
        for index in sorted(waiting, key=lambda index: -self._interpolated(groups[index])):
            self.radii[index] = yield from self._edge(groups[index])

    def _edge(self, group: list[int]) -> Generator[float, None, float]:
        trials = 0
        while True:
            proven = {
                tried: bool((found[group] > 0).all()) for tried, found in self.margins.items()
            }
            low = max((tried for tried in proven if proven[tried]), default=0.0)
            high = min((tried for tried in proven if tried > low), default=math.inf)
            guess = self._interpolated(group)
            # A guess just above `low` counts only if the margin at `low` is all but used up.
            spare = (self.margins[low][group] / self.clean[group]).min() if low else 1.0
            close = 0 <= guess - low <= PRECISION and 0 < spare * low <= _STEEPEST * PRECISION
            # The precision is relative for the tiny radii of near-duplicates.
            if close or low == 1 or high - low <= min(PRECISION, max(low / 100, 1e-12)):
                return low
            trial = min(1.0, max(guess - PRECISION / 2, guess * 0.999))
            if trials >= _INTERPOLATED_TRIALS or not low < trial < high:
                trial = (low + high) / 2 if high < math.inf else min(1.0, 2 * low)
            yield trial
            trials += 1

    def _interpolated(self, group: list[int]) -> float:
        """A load is close to a power of epsilon: a line through the two trials nearest the edge."""
        with np.errstate(all="ignore"):
            points = [
                (float(np.log((1 - found[group] / self.clean[group]).max())), math.log(epsilon))
                for epsilon, found in self.margins.items()
            ]
        points = [point for point in points if math.isfinite(point[0])]
        points.sort(key=lambda point: abs(point[0]))
        if not points:  # nothing has moved the margin yet, as behind ReLUs that are all off
            return math.inf
        (load, here), slope = points[0], 1.3
        if len(points) > 1 and points[1][1] != here:
            slope = min(max((points[1][0] - load) / (points[1][1] - here), 0.5), _STEEPEST)
        return math.exp(here + min(max(-load / slope, -_MAX_STEP), _MAX_STEP))


def _refined(claims: Claims, low: float, high: float, verifier: Verifier, budget: Budget) -> float:
    """Bisection. A trial may take half of the time that is left, and fails if that runs out."""
    reach = verifier.reach
    while high - low > PRECISION and not budget.spent:
        epsilon = low + reach * (high - low)
        found = verdicts(Trial(claims, epsilon, budget.share(2)), verifier, seed=None)
        if all(verdict.name == "certified" for verdict in found):
            low = epsilon
        else:
            high, reach = epsilon, 0.5
    return low


@dataclass(frozen=True)
class Subject:
    """One image's claims: its pairs, and then a classifier's, which hold or fail together."""

    claims: Claims
    pairs: int
    seed: int

    @classmethod
    def of(cls, pairs: Claims, scores: Claims | None, seed: int) -> "Subject":
        if scores is not None and scores.margins.min() <= 0:
            scores = scores.select([int(scores.margins.argmin())])
        return cls(pairs if scores is None else pairs + scores, len(pairs), seed)

    def wanted(self, attacked: list[float | None]) -> Wanted:
        groups = [[pair] for pair in range(self.pairs)]
        if len(self.claims) > self.pairs:
            groups.append(list(range(self.pairs, len(self.claims))))
        ceilings = [
            min((size for claim in group if (size := attacked[claim]) is not None), default=None)
            for group in groups
        ]
        return Wanted(self.claims, groups, ceilings)


@dataclass(frozen=True)
class Question:
    verifier: str
    epsilon: float | None = None
    attack: bool = False
    shows_counterexamples: bool = True

    @property
    def is_timed(self) -> bool:
        return bool(VERIFIERS[self.verifier].refine)

    @property
    def attacks(self) -> bool:
        return self.attack or self.epsilon is not None or self.is_timed

    def answers(self, subjects: Sequence[Subject], budget: Budget) -> list[dict[str, Any]]:
        """For images of one shape, which share the budget."""
        if self.epsilon is None:
            found = self._radii(subjects, budget)
        else:
            trials = (Trial(subject.claims, self.epsilon, budget) for subject in subjects)
            judged = verdicts_of_each(
                trials, VERIFIERS[self.verifier], [subject.seed for subject in subjects]
            )
            found = list(map(self._verdicts, judged, (subject.pairs for subject in subjects)))
        proof = subjects[0].claims.encoder.proof
        doubt = proof.failure_probability if self.verifier == "lipschitz" else 0.0
        shared = {"verifier": self.verifier, "failure_probability": doubt}
        return [values | shared for values in found]

    def _radii(self, subjects: Sequence[Subject], budget: Budget) -> list[dict[str, Any]]:
        images = [subject.claims for subject in subjects]
        attacked: list[list[float | None]] = [[None] * len(claims) for claims in images]
        if self.attacks:
            attacked = attack_radii_of_each(images, budget)
        wanted = list(map(Subject.wanted, subjects, attacked))
        certified, found = certified_radii_of_each(wanted, VERIFIERS[self.verifier], budget), []
        for subject, (_, _, ceilings), radii in zip(subjects, wanted, certified, strict=True):
            pairs = subject.pairs
            values: dict[str, Any] = {"radii": radii[:pairs], "radius": fmean(radii[:pairs])}
            if self.attack:
                values["attack_radii"] = ceilings[:pairs]
            if radii[pairs:]:
                values["classifier_radius"] = radii[pairs]
            found.append(values)
        return found

    def _verdicts(self, found: list[Verdict], pairs: int) -> dict[str, Any]:
        values: dict[str, Any] = {
            "verdicts": [verdict.name for verdict in found[:pairs]],
            "counterexamples": [self._as_input(verdict) for verdict in found[:pairs]],
        }
        if found[pairs:]:
            worst = min(found[pairs:], key=lambda verdict: _WORST_FIRST.index(verdict.name))
            values |= {
                "classifier_verdict": worst.name,
                "classifier_counterexample": self._as_input(worst),
            }
        return values

    def _as_input(self, verdict: Verdict) -> dict[str, Any] | None:
        if verdict.counterexample is None or not self.shows_counterexamples:
            return None
        return {"pixels": verdict.counterexample.tolist()}
