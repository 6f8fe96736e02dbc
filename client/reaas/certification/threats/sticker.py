"""Any change inside one rectangle, of at most a share of the image's width and of its height."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from reaas.certification.threats.threat import Fear, Threat
from reaas.data import RawInput, to_pixels
from reaas.errors import InputError, OptionError
from reaas.report.radius_text import radius_name
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.certification.purchases import Provider

USUAL_SIDE = 0.14  # the literature's patch of 2% of the area
_DRAWN_SIDE = 512
_PLACES = ((0.5, 0.5), (0.8, 0.2))  # of the stickers that are shown
_PINK, _YELLOW, _GREY = (230, 0, 126), (255, 221, 0), 128


@dataclass(frozen=True)
class Picture:
    """An image to show, in 8-bit colour. Of a large one, every nth pixel."""

    pixels: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        stride = math.ceil(max(pixels.shape[:2]) / _DRAWN_SIDE)
        drawn = pixels[::stride, ::stride]
        drawn = drawn if drawn.dtype == np.uint8 else np.rint(drawn * 255).astype(np.uint8)
        return cls(np.broadcast_to(drawn, (*drawn.shape[:2], 3)).copy())

    def with_sticker(self, radius: float, across: float, down: float) -> np.ndarray:
        """`across` and `down` place it, from 0 to 1."""
        pixels, (height, width) = self.pixels.copy(), self.pixels.shape[:2]
        rows, columns = int(radius * height), int(radius * width)
        top, left = int(down * (height - rows)), int(across * (width - columns))
        squares = np.add.outer(*(3 * np.arange(side) // max(side, 1) for side in (rows, columns)))
        pixels[top : top + rows, left : left + columns] = np.array([_PINK, _YELLOW])[squares % 2]
        return pixels

    def without(self, boxes: Sequence[Sequence[float]]) -> np.ndarray:
        from reaas.schemas.views import hidden_pixels  # audits load threats without pydantic

        pixels, (height, width) = self.pixels.copy(), self.pixels.shape[:2]
        for box in boxes:
            left, top, right, bottom = hidden_pixels(box, width, height)
            pixels[top:bottom, left:right] = _GREY
        return pixels


class Sticker(Threat):
    name, axis = "sticker", "The sticker's side, as a share of the image's"
    is_usual, default_radius, is_graded = False, USUAL_SIDE, False
    fear = Fear(
        name="stickers",
        title="A sticker, a stain, something in the way",
        promise="Nothing inside one rectangle of that size, anywhere, can turn a proven answer "
        "into another. It can make the classifier decline.",
        measure="Its side, as a share of the image's",
        usual_radius="14%",
    )

    def covers(self, radii: np.ndarray, radius: float) -> np.ndarray:
        return radii >= radius

    def amount(self, radius: float) -> str:
        return f"{radius_name(round(100 * radius, 12))}%"

    def in_words(self, certificates: Sequence[dict[str, Any]]) -> str:
        promise = (
            "No sticker turns an image's label into another. A sticker is any change inside one "
            "rectangle, anywhere, of at most the radius times the width and the height of the "
            "image as it was sent."
        )
        if any(claims["certifier"] == "masks" for claims in certificates):
            return f"{promise} It can make the classifier decline to answer."
        return promise

    def usual_radii(self, answers: Results) -> Sequence[float]:
        """The one size that the head's masks are for, if any input was certified."""
        radii = answers.column("radius")
        return np.unique(radii[radii > 0]).tolist()

    def shown(
        self, client: "Provider", encoder: "schemas.Encoder", raw: RawInput
    ) -> Picture | None:
        try:
            return Picture.of(to_pixels(raw))
        except InputError:
            return None

    def changed(self, shown: Picture | None, radius: float) -> list[np.ndarray]:
        return [shown.with_sticker(radius, *place) for place in _PLACES] if shown else []

    def distance(self, before: Any, after: Any, label: str, settings: Mapping[str, Any]) -> float:
        """The larger side of the rectangle around all that changed, or around one pixel."""
        changed = np.argwhere((before != after).any(axis=2))
        extents = np.ptp(changed, axis=0) + 1 if len(changed) else np.ones(2)
        return float((extents / before.shape[:2]).max())

    def check_radius(self, radius: float | None) -> None:
        if radius is not None and radius >= 1:
            problem = f"is a share of the image's side, such as 0.14 or 14%, not {radius:g}"
            raise OptionError("radius", problem)


THREAT = Sticker()
