"""What a user may ask of a certification. Each option is declared once, with its flag's help.

`--help` imports this, so it needs nothing beyond the standard library.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from fractions import Fraction
from pathlib import Path
from typing import Any, ClassVar, Self

from reaas.certification.requirements import Required, Requirement, parse_requirements
from reaas.errors import OptionError

AUTO = "auto"
USUAL_SPLIT = 0.2
# The flags that a training on the service takes.
SERVICE_FLAGS = {
    *("split", "threat", "radius", "encoder", "allow_restricted"),
    *("certifier", "guard", "require", "limit", "seed"),
}


def flag(
    kind: type, help: str, default: Any = None, *, metavar: str | None = None, name: str = ""
) -> Any:
    """A dataclass field that is also a flag, whose text the command reads as a `kind`."""
    return field(
        default=default, metadata={"kind": kind, "help": help, "metavar": metavar, "name": name}
    )


def parse_radius(option: str, text: str) -> float:
    number = text.strip()
    try:
        return float(
            Fraction(number[:-1].strip()) / 100 if number[-1:] == "%" else Fraction(number)
        )
    except (ValueError, ArithmeticError):
        raise OptionError(option, f"takes numbers such as 36/255 or 0.5, not {text!r}") from None


def require_counts(options: object, *names: str, least: int = 1) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None and value < least:
            raise OptionError(name, f"must be at least {least}, not {value}")


def require_positive(options: object, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            raise OptionError(name, f"must be a positive number, not {value}")


def require_shares(options: object, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None and not 0 < value < 1:
            raise OptionError(name, f"must lie between 0 and 1, not {value}")


@dataclass(frozen=True)
class MethodOptions:
    """A method's subclass names it, and declares its own flags."""

    names: ClassVar[tuple[str, ...]]  # for --certifier, and in its heads; the default first
    threats: ClassVar[tuple[str, ...]]  # it proves the first that suits the encoder
    for_training: ClassVar[tuple[str, ...]] = ()  # the flags that a saved head has settled
    naming_the_threat: ClassVar[tuple[str, ...]] = ()  # the flags that stand for its --threat


@dataclass(frozen=True)
class CertifyOptions:
    """The flags of `reaas certify` that every method takes. `head_from` is `--from`."""

    data: Any = flag(str, "In place of both: one set, to be split.", metavar="DATA")
    split: float | None = flag(
        float, f"Of each class of --data, to test on; else {USUAL_SPLIT}.", metavar="SHARE"
    )
    head_from: str | Path | None = flag(
        Path, "Use the head of an earlier --out.", metavar="DIR", name="from"
    )
    threat: str | None = flag(str, "What you fear: {threats}.")
    radius: float | None = flag(
        str, "How much of it to rule out; the rest is chosen for that.", metavar="R"
    )
    encoder: str | None = flag(str, "A name, a digest, or auto: the best on a training sample.")
    allow_restricted: bool = flag(
        bool, "Let the choice fall on an encoder whose terms restrict its use.", False
    )
    certifier: str | None = flag(str, "The proof: {certifiers}.")
    unknown: float | None = flag(
        float,
        "Decline inputs unlike the training data, and with them this share of ordinary ones. "
        "0.01 on pretrained image encoders, except against poison; else 0.",
        metavar="SHARE",
    )
    limit: int | None = flag(int, "Take the first N test inputs.", metavar="N")
    radii: Sequence[float] | None = flag(str, "Where to read the curve, such as 36/255,0.25,0.5.")
    resize: int | None = flag(
        int, "Resize images to N x N; radii are in those pixels.", metavar="N"
    )
    seed: int | None = flag(int, "For training the head, and for --split.")
    require: Required = flag(
        list[str],
        "Exit with 3, and publish nothing, if accuracy, certified, balanced_accuracy, "
        "accuracy:CLASS or certified:CLASS is below this share. Repeatable.",
        metavar="FIGURE=LEAST",
    )
    method_flags: dict[str, Any] = field(default_factory=dict)  # all others that were given
    is_default_radius: bool = False  # `radius` is its threat's own, and nobody asked for it

    @classmethod
    def of(cls, **flags: Any) -> Self:
        """A flag of None was not given. Radii may be spelled as on the command line."""
        given = {name: value for name, value in flags.items() if value is not None}
        if isinstance(radius := given.get("radius"), str):
            given["radius"] = parse_radius("radius", radius)
        if isinstance(radii := given.get("radii"), str):
            given["radii"] = [parse_radius("radii", text) for text in radii.split(",")]
        common = {own.name: given.pop(own.name) for own in fields(cls) if own.name in given}
        return cls(**common, method_flags=given)

    def __post_init__(self) -> None:
        require_counts(self, "limit", "resize")
        require_positive(self, "radius")
        if self.resize is not None and self.resize > 8000:
            raise OptionError("resize", f"must be at most 8000, not {self.resize}")
        if self.split is not None and not 0 < self.split < 1:
            raise OptionError("split", f"is a share between 0 and 1, such as 0.2, not {self.split}")
        if self.split is not None and self.data is None:
            raise OptionError("split", "goes with --data, in place of --train and --test")
        if self.radii is not None and not all(0 <= radius < math.inf for radius in self.radii):
            raise OptionError("radii", "must be finite and not negative")
        if self.unknown is not None and not 0 <= self.unknown <= 0.5:
            raise OptionError("unknown", f"is a share from 0 to 0.5, not {self.unknown}")
        parse_requirements(self.require)
        settled = ("certifier", "seed", "unknown")
        self.refuse_beside_saved_head({name: getattr(self, name) for name in settled})

    @property
    def requirements(self) -> list[Requirement]:
        return parse_requirements(self.require)

    @property
    def any_encoder(self) -> bool:
        """Whether the run chooses among the served encoders."""
        return self.encoder == AUTO or (self.encoder is None and self.radius is not None)

    def refuse_beside_saved_head(self, training_flags: dict[str, Any]) -> None:
        for name, value in training_flags.items():
            if self.head_from is not None and value is not None:
                raise OptionError(name, "is for training, and --from uses a saved head")
