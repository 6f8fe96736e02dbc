"""`--require FIGURE=LEAST`: figures that a run must reach. This needs only the standard library."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from reaas.errors import OptionError

_OF_THE_RUN = ("accuracy", "certified", "balanced_accuracy")
_OF_A_CLASS = ("accuracy", "certified")
_ROUNDING = 1e-12  # a mean of shares may fall this far below its exact value

# As a caller gives them: "accuracy=0.9", a list of such, or {"accuracy": 0.9}.
Required = str | Iterable[str] | Mapping[str, float | str] | None


@dataclass(frozen=True)
class Requirement:
    figure: str
    class_name: str | None
    least: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """A class's name may itself have `:` and `=` in it."""
        name, equals, number = (part.strip() for part in text.rpartition("="))
        figure, colon, class_name = (part.strip() for part in name.partition(":"))
        is_known = figure in _OF_A_CLASS and class_name if colon else figure in _OF_THE_RUN
        if not equals or not is_known:
            known = ", ".join([*_OF_THE_RUN, *(f"{own}:CLASS" for own in _OF_A_CLASS)])
            problem = f"takes FIGURE=LEAST, where FIGURE is one of {known}; not {text!r:.200}"
            raise OptionError("require", problem)
        try:
            least = float(number[:-1] + "e-2" if number.endswith("%") else number)
        except ValueError:
            least = math.nan
        if not 0 <= least <= 1:
            raise OptionError("require", f"takes a share such as 0.9 or 90%, not {number!r:.200}")
        return cls(figure, class_name or None, least)

    @property
    def name(self) -> str:
        return self.figure if self.class_name is None else f"{self.figure}:{self.class_name}"

    def judge(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        """Its entry in the `requirements` of summary.json, from the figures there."""
        own = figures if self.class_name is None else figures["classes"][self.class_name]
        value, least = own[self.figure], self.least
        return {
            "figure": self.name,
            "least": least,
            "value": value,
            "met": value >= least - _ROUNDING,
        }


def parse_requirements(required: Required) -> list[Requirement]:
    if isinstance(required, Mapping):
        required = [f"{name}={least}" for name, least in required.items()]
    texts = [required] if isinstance(required, str) else required or ()
    return [Requirement.parse(str(text)) for text in texts]


def check_requirements(requirements: Iterable[Requirement], labels: Collection[str] | None) -> None:
    """Refuse those that test inputs with these labels cannot settle."""
    for requirement in requirements:
        if labels is None:
            raise OptionError("require", "needs test inputs that have labels")
        if (name := requirement.class_name) is not None and name not in labels:
            known = sorted(set(labels))
            some = ", ".join(map(repr, known[:20])) + (" and more" if known[20:] else "")
            problem = f"names the class {name!r:.200}, and the test inputs have only {some}"
            raise OptionError("require", problem)
