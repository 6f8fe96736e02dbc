"""A count out of a total, and how far the true share may lie from it."""

from dataclasses import dataclass

import numpy as np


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
        from scipy.stats import binomtest

        return [*map(float, binomtest(self.count, self.total).proportion_ci())]
