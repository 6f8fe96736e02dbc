"""What a certification will cost, worked out before any query is spent."""

from dataclasses import dataclass

from reaas import schemas
from reaas.certification.choosing import trial_split
from reaas.certification.methods.certifier import Bill
from reaas.certification.request import CertifyRequest
from reaas.errors import ReaasError


@dataclass(frozen=True)
class Plan:
    """The greatest cost: that of the dearest candidate, after every trial."""

    bill: Bill
    trial_queries: int
    expected_queries: int
    compute_seconds: float
    quotas: schemas.Quotas

    @property
    def queries(self) -> int:
        return self.bill.queries + self.trial_queries

    def check_quota(self) -> None:
        remaining = self.quotas.queries.remaining
        if remaining is not None and remaining < self.queries:
            raise ReaasError(
                f"this takes up to {self.queries:,} queries, and {remaining:,.0f} are left of "
                "this month's quota"
            )


def make_plan(request: CertifyRequest, account: schemas.Account) -> Plan:
    train, candidates = request.train, request.candidates
    bills = [it.bill(train, request.test) for it in candidates]
    trials = [Bill(0, 0, 0.0)]
    if train is not None and len(candidates) > 1:
        split = trial_split(len(train), request.options)
        trials = [it.trial_bill(train, split) for it in candidates]
    bill, own = max(zip(bills, trials, strict=True), key=lambda it: it[0].queries - it[1].reused)
    return Plan(
        bill,
        trial_queries=sum(it.queries for it in trials) - own.reused,
        expected_queries=sum(it.expected or it.queries for it in (bill, *trials)) - own.reused,
        compute_seconds=max(it.seconds for it in bills) + sum(it.seconds for it in trials),
        quotas=account.quotas,
    )
