"""What every threat says of itself, and what those that count words share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas.data import Dataset, RawInput
from reaas.errors import OptionError
from reaas.report.radius_text import floored
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.certification.purchases import Provider

WORDS_SHOWN = 90
# A text in pieces, each with what takes its place, or with None if it stays.
ChangedText = list[tuple[str, str | None]]


@dataclass(frozen=True)
class Fear:
    """A threat in a customer's words, for the console."""

    name: str
    title: str
    promise: str
    measure: str  # what its radius counts
    usual_radius: str


class Threat(ABC):
    """The changes that a radius rules out. Its sentences are in `NAME.html`."""

    name: str
    fear: Fear
    modalities: Sequence[str] = ("image",)
    is_usual = True  # whether --radius may mean it without --threat
    default_radius: float | None = None  # when it is asked for without --radius
    usual_unknown = 0.01  # the default of --unknown, on pretrained image encoders
    axis: str  # the title of the report's curve
    unit = ""  # follows a printed radius
    whole = False  # whether radii are whole numbers
    is_graded = True  # if not, an input has the head's one radius or none, and there is no curve
    columns: Sequence[str] = ()  # its own, in results.csv
    # For a threat that falls short of what --radius asks: it is then a last resort, and says this.
    shortfall: str | None = None
    advice_near_chance: str | None = None  # for a run that is no better than guessing
    inputs_shown = 6  # in each of the report's groups of examples

    @abstractmethod
    def covers(self, radii: np.ndarray, radius: float) -> np.ndarray:
        """Which of the proven `radii` rule out every change of size `radius`."""

    @abstractmethod
    def in_words(self, certificates: Sequence[dict[str, Any]]) -> str:
        """What the radii in these claims promise, for a reviewer. Older ones lack some claims."""

    @abstractmethod
    def usual_radii(self, answers: Results) -> Sequence[float]:
        """Where to read the curve, unless the user says."""

    @abstractmethod
    def shown(self, client: "Provider", encoder: "schemas.Encoder", raw: RawInput) -> Any:
        """One input, as the template's `samples` gets it."""

    @abstractmethod
    def changed(self, shown: Any, radius: float) -> Any:
        """That input after a change of this size, as the template's `meaning` gets it."""

    def amount(self, radius: float) -> str:
        """A proven radius, for a reader."""
        return floored(radius) + (self.unit.removesuffix("s") if radius == 1 else self.unit)

    def check_radius(self, radius: float | None) -> None:
        """Refuse one that a user cannot ask for."""
        if radius is not None and self.whole and radius % 1:
            problem = f"counts{self.unit}, so it must be a whole number, not {radius:g}"
            raise OptionError("radius", problem)

    def distance(self, before: Any, after: Any, label: str, settings: Mapping[str, Any]) -> float:
        """The least radius that rules out this change to a text, or to pixels in [0, 1].

        `label` is the answer before it, and `settings` are the head's.
        """
        return math.inf

    def blank_cells(self) -> dict[str, Any]:
        """What results.csv says of an abstention."""
        return {}

    def figures(self, answers: Results, counted_radii: np.ndarray | None) -> dict[str, Any]:
        """Its own fields of summary.json. Without labels there are no `counted_radii`."""
        return {}

    def report_facts(self, inputs: Dataset, answers: Results, radius: float) -> dict[str, Any]:
        """What its template knows as `facts`. The report leads with `radius`."""
        return {}


class WordThreat(Threat):
    """A radius that counts words is safe up to and including that count."""

    modalities = ("text",)
    unit, whole, inputs_shown = " words", True, 3

    def covers(self, radii: np.ndarray, radius: float) -> np.ndarray:
        return radii >= radius

    def usual_radii(self, answers: Results) -> Sequence[float]:
        return (1, 2, 3, 5, 10)

    def figures(self, answers: Results, counted_radii: np.ndarray | None) -> dict[str, Any]:
        capped = None if counted_radii is None else float(np.minimum(counted_radii, 10).mean())
        return {"acr_capped_at_10": capped}

    def report_facts(self, inputs: Dataset, answers: Results, radius: float) -> dict[str, Any]:
        lengths = [values["words"] for values in answers.values if "words" in values]
        return {"median_words": round(float(np.median(lengths or [0])))}
