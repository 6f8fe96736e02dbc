"""A lower bound on a class's share of the votes that holds whenever the drawing stops.

After k votes for the class and m against, the evidence against a share p is

    M(p) = (sum over t of q(t) t^k (1 - t)^m) / (p^k (1 - p)^m)

for a prior q that was fixed before the first counted draw. At the true share it is a martingale
that starts at 1, so by Ville's inequality it ever reaches 1 / alpha with probability at most alpha.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, xlogy

Votes = float | np.ndarray

# The prior: shares of votes against, as multiples of the most that the aim allows, and weights.
# Most images lose next to no votes. The last points give those that miss the aim some radius.
_AGAINST = np.array([0, 0.08, 0.25, 0.45, 0.65, 1.1])
_WEIGHTS = np.array([0.55, 0.15, 0.12, 0.1, 0.06, 0.02])
# The first draw is never counted. Its class gets this share of alpha; the others split the rest.
FAVOURITE_SHARE = 0.9
FIRST_ROUND = 10  # enough for a fair guess at the class of an image that is given up
_HOPE = 1.5  # standard errors added to a share before it is judged out of reach
_LEAST_GROWTH = 0.15  # of an image's draws in a round, so that there are few rounds


@dataclass(frozen=True)
class SequentialTest:
    """`aim` is the share that the radius needs. Any aim is sound: it only shapes the prior."""

    aim: float
    alpha: float

    @classmethod
    def for_radius(cls, radius: float, spread: float, alpha: float) -> "SequentialTest":
        """`spread` is sigma x scale: the noise's deviation in the image's own units."""
        return cls(min(float(ndtr(radius / spread)), 1 - 1e-12), alpha)

    def proves(self, share: float, wins: Votes, losses: Votes) -> np.ndarray:
        """Whether these votes prove a share above `share`."""
        against = (1 - self.aim) * _AGAINST
        each = xlogy(np.expand_dims(wins, -1), 1 - against)
        each = each + xlogy(np.expand_dims(losses, -1), against)
        evidence = logsumexp(each + np.log(_WEIGHTS), axis=-1)
        evidence -= xlogy(wins, share) + xlogy(losses, 1 - share)
        # M falls up to the observed share and rises after it, where it proves an upper bound.
        return (evidence >= -math.log(self.alpha)) & (wins > share * (wins + losses))

    def lower_bound(self, wins: int, losses: int) -> float:
        """A share that is proven, or 0.5 if none above that is."""
        low, high = 0.5, 1.0
        if not self.proves(low, wins, losses):
            return low
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if self.proves(middle, wins, losses) else (low, middle)
        return low

    def least_draws(self, wins: int, losses: int, most: int) -> int | None:
        """How many more votes, all in favour, would prove the aim. None if `most` would not."""
        enough = np.flatnonzero(self.proves(self.aim, wins + np.arange(most + 1), losses))
        return int(enough[0]) if len(enough) else None

    def is_in_reach(self, wins: int, losses: int, remaining: int) -> bool:
        """Whether a hopeful view of the share would prove the aim within the remaining draws."""
        count = wins + losses + 2
        share = (wins + 1) / count
        share = min(1.0, share + _HOPE * math.sqrt(share * (1 - share) / count))
        ends = wins + share * remaining, losses + (1 - share) * remaining
        return bool(self.proves(self.aim, *ends))


@dataclass
class Ballot:
    """One image's votes so far. Without a `radius`, it takes all its draws for the largest one."""

    classes: int
    spread: float
    radius: float | None
    alpha: float
    max_draws: int
    favourite: int | None = field(default=None, init=False)

    @cached_property
    def votes(self) -> np.ndarray:
        """The counted ones."""
        return np.zeros(self.classes, np.int64)

    @property
    def draws(self) -> int:
        return int(self.votes.sum()) + (self.favourite is not None)

    @property
    def winner(self) -> int:
        """The uncounted draw breaks a tie."""
        return int(np.argmax(self.votes + 0.5 * (np.arange(self.classes) == self.favourite)))

    def add(self, choices: np.ndarray) -> None:
        if self.favourite is None:
            self.favourite, choices = int(choices[0]), choices[1:]
        np.add.at(self.votes, choices, 1)

    def wanted(self) -> int:
        """How many more draws to ask for: none once the radius is proven or out of reach."""
        test, remaining = self._test(), self.max_draws - self.draws
        least = test.least_draws(*self._tally(), remaining)
        if least is None or not (least == 0 or test.is_in_reach(*self._tally(), remaining)):
            return 0
        if self.radius is None:
            return remaining
        return least and min(max(least, int(_LEAST_GROWTH * self.draws)), remaining)

    def proven_radius(self) -> float:
        """Cohen, Rosenfeld and Kolter's radius, from the lower bound on the winner's share."""
        return self.spread * float(ndtri(self._test().lower_bound(*self._tally()))) * (1 - 1e-9)

    def _tally(self) -> tuple[int, int]:
        wins = int(self.votes[self.winner])
        return wins, int(self.votes.sum()) - wins

    def _test(self) -> SequentialTest:
        """Every class has its own test, and their alphas add up to the whole."""
        other = (1 - FAVOURITE_SHARE) / (self.classes - 1)
        share = FAVOURITE_SHARE if self.winner == self.favourite else other
        return SequentialTest.for_radius(self.radius or 0.0, self.spread, share * self.alpha)
