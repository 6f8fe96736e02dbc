"""What a certification will cost, worked out before any query is spent."""

from dataclasses import dataclass

from reaas import schemas
from reaas.certification.request import Request
from reaas.data import Dataset
from reaas.data.dataset import size_of
from reaas.errors import ReaasError

_LEAST_TRIAL, _LARGEST_TRIAL = 2000, 5000
_TRIAL_SECONDS = 30  # of searches, for one encoder


def trial_size(training_count: int) -> int:
    return min(training_count, max(_LEAST_TRIAL, min(training_count // 10, _LARGEST_TRIAL)))


def trial_radii(encoder: schemas.Encoder, method: str | None, sample_size: int) -> int:
    """How many held-out inputs of the sample get a radius: a quarter, unless searches are slow."""
    affordable = int(_TRIAL_SECONDS / max(_search_seconds(encoder, method), 1e-9))
    return min(sample_size // 4, max(20, affordable))


def _search_seconds(encoder: schemas.Encoder, method: str | None) -> float:
    return encoder.seconds_per_input.get(f"f2iperturb/{method or encoder.default_method}", 0.0)


@dataclass(frozen=True)
class Plan:
    """Upper bounds: inputs that fail or abstain cost less."""

    training_queries: int
    test_queries: int
    trial_queries: int
    compute_seconds: float
    quotas: schemas.Quotas

    @property
    def queries(self) -> int:
        return self.training_queries + self.test_queries + self.trial_queries

    def check_quota(self) -> None:
        remaining = self.quotas.queries.remaining
        if remaining is not None and remaining < self.queries:
            raise ReaasError(
                f"this takes up to {self.queries:,} queries, and {remaining:,.0f} are left of "
                "this month's quota"
            )


def make_plan(request: Request, account: schemas.Account) -> Plan:
    options, encoders = request.options, request.encoders
    training, tests = len(request.train or ()), len(request.test)
    trial_queries = 0
    if len(encoders) > 1:
        sample = trial_size(training)
        radii = sum(trial_radii(encoder, options.method, sample) for encoder in encoders)
        trial_queries = sample * (len(encoders) - 1) + radii
    seconds = max(
        (training + tests + trial_queries) * encoder.seconds_per_input.get("features", 0.0)
        + tests * _search_seconds(encoder, options.method)
        + tests * options.attack * encoder.seconds_per_input.get("f2iperturb/attack", 0.0)
        for encoder in encoders
    )
    return Plan(training, 2 * tests, trial_queries, seconds, account.quotas)


def upload_bytes(*datasets: Dataset | None) -> int:
    return sum(size_of(raw) for dataset in datasets for raw in dataset or ())
