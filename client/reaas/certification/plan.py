"""What a certification will cost, worked out before any query is spent."""

from dataclasses import dataclass

from reaas import schemas
from reaas.certification.choosing import trial_split
from reaas.certification.method import Estimate
from reaas.certification.request import CertifyRequest
from reaas.errors import ReaasError


@dataclass(frozen=True)
class Plan:
    """The greatest cost: that of the dearest candidate, after every trial."""

    estimate: Estimate
    trial_queries: int
    expected_queries: int
    compute_seconds: float
    quotas: schemas.Quotas

    @property
    def queries(self) -> int:
        return self.estimate.queries + self.trial_queries

    def check_quota(self) -> None:
        remaining = self.quotas.queries.remaining
        if remaining is not None and remaining < self.queries:
            raise ReaasError(
                f"this takes up to {self.queries:,} queries, and this month's quota has "
                f"{remaining:,.0f} left"
            )


def make_plan(request: CertifyRequest, account: schemas.Account) -> Plan:
    runs, trials = request.estimates, [Estimate(0, 0, 0.0)]
    if request.train is not None and len(request.candidates) > 1:
        split = trial_split(len(request.train), request.options)
        trials = [method.estimate_trial(request.train, split) for method in request.candidates]
    dearest, its_trial = max(
        zip(runs, trials, strict=True), key=lambda pair: pair[0].queries - pair[1].training
    )
    expected = sum(step.expected or step.queries for step in (dearest, *trials))
    return Plan(
        dearest,
        trial_queries=sum(trial.queries for trial in trials) - its_trial.training,
        expected_queries=expected - its_trial.training,
        compute_seconds=max(run.seconds for run in runs) + sum(trial.seconds for trial in trials),
        quotas=account.quotas,
    )
