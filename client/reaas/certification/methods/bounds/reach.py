"""For --radius: what feature radius an input needs on this encoder, measured on training inputs.

Each probe is one F2IPerturb query. Together they let every trial head be judged at no further cost.
"""

from dataclasses import dataclass

import numpy as np

from reaas.certification.method import Method
from reaas.certification.methods.bounds import Options
from reaas.certification.purchases import Purchases
from reaas.data import Dataset

MOST_PROBES = 100
LEAST_TRAINING_INPUTS = 50  # with fewer, a head has no trials to judge
_SHARES = (0.003, 1.5)  # of the features' spread: the least and the greatest feature radius probed


@dataclass(frozen=True)
class MeasuredReach:
    feature_radii: np.ndarray  # ascending
    reached: np.ndarray  # whether each gave its input the radius

    def __call__(self, feature_radii: np.ndarray) -> np.ndarray:
        """The chance that each suffices, which never falls as the feature radius grows."""
        from scipy.optimize import isotonic_regression

        chances = isotonic_regression(self.reached.astype(float)).x
        return np.interp(feature_radii, [0, *self.feature_radii], [0, *chances])


def measure_reach(
    purchases: Purchases, method: Method[Options], data: Dataset, features: np.ndarray, probes: int
) -> MeasuredReach | None:
    options, readable = method.run, np.flatnonzero(~np.isnan(features[:, 0]))
    random = np.random.default_rng(options.seed or 0)
    rows = np.sort(random.permutation(readable)[:probes])
    spread = float(np.sqrt(features[rows].var(axis=0, dtype=np.float64).sum()))
    if options.radius is None or not spread > 0:
        return None
    # Shuffled, since data often comes sorted by class.
    asked = random.permutation(np.geomspace(*_SHARES, len(rows))) * spread
    request = ("Probing the radius", "f2iperturb", data.select(rows), asked.tolist())
    answers = purchases.buy(*request, for_training=True, method=method.options.method)
    reached = method.threat.covers(np.nan_to_num(answers.column("radius")), options.radius)
    return MeasuredReach(np.sort(asked), reached[np.argsort(asked)])
