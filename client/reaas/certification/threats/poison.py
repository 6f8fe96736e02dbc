"""Up to a number of training rows added, removed or given another label."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas.certification.threats.threat import Fear, Threat
from reaas.data import RawInput
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas import schemas
    from reaas.certification.purchases import Provider


class Poison(Threat):
    name, axis, unit = "poison", "Training rows added, removed or relabelled", " rows"
    modalities = ("image", "text")
    is_usual, whole, default_radius = False, True, 5
    usual_unknown = 0.0  # that test learns from all the rows, so poison could withhold any answer
    advice_near_chance = "The encoder may not suit these classes, or the partitions are too small."
    fear = Fear(
        name="bad training data",
        title="Bad rows in the training data",
        promise="A proven answer is the same with that many rows added, removed or relabelled. "
        "Each class needs several times as many.",
        measure="Bad rows",
        usual_radius="5",
    )

    def covers(self, radii: np.ndarray, radius: float) -> np.ndarray:
        return radii >= radius

    def in_words(self, certificates: Sequence[dict[str, Any]]) -> str:
        return (
            "An input would get no other label if as many training rows as its radius, or fewer, "
            "had been added, removed or relabelled. No change to the input itself is covered. The "
            "service did not see the training: this holds if `reaas certify` made the head."
        )

    def usual_radii(self, answers: Results) -> Sequence[float]:
        return (1, 2, 5, 10)

    def shown(self, client: "Provider", encoder: "schemas.Encoder", raw: RawInput) -> RawInput:
        return raw.copy() if isinstance(raw, np.ndarray) else raw  # a view would keep its batch

    def changed(self, shown: RawInput, radius: float) -> None:
        """The input stays as it is."""


THREAT = Poison()
