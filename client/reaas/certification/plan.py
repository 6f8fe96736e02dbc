"""What a certification will cost, worked out before any query is spent."""

from dataclasses import dataclass, field

from reaas import schemas
from reaas.certification.choosing import trial_split
from reaas.certification.method import Estimate
from reaas.certification.request import CertifyRequest
from reaas.errors import ReaasError


@dataclass(frozen=True)
class Plan:
    """`queries` is the greatest cost: that of the dearest candidate, after every trial.

    What is expected is the cost if the likeliest one wins.
    """

    estimate: Estimate
    trial_queries: int
    expected_queries: int
    compute_seconds: float
    quotas: schemas.Quotas
    seconds_by_winner: dict[str, float] = field(default_factory=dict)  # by the encoder's name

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
    methods, runs, trials = request.candidates, request.estimates, [Estimate(0, 0, 0.0)]
    if request.train is not None and len(methods) > 1:
        split = trial_split(len(request.train), request.options)
        trials = [method.estimate_trial(request.train, split) for method in methods]
    dearest, its_trial = max(
        zip(runs, trials, strict=True), key=lambda pair: pair[0].queries - pair[1].training
    )
    costs = [_expected(run, own, trials) for run, own in zip(runs, trials, strict=True)]
    # The larger encoders mostly win, unless they are so slow that their trial is cut short.
    likeliest = max(range(len(costs)), key=lambda n: (not methods[n].is_long_shot, costs[n]))
    seconds, queries = costs[likeliest]
    return Plan(
        dearest,
        trial_queries=sum(trial.queries for trial in trials) - its_trial.training,
        expected_queries=round(queries),
        compute_seconds=seconds,
        quotas=account.quotas,
        seconds_by_winner={
            method.encoder.name: cost[0] for method, cost in zip(methods, costs, strict=True)
        },
    )


def _expected(run: Estimate, own: Estimate, trials: list[Estimate]) -> tuple[float, float]:
    """The seconds and the queries of all trials and one run, which reuses a part of its `own`."""
    reused = min(own.training, own.expected or own.queries)
    saved_seconds = own.seconds * reused / max(own.expected or own.queries, 1)
    return (
        sum(step.seconds for step in (run, *trials)) - saved_seconds,
        sum(step.expected or step.queries for step in (run, *trials)) - reused,
    )
