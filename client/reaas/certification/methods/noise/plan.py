"""How many draws training takes. It is known before any is bought."""

import math
from dataclasses import dataclass

from reaas.certification.methods.noise.levels import Aim
from reaas.data import Dataset

PILOT_DRAWS = 2  # of an image at each level: the fewest that show how far the noise moves it
_PILOT_IMAGES, _PILOT_IMAGES_A_CLASS = 300, 8
_PILOT_SECONDS = 120  # of the service's compute; a slow encoder gets a smaller pilot
_TRAINING_DRAWS, _MOST_AN_IMAGE = 3000, 16


@dataclass(frozen=True)
class TrainingPlan:
    """A pilot tries each level on a sample. Then every image is drawn at the level that won."""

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
        draws = min(math.ceil(_TRAINING_DRAWS / len(data)), _MOST_AN_IMAGE)
        return cls(aim, levels, len(data), pilot, draws)

    @property
    def pilot_queries(self) -> int:
        return self.pilot_images * PILOT_DRAWS * len(self.levels)

    @property
    def more_for_pilot_images(self) -> int:
        return max(self.draws_an_image - PILOT_DRAWS, 0)

    @property
    def queries(self) -> int:
        others = (self.count - self.pilot_images) * self.draws_an_image
        return self.pilot_queries + self.pilot_images * self.more_for_pilot_images + others
