"""The largest radius that a bound accepts, in far fewer trials than bisection takes."""

from collections.abc import Callable

import numpy as np

# The paper's precision, but between these shares of the radius.
PRECISION, _SHARES = 0.001, (0.004, 0.02)
_LOG_RANGE = (np.log(1e-15), np.log(1e9))
_MAX_TRIALS = 40
_MAX_STEP = np.log(30)
# What a trial goes by. After a step this short, the next trial goes by something better.
_ROUGH, _FLOAT32, _EXACT = range(3)
_NEAR = {_ROUGH: 0.2, _FLOAT32: 0.04}

# (which inputs, their radii, whether in float64) -> loads. A load under 1 accepts the radius.
Load = Callable[[np.ndarray, np.ndarray, bool], np.ndarray]


def largest_accepted(
    load: Load,
    guesses: np.ndarray,
    rough: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """For each input, a radius accepted in float64 and close to the edge, or else 0.

    A load is close to a power of the radius, so we interpolate between logarithms. Trials in
    float32 only steer, as do the first ones, on `rough` loads. An input whose guess is 0 gets 0.
    """
    searches = [_Search(guess, _ROUGH if rough else _FLOAT32) for guess in guesses]
    for trial in range(_MAX_TRIALS):
        for stage in (_ROUGH, _FLOAT32, _EXACT):
            which = np.flatnonzero([not s.done and s.stage == stage for s in searches])
            if not len(which):
                continue
            radii = np.exp([searches[i].trial for i in which])
            if rough and stage == _ROUGH:
                loads = rough(which, radii)
            else:
                loads = load(which, radii, stage == _EXACT)
            for i, radius, found in zip(which, radii, loads, strict=True):
                searches[i].record(radius, found, patient=trial < 8)
    return np.array([search.proven for search in searches])


class _Search:
    """One input's search. All but `proven` are logarithms."""

    def __init__(self, guess: float, stage: int) -> None:
        self.done = not guess > 0
        self.trial = 0.0 if self.done else float(np.clip(np.log(guess), *_LOG_RANGE))
        self.stage = stage
        self.proven = 0.0
        self.low, self.high = -np.inf, np.inf
        self.last: tuple[float, float] | None = None
        self.slope = 2.0

    def record(self, radius: float, load: float, patient: bool) -> None:
        exact = self.stage == _EXACT
        here, excess = self.trial, np.log(max(load, 1e-300)) if load < np.inf else np.inf
        if load < 1:
            self.low = here
            self.proven = radius if exact else self.proven
        else:
            self.high = here
        self._update_slope(here, excess)
        step = -excess / self.slope
        tolerance = float(np.clip(PRECISION / radius, *_SHARES))
        cornered = here >= _LOG_RANGE[1] if load < 1 else here <= _LOG_RANGE[0]
        if exact and (cornered or self.high - self.low <= tolerance or 0 < step <= tolerance):
            self.done = True
            return
        trial = here + np.clip(step - tolerance / 2, -_MAX_STEP, _MAX_STEP)
        if np.isfinite(self.high - self.low) and not (patient and self.low < trial < self.high):
            trial = here if 0 < step <= tolerance else (self.low + self.high) / 2
        self.trial = float(np.clip(trial, *_LOG_RANGE))
        if not exact and (abs(self.trial - here) < _NEAR[self.stage] or not patient):
            self.stage, self.last, self.low, self.high = self.stage + 1, None, -np.inf, np.inf

    def _update_slope(self, here: float, excess: float) -> None:
        """A bound grows at least in proportion to the radius."""
        if self.last and self.last[0] != here and np.isfinite(excess + self.last[1]):
            self.slope = float(np.clip((excess - self.last[1]) / (here - self.last[0]), 1, 8))
        self.last = (here, excess)
