"""What a sequence of votes proves, wherever the drawing stopped.

After k votes for a class and m against, the evidence against a share p is

    M(p) = (sum over t of q(t) t^k (1 - t)^m) / (p^k (1 - p)^m)

for a fixed prior q. At the true share it is a martingale that starts at 1, so by Ville's inequality
it ever reaches 1 / alpha with probability at most alpha.

Nothing here knows the radius that was asked for, or how many draws are allowed. So all who read
one sequence, however far, share one chance of failure.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, xlogy

Votes = float | np.ndarray

MAJORITY = 0.5
# The prior: shares of votes against, and their weights. Most images lose next to no votes.
_AGAINST = np.array([0, 0.015, 0.05, 0.09, 0.14, 0.22, 0.32, 0.4])
_WEIGHTS = np.array([0.55, 0.12, 0.11, 0.09, 0.06, 0.035, 0.025, 0.01])
# The first draw is never counted. Its class gets this share of alpha; the others split the rest.
FAVOURITE_SHARE = 0.9


@dataclass(frozen=True)
class SequentialTest:
    """The test of one class's share of the votes."""

    alpha: float

    def proves(self, share: float, wins: Votes, losses: Votes) -> np.ndarray:
        """Whether these votes prove a share above `share`."""
        each = xlogy(np.expand_dims(wins, -1), 1 - _AGAINST)
        each = each + xlogy(np.expand_dims(losses, -1), _AGAINST)
        evidence = np.logaddexp.reduce(each + np.log(_WEIGHTS), axis=-1)
        evidence -= xlogy(wins, share) + xlogy(losses, 1 - share)
        # M falls up to the observed share and rises after it, where it proves an upper bound.
        return (evidence >= -math.log(self.alpha)) & (wins > share * (wins + losses))

    def lower_bound(self, wins: np.ndarray, losses: np.ndarray) -> float:
        """The largest share that any of these tallies proves, or a half if none proves more."""
        low, high = MAJORITY, 1.0
        for _ in range(40):
            middle = (low + high) / 2
            if (proving := self.proves(middle, wins, losses)).any():
                low, wins, losses = middle, wins[proving], losses[proving]
            else:
                high = middle
        return low


@dataclass(frozen=True)
class Tally:
    """One class's test, with its wins and losses after each draw."""

    candidate: int
    test: SequentialTest
    wins: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(cls, candidate: int, votes: np.ndarray, classes: int, alpha: float) -> "Tally":
        """Every class has its own test, and their alphas add up to the whole."""
        share = FAVOURITE_SHARE if candidate == votes[0] else (1 - FAVOURITE_SHARE) / (classes - 1)
        wins = np.append(0, np.cumsum(votes[1:] == candidate))
        return cls(candidate, SequentialTest(share * alpha), wins, np.arange(len(votes)) - wins)

    def first_proof(self, share: float) -> int | None:
        """The number of the draw, from 0, that first proved more than this share."""
        proofs = np.flatnonzero(self.test.proves(share, self.wins, self.losses))
        return int(proofs[0]) if len(proofs) else None

    def radius(self, spread: float) -> float:
        """Cohen, Rosenfeld and Kolter's. `spread` is the noise's deviation in the image's units."""
        return spread * float(ndtri(self.test.lower_bound(self.wins, self.losses))) * (1 - 1e-9)


def elected(votes: np.ndarray, classes: int, alpha: float) -> Tally | None:
    """The class whose majority was proven first, if any was. A negative vote is for no class.

    Later votes never change it, so no two starts of one sequence elect different classes.
    """
    proven = {}
    for candidate in np.unique(votes[votes >= 0]).tolist():
        tally = Tally.of(candidate, votes, classes, alpha)
        if (draw := tally.first_proof(MAJORITY)) is not None:
            proven[draw] = tally
    return proven[min(proven)] if proven else None
