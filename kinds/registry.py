"""The kinds of job. Each gets a route, the queue, accounting and webhooks from its line here."""

from typing import Any

from kinds.base import JobKind
from kinds.f2iperturb import F2IPerturbKind
from kinds.features import FeaturesKind
from kinds.predictions import PredictionsKind
from kinds.samples import SamplesKind
from kinds.trainings import TrainingsKind
from kinds.verifications import VerificationsKind
from kinds.views import ViewsKind

_KINDS: list[type[JobKind[Any]]] = [
    FeaturesKind,
    F2IPerturbKind,
    VerificationsKind,
    SamplesKind,
    ViewsKind,
    PredictionsKind,
    TrainingsKind,
]
KINDS = {kind.schema.kind: kind for kind in _KINDS}
