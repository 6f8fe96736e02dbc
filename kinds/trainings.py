"""A training: `reaas certify`, opened and priced alike by the API and by each of its steps."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from kinds.base import ENTRY_BYTES, Columns, JobKind
from reaas.certification.options import SERVICE_FLAGS, CertifyOptions
from reaas.certification.outcome import RESULTS_FILE, SUMMARY_FILE
from reaas.certification.plan import Plan
from reaas.certification.report import REPORT_FILE
from reaas.certification.request import CertifyRequest, open_request
from reaas.certification.suspects import SUSPECTS_FILE
from reaas.data import Dataset
from reaas.data.dataset import size_of
from reaas.errors import LimitError
from reaas.progress import Progress
from reaas.schemas import Bill, Encoder, Limits, TrainingRequest
from reaas.schemas.encoders import find_encoder
from reaas.schemas.requests import Synonyms
from reaas.schemas.trainings import Candidate

KEPT_FILES = (REPORT_FILE, SUMMARY_FILE, RESULTS_FILE, SUSPECTS_FILE)
_TEXTS_A_BATCH = 128
_ANSWER = {"label": str, "prediction": str, "radius": float}
_GUESS = {"guess": str, "confidence": float, "declined": str}


class TrainingsKind(JobKind[TrainingRequest]):
    schema = TrainingRequest
    columns: ClassVar[Columns] = {
        "image": _ANSWER | _GUESS,
        "text": _ANSWER | {"radius": int} | _GUESS,
    }


@dataclass
class Served:
    """The pipeline's `Provider`. Its encoders are those that were served at submission."""

    listed: list[Encoder]
    progress: Progress
    look_up: Callable[[str, str], Synonyms]  # from a text and a digest

    def encoders(self) -> list[Encoder]:
        return self.listed

    def encoder(self, name: str | None, modality: str) -> Encoder:
        return find_encoder(self.listed, name, modality)

    def synonyms(self, text: str, *, encoder: str) -> Synonyms:
        return self.look_up(text, encoder)


def open_training(
    asked: TrainingRequest, provider: Served, data: Dataset, test: Dataset | None
) -> CertifyRequest:
    flags = asked.model_dump(include=SERVICE_FLAGS)
    if test is None:
        return open_request(provider, None, None, CertifyOptions.of(data=data, **flags))
    return open_request(provider, data, test, CertifyOptions.of(**flags))


def check_size(request: CertifyRequest, plan: Plan, limits: Limits) -> None:
    """A step holds features and scores for each training query, and each test input or word.

    Word votes also score every word of a batch of texts.
    """
    assert request.train is not None
    rows, scored = plan.estimate.training + plan.trial_queries, 0
    if request.test.modality == "text":
        rows += plan.estimate.test
        scored = sum(heapq.nlargest(_TEXTS_A_BATCH, map(size_of, request.train))) // 2
    else:
        rows += len(request.test)
    classes = len(set(request.train.labels or ()))
    values = rows * _dimension(request) + (rows + scored) * classes
    if values > limits.max_training_values:
        raise LimitError(
            f"this training would hold {values:,} values at once, and the limit is "
            f"{limits.max_training_values:,}: send less, or run `reaas certify` yourself"
        )


def purchased_bytes(request: CertifyRequest, plan: Plan) -> int:
    """The most that its purchases store. They are all kept until it ends."""
    return plan.queries * (4 * _dimension(request) + ENTRY_BYTES)


def bill(request: CertifyRequest, plan: Plan) -> Bill:
    assert request.train is not None
    remaining = plan.quotas.queries.remaining
    needs = (remaining, plan.queries), (plan.quotas.seconds.remaining, plan.compute_seconds)
    return Bill(
        queries=plan.queries,
        expected_queries=plan.expected_queries,
        compute_seconds=plan.compute_seconds,
        remaining_queries=remaining,
        fits_quota=all(left is None or needed <= left for left, needed in needs),
        threat=request.candidates[0].threat.name,
        radius=request.options.radius,
        candidates=[
            Candidate(encoder=method.encoder.name, certifier=method.name)
            for method in request.candidates
        ],
        training_count=len(request.train),
        test_count=len(request.test),
        classes=dict(sorted(Counter(request.train.labels).items())),
        notes=request.notes,
        remarks=request.remarks,
    )


def _dimension(request: CertifyRequest) -> int:
    return max(method.encoder.dimension for method in request.candidates)
