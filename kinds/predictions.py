"""Predictions of a hosted classifier. An input's argument is the most that it can be billed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kinds.base import INPUT_COLUMNS, SIGNING_SECONDS, Columns, JobKind, Unanswerable
from kinds.heads import HeadFacts
from reaas.certification.methods import certifier_of
from reaas.certification.methods.certifier import Certifier
from reaas.certification.methods.options import CertifyOptions
from reaas.schemas import Encoder, Limits, PredictionsRequest

_SECONDS_A_MULTIPLY_ADD = 1e-10
_CROWN_TRIALS = 8  # of a usual search, which stops at 40
_SECONDS_A_SCORE = 1e-7  # of one word for one class
_LETTERS_A_NEW_WORD = 2  # a word sent alone costs the encoder about as much as three in a text

_ANSWER = {"label": str, "radius": float, "threat": str, "method": str}
_PROOF = {"failure_probability": float, "draws": int, "queries": int}
_SIGNED = (*_ANSWER, "failure_probability", "draws", "cut_short")


def hosted_certifier(head: HeadFacts, encoder: Encoder, **asked: Any) -> Certifier:
    """The certifier that `reaas certify --from` would use. It loads no torch until it runs."""
    asked["radius"] = asked.get("radius") or head.radius
    return certifier_of(head.certifier)(encoder, CertifyOptions(**asked), head.certifier)


@dataclass(frozen=True)
class PredictionsKind(JobKind[PredictionsRequest]):
    schema = PredictionsRequest
    columns: ClassVar[Columns] = {
        "image": _ANSWER | _PROOF | INPUT_COLUMNS["image"],
        "text": _ANSWER | {"radius": int} | _PROOF | INPUT_COLUMNS["text"],
    }
    method_field = "method"

    classifier: dict[str, str]  # its `id` and `digest`
    head: HeadFacts
    encoder: Encoder
    sizes: np.ndarray

    @cached_property
    def _certifier(self) -> Certifier:
        return hosted_certifier(self.head, self.encoder, **self._asked)

    @property
    def _asked(self) -> dict[str, Any]:
        return self.request.model_dump(include={"radius", "max_draws", "method"})

    @property
    def method(self) -> str:
        return self.request.method or self._certifier.method

    @property
    def classifier_id(self) -> str:
        return self.classifier["id"]

    @property
    def methods(self) -> list[str]:
        return self.facts.methods if "method" in self._certifier.takes else [self._certifier.method]

    def options(self) -> dict[str, Any]:
        return {
            "classifier_digest": self.classifier["digest"],
            "certifier": self.head.certifier,
            "encoder": self.encoder.model_dump(mode="json"),
            "asked": self._asked,
            "reference": self.request.reference,
        }

    def arguments(self, count: int) -> list[Any]:
        return [self._certifier.most_queries(size) for size in self.sizes.tolist()]

    def check(self, count: int, limits: Limits) -> None:
        certifier, longest = self._certifier, limits.max_input_seconds
        if obstacle := certifier.obstacle():  # all others were ruled out when the head was put
            raise Unanswerable("max_draws", obstacle.replace("--max-draws", "it"))
        if error := certifier.threat.radius_error(self.request.radius or 0):
            raise Unanswerable("radius", error.replace("--radius", "it"))
        if self.head.certifier != "edits" and (seconds := self._usual_seconds()) > longest:
            raise Unanswerable(
                "max_draws" if self.head.certifier == "noise" else "classifier",
                f"an input would take about {seconds:,.0f} seconds, and the limit is {longest:g}",
            )

    def estimate(self, queries: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, float]:
        if self.facts.modality == "image":
            cost = self._usual_seconds()
            return self.facts.input_seconds(cost, sizes), cost
        if self.head.certifier == "edits":
            seconds = self._word_seconds() * sizes / _LETTERS_A_NEW_WORD + SIGNING_SECONDS
        else:
            seconds = self.facts.input_seconds(self._bounds_seconds(), sizes) + self._head_seconds()
        return seconds, float(seconds.max())

    def _usual_seconds(self) -> float:
        """For an image, or for a text of 250 words."""
        if self.head.certifier != "noise":
            return self._bounds_seconds() + self._head_seconds()
        draws = self._certifier.most_queries(0)
        return draws * (self.facts.offers["samples"] + self._head_seconds())

    def _bounds_seconds(self) -> float:
        return self.facts.offers["features"] + self.facts.offers[f"f2iperturb/{self.method}"]

    def _word_seconds(self) -> float:
        scores = len(self.head.classes) * _SECONDS_A_SCORE
        voting = self.head.multiply_adds * _SECONDS_A_MULTIPLY_ADD + scores
        return self.facts.offers["features"] / 250 + voting

    def _head_seconds(self) -> float:
        """CROWN passes through the head once for each neuron, and smoothing for each sample."""
        passes = {
            "crown": _CROWN_TRIALS * sum(self.head.widths[1:]),
            "smoothing": self._certifier.options.samples,
        }.get(self.head.certifier, 1)
        return passes * self.head.multiply_adds * _SECONDS_A_MULTIPLY_ADD + SIGNING_SECONDS

    @classmethod
    def queries(cls, count: int, arguments: list[Any] | None) -> list[int]:
        return arguments or []

    @staticmethod
    def signs(options: dict[str, Any]) -> bool:
        return True

    @staticmethod
    def claims(options: dict[str, Any], argument: Any, values: dict[str, Any]) -> dict[str, Any]:
        optional = {
            "precision": options["encoder"].get("precision"),
            "requested_radius": options["asked"]["radius"],
            "reference": options["reference"],
        }
        return {
            "classifier_digest": options["classifier_digest"],
            "certifier": options["certifier"],
            **{name: values[name] for name in _SIGNED if name in values},
            **{name: value for name, value in optional.items() if value},
        }
