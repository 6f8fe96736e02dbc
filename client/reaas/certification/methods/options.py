"""What a user may ask of a certification, checked before anything is spent."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from reaas.data import Source
from reaas.errors import ReaasError

AUTO = "auto"
# Every certifier takes these. It names the others that it reads in its `takes`.
COMMON = (
    *("data", "split", "head_from", "encoder", "certifier"),
    *("seed", "limit", "radius", "radii", "resize"),
)
USUAL_SPLIT = 0.2


@dataclass(frozen=True)
class CertifyOptions:
    """The flags of `reaas certify`, under the same names. `head_from` is `--from`."""

    head_from: str | Path | None = None
    encoder: str | None = None
    head: str | None = None
    certifier: str | None = None
    tradeoff: float | None = None
    seed: int | None = None
    method: str | None = None
    limit: int | None = None
    radius: float | None = None
    radii: Sequence[float] | None = None
    resize: int | None = None
    attack: bool = False
    samples: int = 100_000
    alpha: float = 0.001
    max_draws: int | None = None
    sigma: float | None = None
    training_noise: bool = True
    whole_texts: int = 0
    words_from: str | Path | None = None
    data: Source = None
    split: float | None = None

    def __post_init__(self) -> None:
        for name in ("limit", "resize", "samples", "max_draws"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ReaasError(f"--{name.replace('_', '-')} must be at least 1, not {value}")
        if self.resize is not None and self.resize > 8000:
            raise ReaasError(f"--resize must be at most 8000, not {self.resize}")
        if self.whole_texts < 0:
            raise ReaasError(f"--whole-texts must not be negative, as {self.whole_texts} is")
        if self.split is not None and not 0 < self.split < 1:
            raise ReaasError(f"--split is a share between 0 and 1, such as 0.2, not {self.split}")
        if self.split is not None and self.data is None:
            raise ReaasError("--split goes with --data, in place of --train and --test")
        if not 0 < self.alpha < 1:
            raise ReaasError(f"--alpha must lie between 0 and 1, not {self.alpha}")
        if self.tradeoff is not None and not 0 < self.tradeoff < math.inf:
            raise ReaasError(f"--tradeoff must be a positive number, not {self.tradeoff}")
        if self.radius is not None and not 0 < self.radius < math.inf:
            raise ReaasError(f"--radius must be a positive number, not {self.radius}")
        if self.radii is not None and not all(0 <= radius < math.inf for radius in self.radii):
            raise ReaasError("--radii must be finite and not negative")
        for field in fields(self):
            shapes_the_head = field.name in ("head", "certifier", "tradeoff", "sigma", "seed")
            if self.head_from and shapes_the_head and getattr(self, field.name) is not None:
                raise ReaasError(f"--{field.name} is for training, and --from uses a saved head")

    @property
    def any_encoder(self) -> bool:
        """Whether the run chooses among the served encoders."""
        return self.encoder == AUTO or (self.encoder is None and self.radius is not None)

    def flags_beyond(self, taken: Collection[str]) -> list[str]:
        """The flags that were changed from their defaults, and are neither common nor `taken`."""
        others = (it for it in fields(self) if it.name not in (*COMMON, *taken))
        given = (it.name for it in others if getattr(self, it.name) != it.default)
        return [f"--{name.replace('_', '-')}" for name in given]
