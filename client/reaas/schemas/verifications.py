"""RVCL: how far an image may move, in L-infinity, and stay nearer itself than each negative."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from reaas.schemas.accounts import Limits
from reaas.schemas.base import Name, Request
from reaas.schemas.requests import Input, JobRequest

DEFAULT_NEGATIVES = 9
TIMED_VERIFIERS = ("alpha-crown", "beta-crown")
# The authors' 16/255, which they apply after dividing by a deviation of 0.225.
AUTHORS_NEGATIVE_EPSILON = 0.225 * 16 / 255
_CALL_SECONDS = 0.002  # of one step of an attack, however small the network

Finite = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Weight = Annotated[Finite, Field(ge=-1e30, le=1e30)]
Epsilon = Annotated[Finite, Field(ge=0, le=1)]


def verifiers(facts: dict[str, Any]) -> list[str]:
    keys = (key.partition("/") for key in facts["costs"])
    return [name for kind, _, name in keys if kind == VerificationRequest.kind]


def default_verifier(facts: dict[str, Any]) -> str:
    """`lipschitz` where registration found the encoder's constant nearly tight."""
    tight = facts["default_method"] == "lipschitz"
    return "crown" if "crown" in verifiers(facts) and not tight else "lipschitz"


class VerificationInput(Input):
    negatives: Annotated[list[Input], Field(min_length=1)] | None = Field(
        None, description="This input's own negatives. Give them for every input or for none."
    )


class Classifier(Request):
    """A linear classifier on the features. With `labels`, it adds ACR_LE."""

    weights: list[list[Weight]] = Field(min_length=2, max_length=1000, description="A row a class.")
    biases: list[Weight]

    @model_validator(mode="after")
    def _is_a_matrix(self) -> Self:
        if len({len(row) for row in self.weights}) > 1 or len(self.biases) != len(self.weights):
            raise ValueError("give rows of one length, and one bias for each row")
        return self


class VerificationRequest(JobRequest):
    """Without `epsilon`, a certified radius for each image and negative; with it, a verdict."""

    kind = "verifications"
    route = "verifications"
    columns: ClassVar[dict[str, dict[str, type]]] = {
        "image": {
            "radius": float,
            "radii": list,
            "attack_radii": list,
            "verdicts": list,
            "counterexamples": list,
            "negative_ids": list,
            "adversarial_negative": dict,
            "prediction": int,
            "classifier_radius": float,
            "classifier_verdict": str,
            "classifier_counterexample": dict,
            "verifier": str,
            "failure_probability": float,
            "note": str,
            "width": int,
            "height": int,
        }
    }
    method_field = "verifier"
    arguments_field = "labels"

    inputs: Annotated[list[VerificationInput], Field(min_length=1)] | None = None  # type: ignore[assignment]
    negatives: Annotated[StrictInt, Field(ge=1)] | Literal["adversarial"] | None = Field(
        None,
        description=f"How many to draw from the other inputs ({DEFAULT_NEGATIVES} by default, or "
        "all the others if they are fewer), or `adversarial` for one made from the image itself.",
    )
    negative_epsilon: Epsilon = Field(
        AUTHORS_NEGATIVE_EPSILON, description="How far an adversarial negative is from its image."
    )
    seed: StrictInt = Field(0, ge=0, lt=2**63, description="Of the negatives and the attack.")
    epsilon: Epsilon | None = Field(None, description="In pixel units: 2/255 is 0.00784.")
    verifier: Name | None = Field(None, description="One of the encoder's `verifiers`.")
    seconds: Finite = Field(
        10.0, gt=0, description="What alpha-crown and beta-crown may spend on one input."
    )
    attack: StrictBool = Field(False, description="With radii, also return `attack_radii`.")
    counterexamples: StrictBool = Field(
        True, description="False leaves their pixels out of the results. They are still checked."
    )
    classifier: Classifier | None = None
    labels: list[Annotated[StrictInt, Field(ge=0)]] | None = Field(
        None, description="With `classifier`: each input's true class, as the index of its row."
    )

    @model_validator(mode="after")
    def _has_one_source_of_negatives(self) -> Self:
        given = [item.negatives is not None for item in self.inputs or []]
        if any(given) and not all(given):
            raise ValueError(f"input {given.index(False)} has no negatives, though others have")
        if any(given) and self.negatives is not None:
            raise ValueError("give negatives either for the job or inside its inputs")
        return self

    @model_validator(mode="after")
    def _labels_fit_the_classifier(self) -> Self:
        if (self.classifier is None) != (self.labels is None):
            raise ValueError("give classifier and labels together")
        if self.classifier and max(self.labels or [0]) >= len(self.classifier.weights):
            raise ValueError(f"labels must be below {len(self.classifier.weights)}, the row count")
        return self

    def options(self) -> dict[str, Any]:
        return super().options() | {"negatives": self.negatives or DEFAULT_NEGATIVES}

    def extra_inputs(self) -> list[Input]:
        return [negative for item in self.inputs or [] for negative in item.negatives or []]

    def arguments(self) -> list[Any] | None:
        """Each input's label, and the range of its own negatives among the stored inputs."""
        if not self.extra_inputs():
            return None if self.labels is None else [{"label": label} for label in self.labels]
        counts = [len(item.negatives or []) for item in self.inputs or []]
        arguments, start = [], len(counts)
        unlabelled = [None] * len(counts)
        for count, label in zip(counts, self.labels or unlabelled, strict=False):
            arguments.append({"label": label, "negatives": [start, start + count]})
            start += count
        return arguments

    def problem(self, count: int, facts: dict[str, Any], limits: Limits) -> tuple[str, str] | None:
        """The field, and the reason, that keeps a job of `count` inputs from being accepted."""
        if self._most_negatives() > limits.max_negatives:
            return "negatives", f"an input may have at most {limits.max_negatives} negatives"
        if self.seconds > limits.max_input_seconds:
            return "seconds", f"an input may take at most {limits.max_input_seconds:g} seconds"
        if self.negatives != "adversarial" and not self.extra_inputs():
            wanted = self.negatives or 1
            if wanted >= count:
                return "negatives", f"drawing {wanted} needs at least {wanted + 1} inputs"
        if self.labels is not None and len(self.labels) != count:
            return "labels", f"there are {len(self.labels)} labels for {count} inputs"
        if self.classifier and len(self.classifier.weights[0]) != facts["dimension"]:
            return (
                "classifier.weights",
                f"each row needs {facts['dimension']} numbers, one a feature",
            )
        costs = facts["costs"]
        bound = costs[f"{self.kind}/{self.verifier or default_verifier(facts)}"]
        if (seconds := self._untimed_seconds(costs["features"], bound)) > limits.max_input_seconds:
            limit = f"the limit is {limits.max_input_seconds:g}"
            return "negatives", f"an input would take about {seconds:.0f} seconds; {limit}"
        return None

    def default_method(self, facts: dict[str, Any], offered: list[str]) -> str:
        return default_verifier(facts)

    def seconds_per_input(self, costs: dict[str, float], method_cost: float) -> float:
        budget = self.seconds if self.verifier in TIMED_VERIFIERS else 0.0
        return max(budget, self._untimed_seconds(costs["features"], method_cost))

    def _untimed_seconds(self, forward: float, bound: float) -> float:
        """One bound serves all verdicts, a radius takes about two, and an attack 100 gradients."""
        negatives, searching = self._most_negatives(), self.epsilon is None
        claims = negatives + (len(self.classifier.weights) if self.classifier else 0)
        seconds = bound * (2 * negatives + 4 if searching else 1) + forward * (1 + negatives)
        if self.attack or not searching or self.verifier in TIMED_VERIFIERS:
            seconds += 100 * (_CALL_SECONDS + forward * claims)
        return seconds + 200 * (_CALL_SECONDS + forward) * (self.negatives == "adversarial")

    def _most_negatives(self) -> int:
        if self.negatives == "adversarial":
            return 1
        own = max((len(item.negatives or []) for item in self.inputs or []), default=0)
        return own or self.negatives or DEFAULT_NEGATIVES

    @staticmethod
    def summarize(options: dict[str, Any], results: Iterable[dict[str, Any]]) -> dict | None:
        """Means over the images answered. An image's pairs share its weight equally."""
        shares: dict[str, list[float]] = {}
        totals: Counter[str] = Counter()
        for result in results:
            totals.update(images=1, pairs=len(result["negative_ids"]))
            totals.update(result.get("verdicts") or [])
            for name, share in _shares(result).items():
                shares.setdefault(name, []).append(share)
        if not totals:
            return None
        summary = {name: fmean(values) for name, values in shares.items()}
        if options.get("epsilon") is None:
            return {**summary, **totals}
        verdicts = {name: totals[name] for name in ("certified", "broken", "unknown")}
        return {"epsilon": options["epsilon"], **summary, **totals, **verdicts}


def _shares(result: dict[str, Any]) -> dict[str, float]:
    shares = {}
    if verdicts := result.get("verdicts"):
        shares["certified_accuracy"] = verdicts.count("certified") / len(verdicts)
        shares["attacked_accuracy"] = 1 - verdicts.count("broken") / len(verdicts)
    if verdict := result.get("classifier_verdict"):
        shares["classifier_certified_accuracy"] = float(verdict == "certified")
        shares["classifier_attacked_accuracy"] = float(verdict != "broken")
    for name, field in (("acr_cl", "radius"), ("acr_le", "classifier_radius")):
        if result.get(field) is not None:
            shares[name] = result[field]
    return shares
