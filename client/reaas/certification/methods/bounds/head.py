"""A head that answers from an input's features, and says how far they may move."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from reaas.certification.head import Head, read_head
from reaas.certification.methods.bounds import Options, check_sampling
from reaas.certification.methods.bounds.proof import CrownCertifier, MarginCertifier
from reaas.certification.methods.bounds.smoothing import ABSTAIN, ProvenSmoothed, Smoothed
from reaas.errors import DataError
from reaas.progress import Tick
from reaas.sdk.results import from_encoder, origin_of

_BLOCK = 256
_MOST_PAIRS = 2**22  # CROWN holds a number for each input of a block and each pair of classes


@dataclass(frozen=True)
class Certificates:
    """A prediction stands while the features move by less than its radius, in L2.

    None is an abstention, with radius 0. `failure_probability` is for each input.
    """

    predictions: list[str | None]
    feature_radii: np.ndarray
    failure_probability: float


@dataclass(frozen=True, eq=False)
class FeatureHead(Head):
    is_strangers: bool = False  # its weights may then be made to defeat float32

    def __post_init__(self) -> None:
        self.check_outputs()

    def predict(
        self, features: ArrayLike, *, samples: int = 1000, alpha: float = 0.001
    ) -> list[str | None]:
        """Each row's class. A smoothing head abstains, with None, where its vote is too close.

        It gives another class than the certified classifier's with probability at most `alpha`.
        """
        rows = self._rows(features)
        if self.certifier == "smoothing":
            check_sampling(samples, alpha)
            return self._named(self._smoothed(None).predict(rows, samples, alpha))
        logits = torch.cat([self.graph.forward(block) for block in rows.split(_BLOCK)])
        return self._named(logits.argmax(dim=1))

    def certify(
        self,
        features: ArrayLike,
        *,
        samples: int = 100_000,
        alpha: float = 0.001,
        seed: int | None = None,
        key: bytes | None = None,
        progress: Tick | None = None,
    ) -> Certificates:
        """`samples`, `alpha`, `seed` and `key` are for smoothing.

        With a secret `key`, a row always meets the same noise. Leave `seed` alone where an attacker
        could learn it: the noise must be unknown to whoever chose the inputs.
        """
        rows = self._rows(features)
        certifier = self._certifier(samples, alpha, seed, key)
        predictions: list[str | None] = []
        radii = np.zeros(len(rows))
        pairs = len(self.classes) ** 2 if self.certifier == "crown" else 1
        block = max(1, min(_BLOCK, _MOST_PAIRS // pairs))
        for start in range(0, len(rows), block):
            winners, found = certifier(rows[start : start + block])
            radii[start : start + block] = found.nan_to_num(nan=0, posinf=0).numpy()
            predictions += self._named(winners)
            if progress:
                progress(len(predictions), len(rows))
        radii = from_encoder(radii, self.encoder_digest or origin_of(features))
        return Certificates(predictions, radii, alpha if self.certifier == "smoothing" else 0.0)

    def _named(self, winners: Tensor) -> list[str | None]:
        return [None if winner == ABSTAIN else self.classes[winner] for winner in winners.tolist()]

    def _rows(self, features: ArrayLike) -> Tensor:
        self.check_encoder(origin_of(features))
        rows = checked_features(features)
        if rows.shape[1:] != self.graph.input_shape:
            raise DataError(
                f"the head takes {self.graph.input_shape[0]} features an input, not {rows.shape[1]}"
            )
        return torch.tensor(rows, dtype=torch.float64)

    def _certifier(
        self, samples: int, alpha: float, seed: int | None, key: bytes | None
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        if self.certifier != "smoothing":
            return self._deterministic_certifier
        check_sampling(samples, alpha)
        smoothed = self._smoothed(seed)
        if key is not None:
            return partial(smoothed.certify_keyed, key=key, samples=samples, alpha=alpha)
        return partial(smoothed.certify, samples=samples, alpha=alpha)

    @cached_property
    def _deterministic_certifier(self) -> MarginCertifier | CrownCertifier:
        return (MarginCertifier if self.certifier == "margin" else CrownCertifier)(self)

    def _smoothed(self, seed: int | None) -> Smoothed:
        sigma, random = self.settings["sigma"], np.random.default_rng(seed)
        if self.is_strangers:
            return ProvenSmoothed(self.graph, sigma, random, self.rounding)
        return Smoothed(self.graph, sigma, random)


def checked_features(features: ArrayLike) -> np.ndarray:
    rows = np.ascontiguousarray(features)
    if rows.ndim != 2 or rows.dtype.kind not in "fiu":
        raise DataError(f"features are numbers, one row an input, not {rows.dtype} {rows.shape}")
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise DataError(f"the features of input {bad[0]} are not finite")
    return rows


def load_head(path: str | Path) -> FeatureHead:
    """Read a head that gives feature radii."""
    return FeatureHead.of(read_head(path, Options.names))
