"""What is known of an encoder without loading it, and what this release offers on that basis."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np

from reaas.costs import input_seconds

# As in `reaas.schemas`, which the numeric code does not import: it runs without pydantic.
Precision = Literal["float32", "bfloat16"]

# Terms that state no limit on an encoder's use. They are matched whole: a word more may forbid.
OPEN_TERMS = {
    "Apache 2.0",
    "Apache-2.0",
    "BSD-3-Clause",
    "CC0-1.0",
    "MIT",
    "Apache 2.0 (DINOv2-small, by Meta)",
    "Apache 2.0 (DINOv2-small, by Meta); its adapter was trained on Caltech-101",
    "Apache 2.0 (all-MiniLM-L6-v2, by sentence-transformers)",
    "Trained on SST-2 (Socher et al., 2013), with the synonym table of Jia et al. (2019). "
    "Both keep their authors' terms.",
}


def restricts_use(terms: str | None) -> bool:
    return bool(terms) and terms not in OPEN_TERMS


@dataclass(frozen=True)
class EncoderFacts:
    """The fields are what registration found, and are stored. The properties are never stored."""

    dimension: int
    methods: list[str]  # of F2IPerturb; without it, none, and `default_method` is ""
    default_method: str
    # Seconds on one core, by "kind" or "kind/method": per image, draw or view, or per 250 words.
    costs: dict[str, float]
    input_shape: tuple[int, ...] | None = None  # every image encoder has one
    # Feature units for each unit of L2 in an image of `input_shape`.
    lipschitz_constant: float | None = None
    max_words: int | None = None
    prompt_tokens: int = 0  # run with every text, even a single word
    warnings: list[str] = field(default_factory=list)
    noise: tuple[float, float] | None = None  # the least and greatest sigma it was adapted for
    precision: Precision = "float32"  # of draws and views
    version: int = 1  # of the examination that found these

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        known = {part.name: stored[part.name] for part in fields(cls) if part.name in stored}
        # Before examination 4, only image models of transformers had no methods and no warnings.
        if known.get("input_shape") and not (known["methods"] or known.get("warnings")):
            known.setdefault("precision", "bfloat16")
        pairs: dict[str, Any] = {
            name: tuple(known[name]) for name in ("input_shape", "noise") if known.get(name)
        }
        return cls(**known | pairs)

    @property
    def modality(self) -> str:
        return "text" if self.input_shape is None else "image"

    @property
    def offers(self) -> dict[str, float]:
        """`costs`, and what follows from them. What has no key here is not offered."""
        if self.modality == "image":
            a_draw = self.costs.get("samples", self.costs["features"])
            return {"samples": a_draw, "views": a_draw} | self.costs
        return self.costs

    @property
    def kinds(self) -> list[str]:
        """The kinds of job that it answers. Every encoder suits some certifier."""
        return sorted({"predictions", "trainings", *(key.partition("/")[0] for key in self.offers)})

    @property
    def verifiers(self) -> list[str]:
        keys = (key.partition("/") for key in self.offers)
        return [name for kind, _, name in keys if kind == "verifications"]

    @property
    def default_verifier(self) -> str | None:
        """`lipschitz` where registration found the encoder's constant nearly tight."""
        if "crown" in self.verifiers and self.default_method != "lipschitz":
            return "crown"
        return "lipschitz" if self.verifiers else None

    @property
    def has_synonyms(self) -> bool:
        """A text encoder's F2IPerturb counts synonyms, so its file has a table of them."""
        return self.modality == "text" and bool(self.methods)

    def input_seconds(self, cost: float | np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return input_seconds(self, cost, sizes)
