"""By bounds: the head gives a feature radius, and F2IPerturb turns it into the input's radius."""

import math
from dataclasses import dataclass

from reaas.certification.options import (
    MethodOptions,
    flag,
    require_counts,
    require_positive,
    require_shares,
)
from reaas.errors import ReaasError

# The certifiers of each kind of head, its default first.
HEADS = {"lipschitz": ("margin",), "linear": ("margin",), "mlp": ("crown", "smoothing")}


@dataclass(frozen=True)
class Options(MethodOptions):
    names, threats = ("margin", "crown", "smoothing"), ("l2", "synonyms")
    for_training = ("head", "tradeoff")

    head: str | None = flag(str, "lipschitz (images), linear (texts) or mlp.")
    tradeoff: float | None = flag(float, "From 0.02 (accuracy) to 0.2 (radius); else chosen.")
    method: str | None = flag(str, "Of F2IPerturb; see `reaas encoders`.")
    attack: bool = flag(bool, "Compare each radius with an attack.", False)
    samples: int = flag(int, "Of noise, for smoothing.", 100_000)
    alpha: float = flag(float, "The chance that a radius is wrong.", 0.001)

    def __post_init__(self) -> None:
        require_counts(self, "samples")
        require_positive(self, "tradeoff")
        require_shares(self, "alpha")


def check_pair(head: str, certifier: str | None = None) -> str:
    """Return the certifier to use, or refuse one that does not suit the head."""
    if (suited := HEADS.get(head)) is None:
        raise ReaasError(f"there is no head {head!r}; choose from {', '.join(HEADS)}")
    if certifier not in (None, *suited):
        raise ReaasError(f"the {head} head is certified by {' or '.join(suited)}, not {certifier}")
    return certifier or suited[0]


def check_sampling(samples: int, alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ReaasError(f"alpha must lie between 0 and 1, not {alpha}")
    # Even a unanimous vote bounds the probability only by alpha ** (1 / samples).
    if samples < (least := math.floor(-math.log2(alpha)) + 1):
        raise ReaasError(
            f"{samples} samples can never certify at alpha {alpha}; take at least {least}"
        )
