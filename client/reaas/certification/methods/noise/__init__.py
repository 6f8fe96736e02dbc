"""By noise: the head votes on features of noisy copies, until the votes prove the radius."""

from dataclasses import dataclass

from reaas.certification.options import MethodOptions, flag, require_counts, require_shares


@dataclass(frozen=True)
class Options(MethodOptions):
    names, threats = ("noise",), ("l2",)
    for_training = ("sigma",)

    sigma: float | None = flag(float, "Its level; else chosen.")
    max_draws: int | None = flag(int, "Per test image; 300, or 100 without R.", metavar="N")
    alpha: float = flag(float, "The chance that a radius is wrong.", 0.001)

    def __post_init__(self) -> None:
        require_counts(self, "max_draws")
        require_shares(self, "alpha")
