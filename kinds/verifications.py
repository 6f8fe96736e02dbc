"""RVCL's verifications."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from kinds.base import Columns, JobKind, Unanswerable
from reaas.costs import SECONDS_A_VALUE
from reaas.schemas import Input, Limits, VerificationRequest
from reaas.schemas.verifications import DEFAULT_NEGATIVES, TIMED_VERIFIERS

_CALL_SECONDS = 0.002  # of one pass of a single image, however small the network
_PAIR_BYTES, _PIXEL_BYTES = 50, 22  # in a result's JSON
_COUNTS = ("images", "pairs", "certified", "broken", "unknown")


class VerificationsKind(JobKind[VerificationRequest]):
    schema = VerificationRequest
    columns: ClassVar[Columns] = {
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
    always_slow = True  # even the cheapest takes some fifty times as long as features

    @property
    def method(self) -> str | None:
        return self.request.verifier or self.facts.default_verifier

    @property
    def methods(self) -> list[str]:
        return self.facts.verifiers

    def options(self) -> dict[str, Any]:
        return super().options() | {"negatives": self.request.negatives or DEFAULT_NEGATIVES}

    @staticmethod
    def extra_inputs(request: VerificationRequest) -> list[Input]:
        return [negative for item in request.inputs or [] for negative in item.negatives or []]

    def arguments(self, count: int) -> list[Any] | None:
        """Each input's label, and the range of its own negatives among the stored inputs."""
        labels, counts = self.request.labels, self._own_negatives()
        if not any(counts):
            return None if labels is None else [{"label": label} for label in labels]
        arguments, start = [], count
        unlabelled = [None] * count
        for own, label in zip(counts, labels or unlabelled, strict=False):
            arguments.append({"label": label, "negatives": [start, start + own]})
            start += own
        return arguments

    def check(self, count: int, limits: Limits) -> None:
        request, dimension = self.request, self.facts.dimension
        most, longest = limits.max_negatives, limits.max_input_seconds
        if self._most_negatives() > most:
            raise Unanswerable("negatives", f"an input may have at most {most} negatives")
        if request.seconds > longest:
            raise Unanswerable("seconds", f"an input may take at most {longest:g} seconds")
        if request.negatives != "adversarial" and not any(self._own_negatives()):
            wanted = request.negatives or 1
            if wanted >= count:
                message = f"drawing {wanted} needs at least {wanted + 1} inputs"
                raise Unanswerable("negatives", message)
        if request.labels is not None and len(request.labels) != count:
            message = f"there are {len(request.labels)} labels for {count} inputs"
            raise Unanswerable("labels", message)
        if request.classifier and len(request.classifier.weights[0]) != dimension:
            message = f"each row needs {dimension} numbers, one a feature"
            raise Unanswerable("classifier.weights", message)
        if (seconds := self._untimed_seconds(self._most_negatives())) > longest:
            message = f"an input would take about {seconds:.0f} seconds; the limit is {longest:g}"
            raise Unanswerable("negatives", message)

    def estimate(self, queries: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Bounds and gradients reach back to the image as it was sent, once for each claim."""
        negatives = self._negatives(len(sizes))
        claims = self._claims(negatives)
        passes = 4 + claims * (1 + 100 * self._attacks) + 400 * self._is_adversarial
        seconds = self._untimed_seconds(negatives) + SECONDS_A_VALUE * passes * sizes
        return np.maximum(seconds, self.request.seconds * (self.method in TIMED_VERIFIERS))

    def fetched_values(self, sizes: np.ndarray, extra_sizes: np.ndarray) -> np.ndarray | float:
        negatives = self._negatives(len(sizes))
        if len(extra_sizes):
            return np.add.reduceat(extra_sizes.astype(float), negatives.cumsum() - negatives)
        return 0.0 if self._is_adversarial else negatives * sizes.mean()

    def result_bytes(self, queries: np.ndarray, sizes: np.ndarray) -> int:
        """Every pair may turn out to have a counterexample, which is a whole image."""
        request, negatives = self.request, self._negatives(len(sizes))
        images = negatives + bool(request.classifier) + self._is_adversarial
        shown = request.epsilon is not None and request.counterexamples
        own = _PAIR_BYTES * negatives + _PIXEL_BYTES * shown * images * sizes
        return super().result_bytes(queries, sizes) + int(own.sum())

    def _untimed_seconds(self, negatives: Any) -> Any:
        """One bound serves all verdicts, a radius takes about two, and an attack 100 gradients."""
        forward, searching = self.facts.offers["features"], self.request.epsilon is None
        call = _CALL_SECONDS + forward
        seconds = self.cost() * (2 * negatives + 4 if searching else 1) + call * (1 + negatives)
        attack = 100 * (_CALL_SECONDS + forward * self._claims(negatives))
        return seconds + attack * self._attacks + 200 * call * self._is_adversarial

    @property
    def _attacks(self) -> bool:
        request = self.request
        return request.attack or request.epsilon is not None or self.method in TIMED_VERIFIERS

    @property
    def _is_adversarial(self) -> bool:
        return self.request.negatives == "adversarial"

    def _claims(self, negatives: Any) -> Any:
        return negatives + (len(self.request.classifier.weights) if self.request.classifier else 0)

    def _negatives(self, count: int) -> np.ndarray:
        own = self._own_negatives()
        return np.array(own) if any(own) else np.full(count, self._most_negatives())

    def _own_negatives(self) -> list[int]:
        return [len(item.negatives or []) for item in self.request.inputs or []]

    def _most_negatives(self) -> int:
        if self.request.negatives == "adversarial":
            return 1
        return max(self._own_negatives(), default=0) or self.request.negatives or DEFAULT_NEGATIVES

    @staticmethod
    def tally(results: Iterable[dict[str, Any]]) -> dict[str, float]:
        sums: Counter[str] = Counter()
        for result in results:
            sums.update(images=1, pairs=len(result["negative_ids"]))
            sums.update(result.get("verdicts") or [])
            for name, share in _shares(result).items():
                sums.update({name: share, f"{name}/images": 1})
        return dict(sums)

    @staticmethod
    def summarize(options: dict[str, Any], tally: dict[str, float]) -> dict | None:
        """Means over the images answered. An image's pairs share its weight equally."""
        if not tally:
            return None
        means = {
            key: tally[key] / tally[f"{key}/images"] for key in tally if f"{key}/images" in tally
        }
        counts = {name: tally.get(name, 0) for name in _COUNTS}
        if options.get("epsilon") is None:
            return means | {name: counts[name] for name in ("images", "pairs")}
        return {"epsilon": options["epsilon"], **means, **counts}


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
