"""The noise levels to try for a radius, and how many draws each takes, before any is bought."""

import math
from dataclasses import dataclass
from statistics import NormalDist, median

import numpy as np

from reaas import schemas
from reaas.data import Dataset, image_shape
from reaas.errors import InputError
from reaas.schemas.requests import MAX_SIGMA

# The radius, in deviations of the noise. More deviations spare accuracy, and take more draws.
_DEVIATIONS = (0.68, 0.9, 1.15)
_USUAL_RANGE = (0.12, 0.5)  # of sigma, without a radius, on an encoder that was not adapted
_LEAST_SIGMA = 0.01  # a few levels of 255: below that, rounding takes most of the noise away
_SIZED_IMAGES = 50
# A proof in some hundred draws needs a lead of about this many deviations beyond the radius.
_SLACK = 0.35
_MEAN_OVER_LEAST = 1.45  # draws per test image, over the least that can prove the radius
_ACCURACY_A_DRAW = 0.001  # every ten draws per test image must buy a point of certified accuracy
_RADIUS_EXPONENT = 0.2  # as for the other heads: 10% more radius for 1.9% less accuracy
PILOT_DRAWS = 2  # of an image at each level: the fewest that show how far the noise moves it
_PILOT_IMAGES, _PILOT_IMAGES_A_CLASS = 300, 8
_PILOT_SECONDS = 120  # of the service's compute; a slow encoder gets a smaller pilot
_GLIMPSED_SHARE = 1 / 3  # of the pilot's images
# A fourth draw of an image adds next to nothing, unless the images are few.
_LEAST_DRAWS, _MOST_DRAWS, _USEFUL_AN_IMAGE, _MOST_AN_IMAGE = 1200, 3000, 3, 16


def typical_scale(images: Dataset, encoder: schemas.Encoder) -> float:
    """A guess at the service's `scale`, from sizes alone. No radius is ever computed from it."""
    channels, height, width = encoder.input_shape or (1, 1, 1)
    scales = []
    for raw in images.sample(_SIZED_IMAGES):
        try:
            rows, columns, colours = image_shape(raw)
        except InputError:
            continue
        scales.append(math.sqrt(rows * columns * colours / (height * width * channels)))
    return median(scales or [1.0])


@dataclass(frozen=True)
class Aim:
    """What a run wants of the noise, for images of a typical `scale`."""

    radius: float | None
    scale: float
    alpha: float
    max_draws: int

    def levels(self, adapted_for: tuple[float, float] | None) -> list[float]:
        if self.radius is None:
            least, most = adapted_for or _USUAL_RANGE
            wanted = [least, math.sqrt(least * most), most]
        else:
            trained_from, most = adapted_for or (0, MAX_SIGMA)
            wanted = [self.radius / self.scale / lead for lead in _DEVIATIONS]
            if wanted[0] < trained_from:  # large photographs: the pilot shows if less noise helps
                wanted[-1] = trained_from
            least = _LEAST_SIGMA
        levels = sorted({float(f"{min(max(sigma, least), most):.2g}") for sigma in wanted})
        return [sigma for sigma in levels if self.is_provable(sigma)] or levels[-1:]

    def is_provable(self, sigma: float) -> bool:
        """Whether an image that wins every vote gets the radius."""
        return self.least_draws(sigma) <= self.max_draws

    def least_draws(self, sigma: float) -> float:
        share = NormalDist().cdf((self.radius or 0) / (sigma * self.scale))
        return 2 + math.log(self.alpha / 2) / math.log(min(share, 1 - 1e-12))

    def expected_draws(self, sigma: float) -> float:
        if self.radius is None:
            return self.max_draws
        return min(_MEAN_OVER_LEAST * self.least_draws(sigma), self.max_draws)

    def radii(self, sigma: float, leads: np.ndarray) -> np.ndarray:
        """An estimate of what images with these leads, in deviations of the noise, could prove."""
        most = NormalDist().inv_cdf(max(self.alpha / 2, 1e-300) ** (1 / self.max_draws))
        return sigma * self.scale * np.clip(leads - _SLACK, 0, max(most, 0))

    def worth(self, sigma: float, leads: np.ndarray) -> float:
        """Smooth in the leads, so that a few images do not decide between two levels."""
        if self.radius is None:
            return (leads > 0).mean() * self.radii(sigma, leads).mean() ** _RADIUS_EXPONENT
        beyond = leads - _SLACK - self.radius / (sigma * self.scale)
        certified = (1 + np.tanh(beyond)) / 2
        return certified.mean() - _ACCURACY_A_DRAW * self.expected_draws(sigma)


@dataclass(frozen=True)
class TrainingPlan:
    """A pilot tries the levels on a sample. Then every image is drawn at the level that won.

    With a radius, the highest level takes the fewest test draws, and mostly wins. So the others are
    tried only if the lowest does better on a glimpse of the sample.
    """

    aim: Aim
    levels: list[float]
    count: int
    pilot_images: int
    draws_an_image: int

    @classmethod
    def of(cls, data: Dataset, aim: Aim, levels: list[float], seconds: float) -> "TrainingPlan":
        """`seconds` is the service's time for one draw."""
        affordable = _PILOT_SECONDS / max(seconds * PILOT_DRAWS * len(levels), 1e-9)
        least = _PILOT_IMAGES_A_CLASS * len(set(data.labels or ()))
        pilot = min(len(data), max(least, min(_PILOT_IMAGES, int(affordable))))
        total = min(max(_USEFUL_AN_IMAGE * len(data), _LEAST_DRAWS), _MOST_DRAWS)
        draws = min(math.ceil(total / len(data)), _MOST_AN_IMAGE)
        return cls(aim, levels, len(data), pilot, draws)

    @property
    def first_images(self) -> dict[float, int]:
        """By level, how many of the pilot's images are drawn in any case."""
        if self.aim.radius is None:
            return dict.fromkeys(self.levels, self.pilot_images)
        glimpse = math.ceil(_GLIMPSED_SHARE * self.pilot_images)
        return {self.levels[0]: glimpse, self.levels[-1]: self.pilot_images}

    @property
    def first_queries(self) -> int:
        return PILOT_DRAWS * sum(self.first_images.values())

    @property
    def pilot_queries(self) -> int:
        return self.pilot_images * PILOT_DRAWS * len(self.levels)

    @property
    def later_queries(self) -> int:
        drawn = self.pilot_images * min(self.draws_an_image, PILOT_DRAWS)
        return self.count * self.draws_an_image - drawn

    @property
    def queries(self) -> int:
        return self.pilot_queries + self.later_queries
