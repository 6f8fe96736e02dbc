"""When to stop drawing. No choice made here can make a proof false."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr

from reaas.certification.methods.noise.sequential import MAJORITY, Tally, elected

FIRST_ROUND = 10  # no fewer can prove a majority at the usual alpha
# Standard errors added to a share before a radius, or a bare majority, is judged out of reach.
_HOPE_OF_RADIUS, _HOPE_OF_MAJORITY = 1.5, 0.5
_LEAST_GROWTH = 0.15  # of an image's draws in a round, so that there are few rounds


@dataclass
class Ballot:
    """One image's votes so far. Without a `radius`, it takes all its draws for the largest one."""

    classes: int
    spread: float  # sigma x scale
    radius: float | None
    alpha: float
    max_draws: int
    votes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64), init=False)
    _elected: Tally | None = field(default=None, init=False)

    def add(self, votes: np.ndarray) -> None:
        self.votes = np.append(self.votes, votes)
        self._elected = elected(self.votes, self.classes, self.alpha)

    @property
    def draws(self) -> int:
        return len(self.votes)

    @property
    def winner(self) -> int | None:
        """None unless a majority is proven."""
        return self._elected.candidate if self._elected else None

    @property
    def wins(self) -> int:
        """The winner's counted votes."""
        return int(self._elected.wins[-1]) if self._elected else 0

    def proven_radius(self) -> float:
        return self._elected.radius(self.spread) if self._elected else 0.0

    def wanted(self) -> int:
        """How many more draws to ask for: for the radius or, failing that, for a majority."""
        tally, remaining = self._elected or self._leader(), self.max_draws - self.draws
        if self.radius is None:
            is_open = self._elected or _needed(tally, MAJORITY, remaining, _HOPE_OF_RADIUS)
            return remaining if is_open else 0
        aim = min(float(ndtr(self.radius / self.spread)), 1 - 1e-12)
        least = _needed(tally, aim, remaining, _HOPE_OF_RADIUS)
        least = least or _needed(tally, MAJORITY, remaining, _HOPE_OF_MAJORITY)
        return least and min(max(least, int(_LEAST_GROWTH * self.draws)), remaining)

    def _leader(self) -> Tally:
        counts = np.bincount(self.votes[self.votes >= 0], minlength=self.classes)
        return Tally.of(int(counts.argmax()), self.votes, self.classes, self.alpha)


def _needed(tally: Tally, share: float, remaining: int, hope: float) -> int:
    """The fewest more votes that could prove `share`: 0 if it is proven, or out of reach."""
    if tally.first_proof(share) is not None:
        return 0
    wins, losses = int(tally.wins[-1]), int(tally.losses[-1])
    count = wins + losses + 2
    seen = (wins + 1) / count
    hoped = min(1.0, seen + hope * math.sqrt(seen * (1 - seen) / count))
    if not tally.test.proves(share, wins + hoped * remaining, losses + (1 - hoped) * remaining):
        return 0
    return int(tally.test.proves(share, wins + np.arange(remaining + 1), losses).argmax())
