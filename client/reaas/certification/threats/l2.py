"""Any change to an image's pixels, in [0, 1], with an L2 norm below the radius."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas.certification.threats.pixel_changes import ChangedImage, changed_image, everyday_sizes
from reaas.certification.threats.threat import Fear, Threat
from reaas.data import Dataset, RawInput
from reaas.report.intervals import Share
from reaas.report.radius_text import floored
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.certification.purchases import Provider

_USUAL_RADII = (36 / 255, 0.25, 0.5)  # as the literature reads them, at 32 x 32 pixels
_SHAPE = ("width", "height", "channels")


class L2(Threat):
    name, axis = "l2", "Size of the change (L2)"
    fear = Fear(
        name="changes to pixels",
        title="Invisible changes to pixels",
        promise="On a colour image of 100 x 100 pixels, a size of 0.5 allows every value to move "
        "by less than one of its 255 levels, or a few values by more.",
        measure="The size of the change (L2)",
        usual_radius="0.5",
    )

    def covers(self, radii: np.ndarray, radius: float) -> np.ndarray:
        return (radii > radius) | (radius == 0)

    def in_words(self, certificates: Sequence[dict[str, Any]]) -> str:
        promise = (
            "No change to an image's pixels alters its label, if the L2 size of the change is "
            "below its radius. Black is 0 and white is 1, in the image as it was sent."
        )
        if any("channels" not in claims for claims in certificates):
            return f"{promise} Radii grow with an image's size, which is not signed here."
        radii = np.array([claims["radius"] for claims in certificates])
        values = [math.prod(claims[name] for name in _SHAPE) for claims in certificates]
        levels = 255 * float(np.median(radii / np.sqrt(values)))
        which = "this" if len(certificates) == 1 else "the median"
        return (
            f"{promise} For {which} image, that is as much as moving every value by "
            f"{floored(levels)} of its 255 levels."
        )

    def usual_radii(self, answers: Results) -> Sequence[float]:
        """The same change to each pixel has an L2 norm that grows with the image's side."""
        sides = np.sqrt(answers.column("width") * answers.column("height"))
        sides = sides[~np.isnan(sides)]
        doublings = round(math.log2(np.median(sides) / 32)) if len(sides) else 0
        return [radius * 2**doublings for radius in _USUAL_RADII]

    def shown(self, client: "Provider", encoder: "schemas.Encoder", raw: RawInput) -> RawInput:
        return raw.copy() if isinstance(raw, np.ndarray) else raw  # a view would keep its batch

    def changed(self, shown: RawInput, radius: float) -> ChangedImage | None:
        return changed_image(shown, radius)

    def distance(self, before: Any, after: Any, label: str, settings: Mapping[str, Any]) -> float:
        # `covers` takes 0 for no demand at all, and even no change needs some radius.
        return max(float(np.linalg.norm(after - before)), 1e-300)

    def blank_cells(self) -> dict[str, Any]:
        return {"radius_linf": 0.0}

    def report_facts(self, inputs: Dataset, answers: Results, radius: float) -> dict[str, Any]:
        sizes = Counter((own["width"], own["height"]) for own in answers.values if own.get("width"))
        linf = answers.column("radius_linf")
        ratios = linf[linf > 0] / answers.column("radius")[linf > 0]
        # How many of 255 levels every value of the median image moves, for one unit of L2.
        levels = 255 * float(np.median(ratios)) if len(ratios) else None
        everyday = [
            {"name": name, "median": float(np.median(norms)), "within": Share.of(norms < radius)}
            for name, norms in everyday_sizes(inputs).items()
        ]
        return {"sizes": sizes.most_common(), "levels_a_unit": levels, "everyday": everyday}


THREAT = L2()
