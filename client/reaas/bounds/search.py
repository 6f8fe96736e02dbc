"""The largest radius that a bound accepts, in far fewer trials than bisection takes."""

from collections.abc import Callable

import numpy as np

TOLERANCE = 0.005
_LOG_RANGE = (np.log(1e-15), np.log(1e9))
_MAX_TRIALS = 40
_MAX_STEP = np.log(30)
# After a step this short the interpolation is good, and the next trial is likely the last.
_NEAR = 0.05

# (which inputs, their radii, whether in float64) -> loads. A load under 1 accepts the radius.
Load = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


def largest_accepted(load: Load, guesses: np.ndarray) -> np.ndarray:
    """For each input, a radius accepted in float64 within TOLERANCE of the edge, or else 0.

    A load is close to a power of the radius, so we interpolate between logarithms. Trials in
    float32 only steer. An input whose guess is 0 gets 0.
    """
    searches = [_Search(guess) for guess in guesses]
    for trial in range(_MAX_TRIALS):
        for exact in (False, True):
            which = [i for i, s in enumerate(searches) if not s.done and s.exact == exact]
            if not which:
                continue
            radii = np.exp([searches[i].trial for i in which])
            for i, radius, found in zip(
                which, radii, load(np.array(which), radii, exact), strict=True
            ):
                searches[i].record(radius, found, patient=trial < 8)
    return np.array([search.proven for search in searches])


class _Search:
    """One input's search. All but `proven` are logarithms."""

    def __init__(self, guess: float) -> None:
        self.done = not guess > 0
        self.trial = 0.0 if self.done else float(np.clip(np.log(guess), *_LOG_RANGE))
        self.exact = False
        self.proven = 0.0
        self.low, self.high = -np.inf, np.inf
        self.last: tuple[float, float] | None = None

    def record(self, radius: float, load: float, patient: bool) -> None:
        here, excess = self.trial, np.log(max(load, 1e-300)) if load < np.inf else np.inf
        if load < 1:
            self.low = here
            self.proven = radius if self.exact else self.proven
        else:
            self.high = here
        step = -excess / self._slope(here, excess)
        cornered = here >= _LOG_RANGE[1] if load < 1 else here <= _LOG_RANGE[0]
        closed = self.high - self.low <= TOLERANCE
        if self.exact and (closed or cornered or 0 < step <= TOLERANCE):
            self.done = True
            return
        self.last = (here, excess)
        trial = here + np.clip(step - TOLERANCE / 3, -_MAX_STEP, _MAX_STEP)
        if np.isfinite(self.high - self.low) and not (patient and self.low < trial < self.high):
            trial = self.low if 0 < step <= TOLERANCE else (self.low + self.high) / 2
        self.trial = float(np.clip(trial, *_LOG_RANGE))
        if not self.exact and (abs(self.trial - here) < _NEAR or not patient):
            self.exact = True
            self.low, self.high = -np.inf, np.inf

    def _slope(self, here: float, excess: float) -> float:
        """A bound grows at least in proportion to the radius."""
        if self.last is None:
            return 1.0 if excess < -2 else 1.5
        before, excess_before = self.last
        if here == before or not np.isfinite(excess) or not np.isfinite(excess_before):
            return 1.0
        return float(np.clip((excess - excess_before) / (here - before), 1, 8))
