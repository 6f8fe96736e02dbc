"""Predictions of a hosted classifier.

An input's argument is the most that it can be billed or, with a stated label, that and the label.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kinds.base import (
    INPUT_COLUMNS,
    MOST_SHARED_BYTES,
    SIGNING_SECONDS,
    Columns,
    JobKind,
    Unanswerable,
)
from reaas.certification.head_file import HeadFacts, HeadFile
from reaas.certification.method import Method, Price
from reaas.certification.methods import certifier_names, method_of
from reaas.certification.options import CertifyOptions
from reaas.data import RawInput
from reaas.errors import DataError, OptionError
from reaas.schemas import Encoder, Limits, PredictionsRequest

_ANSWER = {"label": str, "radius": float, "threat": str, "method": str}
_PROOF = {"failure_probability": float, "draws": int, "queries": int}
_GUESS = {"guess": str, "confidence": float, "declined": str}
_DISSENT = {"hidden_boxes": list, "label_if_hidden": str}
_CHARACTERS_A_HELD_WORD = 64  # in a chunk of ordinary texts, most words are repeats
_SECONDS_A_HEAD_BYTE = 1e-7  # to read it, check it and prove its norms
_SIGNED = (*_ANSWER, *_GUESS, "failure_probability", "draws", "words", "cut_short")


def examine_head(content: bytes) -> tuple[HeadFacts, bytes]:
    """Its facts, and the file to keep. Raises `DataError` unless a worker can safely use it."""
    file = HeadFile(content)
    if file.certifier not in (known := certifier_names()):
        raise DataError(f"this head cannot be hosted: its certifier is not {', '.join(known)}")
    return file.facts(method_of(file.certifier).examine(file)), file.content


def hosted_method(
    certifier: str, settings: Mapping[str, Any], encoder: Encoder, asked: Mapping[str, Any]
) -> Method:
    """As `reaas certify --from` would make it, less the fields that it has no use for."""
    method = method_of(certifier)
    flags = {name: value for name, value in asked.items() if hasattr(method.declared, name)}
    return method(
        encoder, CertifyOptions.of(radius=asked.get("radius"), **flags), certifier, settings
    )


@dataclass(frozen=True)
class PredictionsKind(JobKind[PredictionsRequest]):
    schema = PredictionsRequest
    columns: ClassVar[Columns] = {
        "image": _ANSWER | _PROOF | INPUT_COLUMNS["image"] | _GUESS | {"scores": dict} | _DISSENT,
        "text": _ANSWER
        | {"radius": int}
        | _PROOF
        | INPUT_COLUMNS["text"]
        | _GUESS
        | {"scores": dict},
    }
    method_field = "method"

    classifier: dict[str, str]  # its `id`, `name` and `digest`
    head: HeadFacts
    encoder: Encoder
    sizes: np.ndarray
    head_bytes: int
    inputs: Iterable[RawInput]  # read only if they share charges

    @cached_property
    def _method(self) -> Method:
        settings = {"radius": self.head.radius} | self.head.settings
        try:
            return hosted_method(self.head.certifier, settings, self.encoder, self._asked)
        except OptionError as error:
            raise Unanswerable(error.field, f"it {error.problem}") from None

    @cached_property
    def _price(self) -> Price:
        price = self._method.price(self.head, self.sizes)
        each = self._method.plain_queries if self.head.has_plain_head else 0
        seconds = price.encoder_seconds + each * self.facts.offers[self._method.plain_work]
        return replace(price, queries=price.queries + each, encoder_seconds=seconds)

    @property
    def _new_queries(self) -> np.ndarray:
        """What each input adds to the job's bill. One that goes uncounted may add its most."""
        # It can take seconds, in which Python 3.11's cached_property would stop all other requests.
        if "_counts" not in vars(self):
            counts, counted = self._price.queries.copy(), [*self._price.count_new(self.inputs)]
            counts[: len(counted)] = counted
            vars(self)["_counts"] = counts
        return vars(self)["_counts"]

    @property
    def _asked(self) -> dict[str, Any]:
        return self.request.model_dump(include={"radius", "max_draws", "method"})

    @property
    def method(self) -> str:
        return self.request.method or self._method.proof

    @property
    def classifier_id(self) -> str:
        return self.classifier["id"]

    @property
    def methods(self) -> list[str]:
        return (
            self.facts.methods if hasattr(self._method.options, "method") else [self._method.proof]
        )

    def options(self) -> dict[str, Any]:
        return {
            "classifier": self.classifier["name"],
            "classifier_digest": self.classifier["digest"],
            "certifier": self.head.certifier,
            "encoder": self.encoder.model_dump(mode="json"),
            "asked": self._asked,
            "reference": self.request.reference,
        }

    def arguments(self, count: int) -> list[Any]:
        queries, labels = self._price.queries.tolist(), self.request.stated_labels
        if labels is None:
            return queries
        if len(labels) != count:
            problem = f"there are {len(labels):,} of these for {count:,} inputs"
            raise Unanswerable("stated_labels", problem)
        return [[*pair] for pair in zip(queries, labels, strict=True)]

    def check(self, count: int, limits: Limits) -> None:
        price, longest = self._price, limits.max_input_seconds
        if (seconds := price.encoder_seconds + price.head_seconds) > longest:
            raise Unanswerable(
                price.field,
                f"an input would take about {seconds:,.0f} seconds, and the limit is {longest:g}",
            )

    def estimate(self, queries: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        price = self._price
        besides = price.head_seconds + SIGNING_SECONDS
        seconds = self.facts.input_seconds(price.encoder_seconds, sizes) + besides
        seconds += price.seconds_a_query * self._new_queries
        return seconds + price.seconds_a_character * sizes

    def hidden_seconds(self, sizes: np.ndarray) -> float:
        """The worker that takes the job may not have loaded its head."""
        return super().hidden_seconds(sizes) + _SECONDS_A_HEAD_BYTE * self.head_bytes

    @classmethod
    def queries(cls, count: int, arguments: list[Any] | None) -> list[int]:
        return [own[0] if isinstance(own, list) else own for own in arguments or ()]

    def reserved_queries(self, queries: np.ndarray) -> int:
        return int(self._new_queries.sum())

    @staticmethod
    def shares_charges(options: dict[str, Any]) -> bool:
        return method_of(options["certifier"]).shares_charges

    def held_rows(self, queries: np.ndarray) -> np.ndarray:
        if self._method.shares_charges:
            return self._new_queries + self.sizes / _CHARACTERS_A_HELD_WORD
        return super().held_rows(queries)

    def result_bytes(self, queries: np.ndarray, sizes: np.ndarray) -> int:
        kept = self.reserved_queries(queries) if self._method.shares_charges else 0
        kept_bytes = min(4 * self.facts.dimension * kept, MOST_SHARED_BYTES)
        return super().result_bytes(queries, sizes) + kept_bytes

    @staticmethod
    def signs(options: dict[str, Any]) -> bool:
        return True

    @staticmethod
    def claims(options: dict[str, Any], argument: Any, values: dict[str, Any]) -> dict[str, Any]:
        optional = {
            "precision": options["encoder"].get("precision"),
            "requested_radius": options["asked"]["radius"],
            "reference": options["reference"],
            "classifier": options.get("classifier"),  # a job that an older release took has none
            "stated_label": argument[1] if isinstance(argument, list) else None,
        }
        return {
            "classifier_digest": options["classifier_digest"],
            "certifier": options["certifier"],
            **{name: values[name] for name in _SIGNED if name in values},
            **{name: value for name, value in optional.items() if value},
        }
