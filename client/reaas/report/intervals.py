"""A count out of a total, and how far the true share may lie from it."""

from dataclasses import dataclass

import numpy as np

_TAIL = 0.025


@dataclass(frozen=True)
class Share:
    count: int
    total: int

    @classmethod
    def of(cls, flags: np.ndarray) -> "Share":
        return cls(int(flags.sum()), len(flags))

    @property
    def value(self) -> float:
        return self.count / self.total

    @property
    def interval(self) -> list[float]:
        """The exact (Clopper-Pearson) 95% interval."""
        from scipy.special import betaincinv

        others = self.total - self.count
        low = betaincinv(self.count, others + 1, _TAIL) if self.count else 0
        high = betaincinv(self.count + 1, others, 1 - _TAIL) if others else 1
        return [float(low), float(high)]
