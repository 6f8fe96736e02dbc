"""The F2IPerturb-API."""

from typing import Any, ClassVar

from kinds.base import INPUT_COLUMNS, SIGNING_SECONDS, Columns, JobKind, Unanswerable
from reaas.errors import USELESS_RADII
from reaas.schemas import F2IPerturbRequest, Limits

_ATTACK = "f2iperturb/attack"


class F2IPerturbKind(JobKind[F2IPerturbRequest]):
    schema = F2IPerturbRequest
    columns: ClassVar[Columns] = {
        "image": {
            **dict.fromkeys(("radius", "radius_l1", "radius_linf", "attack_radius"), float),
            "method": str,
            "failure_probability": float,
            **INPUT_COLUMNS["image"],
        },
        "text": {
            "radius": int,
            "method": str,
            "failure_probability": float,
            "replaceable_words": int,
            "all_replaceable": bool,
            **INPUT_COLUMNS["text"],
        },
    }
    method_field = "method"

    @property
    def method(self) -> str:
        return self.request.method or self.facts.default_method

    @property
    def methods(self) -> list[str]:
        return self.facts.methods

    def check(self, count: int, limits: Limits) -> None:
        if self.request.attack and _ATTACK not in self.facts.offers:
            raise Unanswerable("attack", "there is no attack on this encoder")

    def cost(self) -> float:
        attack = self.facts.offers[_ATTACK] if self.request.attack else 0.0
        return super().cost() + attack + SIGNING_SECONDS * self.request.sign

    def options(self) -> dict[str, Any]:
        useless = [text for text in self.facts.warnings if text.startswith(USELESS_RADII)]
        return super().options() | ({"warnings": useless} if useless else {})

    @staticmethod
    def summarize(options: dict[str, Any], tally: dict[str, float]) -> dict | None:
        """For a caller who has not read the list of encoders."""
        return {"warnings": options["warnings"]} if "warnings" in options else None

    @staticmethod
    def signs(options: dict[str, Any]) -> bool:
        return bool(options.get("sign"))

    @staticmethod
    def claims(options: dict[str, Any], argument: Any, values: dict[str, Any]) -> dict[str, Any]:
        """No head is involved: within `radius`, the features move by less than `feature_radius`."""
        signed = ("radius", "method", "failure_probability", "cut_short")
        return {
            **dict.fromkeys(("classifier_digest", "label")),
            "feature_radius": argument,
            "precision": "float32",  # that of features; only draws and views may have another
            "threat": "synonyms" if "words" in values else "l2",
            **{name: values[name] for name in signed if name in values},
        }
