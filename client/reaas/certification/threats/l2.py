"""Any change to an image's pixels, in [0, 1], with an L2 norm below the radius."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas.certification.threats.pixel_changes import ChangedImage, changed_image, everyday_sizes
from reaas.certification.threats.threat import Threat
from reaas.data import Dataset, RawInput
from reaas.report.intervals import Share
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.sdk.client import Client

_USUAL_RADII = (36 / 255, 0.25, 0.5)  # as the literature reads them, at 32 x 32 pixels


class L2(Threat):
    name, axis = "l2", "Size of the change (L2)"

    def covers(self, radii: np.ndarray, radius: float) -> np.ndarray:
        return (radii > radius) | (radius == 0)

    def usual_radii(self, answers: Results) -> Sequence[float]:
        """The same change to each pixel has an L2 norm that grows with the image's side."""
        sides = np.sqrt(answers.column("width") * answers.column("height"))
        sides = sides[~np.isnan(sides)]
        doublings = round(math.log2(np.median(sides) / 32)) if len(sides) else 0
        return [radius * 2**doublings for radius in _USUAL_RADII]

    def shown(self, client: "Client", encoder: "schemas.Encoder", raw: RawInput) -> RawInput:
        return raw.copy() if isinstance(raw, np.ndarray) else raw  # a view would keep its batch

    def changed(self, shown: RawInput, radius: float) -> ChangedImage | None:
        return changed_image(shown, radius)

    def blank_cells(self) -> dict[str, Any]:
        return {"radius_linf": 0.0}

    def report_facts(self, inputs: Dataset, answers: Results, radius: float) -> dict[str, Any]:
        sizes = Counter((it["width"], it["height"]) for it in answers.values if it.get("width"))
        linf = answers.column("radius_linf")
        ratios = linf[linf > 0] / answers.column("radius")[linf > 0]
        # How many of 255 levels every value of the median image moves, for one unit of L2.
        levels = 255 * float(np.median(ratios)) if len(ratios) else None
        everyday = [
            {"name": name, "median": float(np.median(it)), "within": Share.of(it < radius)}
            for name, it in everyday_sizes(inputs).items()
        ]
        return {"sizes": sizes.most_common(), "levels_a_unit": levels, "everyday": everyday}
