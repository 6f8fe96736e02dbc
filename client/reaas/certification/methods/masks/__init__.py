"""By masks: the head votes on views of an image, one of which hides any sticker whole."""

from dataclasses import dataclass

from reaas.certification.options import MethodOptions, flag
from reaas.errors import OptionError

SINGLE, DOUBLE = "masks", "double-masks"
# Along each side. With 7, the pairs would be more views than one job may list.
LEAST_MASKS, USUAL_MASKS, MOST_MASKS = 2, 4, 6


@dataclass(frozen=True)
class Options(MethodOptions):
    names, threats = (SINGLE, DOUBLE), ("sticker",)
    for_training = ("masks",)

    masks: int | None = flag(int, f"K x K in all; else {USUAL_MASKS}.", metavar="K")

    def __post_init__(self) -> None:
        if self.masks is not None and not LEAST_MASKS <= self.masks <= MOST_MASKS:
            problem = f"must be from {LEAST_MASKS} to {MOST_MASKS}, not {self.masks}"
            raise OptionError("masks", problem)
