"""Every test input's prediction and radius, and the figures that follow from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import Any

import numpy as np

from reaas.data import Dataset
from reaas.results import Results

COLUMNS = ["id", "label", "prediction", "feature_radius", "radius", "radius_linf"]
COLUMNS += ["width", "height", "error"]
TEXT_COLUMNS = ["words", "cut_short", "replaceable_words", "all_replaceable"]

_USUAL_RADII = (36 / 255, 0.25, 0.5)  # as the literature reads them, at 32 x 32 pixels
_USUAL_WORDS = (1, 2, 3, 5, 10)


@dataclass(frozen=True)
class Outcome:
    test: Dataset
    predictions: list[str | None]  # None where the input failed or the head abstained
    feature_radii: np.ndarray
    answers: Results  # of both queries, merged
    failure_probability: float

    @property
    def is_text(self) -> bool:
        return self.test.modality == "text"

    @cached_property
    def radii(self) -> np.ndarray:
        return np.nan_to_num(self.answers.column("radius"))

    @cached_property
    def counted(self) -> np.ndarray:
        """Which inputs were answered rightly or, without labels, answered at all."""
        truth = self.test.labels or self.predictions
        pairs = zip(self.predictions, truth, strict=True)
        right = np.array([guess is not None and guess == label for guess, label in pairs])
        right[list(self.answers.errors)] = False
        return right

    @property
    def counted_radii(self) -> np.ndarray:
        return self.radii * self.counted

    def certified(self, radius: float) -> np.ndarray:
        """A count of words is safe up to and including R, and an L2 change only below R."""
        if self.is_text or radius == 0:
            return self.counted & (self.radii >= radius)
        return self.counted & (self.radii > radius)

    def usual_radii(self) -> Sequence[float]:
        """The same change to each pixel has an L2 norm that grows with the image's side."""
        if self.is_text:
            return _USUAL_WORDS
        sides = np.sqrt(self.answers.column("width") * self.answers.column("height"))
        sides = sides[~np.isnan(sides)]
        doublings = round(math.log2(np.median(sides) / 32)) if len(sides) else 0
        return [radius * 2**doublings for radius in _USUAL_RADII]

    def attacked_shares(self) -> np.ndarray:
        """The certified radius over the attacked one, where an attack succeeded."""
        attacked = self.answers.column("attack_radius")
        return self.radii[attacked > 0] / attacked[attacked > 0]

    def figures(self, radii: Sequence[float]) -> dict[str, Any]:
        shares = {radius_name(radius): float(self.certified(radius).mean()) for radius in radii}
        mean_radius = float(self.counted_radii.mean())
        labelled = self.test.labels is not None
        figures = {
            "count": len(self.test),
            "accuracy": float(self.counted.mean()) if labelled else None,
            "acr": mean_radius if labelled else None,
            "certified_accuracy": shares if labelled else None,
            "failed": len(self.answers.errors),
            "abstained": sum(
                guess is None and i not in self.answers.errors
                for i, guess in enumerate(self.predictions)
            ),
        }
        if not labelled:
            figures |= {"mean_radius": mean_radius, "certified_share": shares}
        if self.is_text:
            capped = float(np.minimum(self.counted_radii, 10).mean())
            figures["acr_capped_at_10"] = capped if labelled else None
            for flag in ("cut_short", "all_replaceable"):
                figures[flag] = int(np.nansum(self.answers.column(flag)))
        if len(attacked := self.attacked_shares()):
            figures["median_share_of_attack_radius"] = float(np.median(attacked))
        return figures

    def rows(self) -> Iterator[dict[str, Any]]:
        for i, values in enumerate(self.answers.values):
            error = self.answers.errors.get(i)
            row = {"id": self.test.ids[i], "error": error, **values}
            row["label"] = None if self.test.labels is None else self.test.labels[i]
            if error is None:
                row["prediction"] = self.predictions[i]
                row["feature_radius"] = float(self.feature_radii[i])
                row["radius"] = int(self.radii[i]) if self.is_text else float(self.radii[i])
                row.setdefault("radius_linf", None if self.is_text else 0.0)
            yield row


def radius_name(radius: float) -> str:
    """Name 0.25 in full, and 36/255 by three figures."""
    return f"{radius:g}" if float(f"{radius:g}") == radius else floored(radius)


def floored(radius: float) -> str:
    """Three figures, rounded down: a radius is never shown larger than it is."""
    return f"{float(Context(prec=3, rounding=ROUND_FLOOR).create_decimal(f'{radius}')):g}"
