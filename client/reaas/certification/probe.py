"""A quick guess at how accurate a head could be on some features, before any is trained."""

import numpy as np

from reaas.certification.ridge import fit_ridge

_HIDDEN = 1024
# What a trained head may gain on the probe, by its training and by a larger sample.
_HEADROOM = 0.15


def left_out_guesses(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's class by the other rows. A random hidden layer finds what is not linear."""
    weights = np.random.default_rng(0).standard_normal((features.shape[1], _HIDDEN), np.float32)
    hidden = ((features - features.mean(axis=0)) @ weights).clip(min=0)
    return fit_ridge(hidden, targets, int(targets.max()) + 1).left_out.argmax(axis=1)


def ceiling(right: np.ndarray) -> float:
    """The accuracy that a trial is unlikely to pass, where a probe's guesses were `right`."""
    return float(right.mean()) + _HEADROOM + len(right) ** -0.5
