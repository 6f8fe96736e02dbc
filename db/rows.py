"""Rows as they leave `db`: typed and frozen. `db.tables` says what the columns mean."""

from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, Self

from sqlalchemy import Row

from db.errors import Refusal
from kinds.facts import EncoderFacts
from kinds.planning import Span
from reaas.schemas.jobs import Status

_fields: Any = cache(fields)


@dataclass(frozen=True)
class TypedRow:
    @classmethod
    def of(cls, row: Row, **parsed: Any) -> Self:
        found = row._asdict() | parsed
        return cls(**{field.name: found[field.name] for field in _fields(cls)})


@dataclass(frozen=True)
class AccountRow(TypedRow):
    id: int
    name: str
    created_at: datetime
    suspended_at: datetime | None
    quota_queries: int | None
    quota_seconds: float | None


@dataclass(frozen=True)
class KeyRow(TypedRow):
    id: str
    account: str
    prefix: str
    admin: bool
    created_at: datetime
    revoked_at: datetime | None
    expires_at: datetime | None
    made_by: str | None
    last_used_at: datetime | None


@dataclass(frozen=True)
class EncoderRow(TypedRow):
    name: str
    digest: str
    modality: str
    facts: EncoderFacts
    terms: str | None
    accounts: list[str]  # the only ones that see it; none, for a public encoder
    is_default: bool
    created_at: datetime


@dataclass(frozen=True)
class UploadRow(TypedRow):
    id: str
    modality: str
    count: int
    bytes: int
    created_at: datetime
    expires_at: datetime
    name: str | None
    classes: dict[str, int] | None
    label_error: str | None
    notes: list[str] | None


@dataclass(frozen=True)
class JobRow(TypedRow):
    id: str
    account_id: int
    key_id: str
    upload_id: str | None
    kind: str
    method: str | None
    encoder: str
    encoder_digest: str
    modality: str
    dimension: int
    options: dict[str, Any]
    metadata: dict[str, Any]
    webhook_url: str | None
    status: Status
    total: int
    done: int
    failed: int
    skipped: int
    queries: int
    compute_seconds: float
    reserved_queries: int
    reserved_seconds: float
    stored_bytes: int
    result_bytes: int
    pace: float
    tally: dict[str, float] | None
    withheld: bool
    classifier_id: str | None
    progress: dict[str, Any] | None
    parent_id: str | None
    test_upload_id: str | None
    error: str | None
    summary: dict[str, Any] | None
    retention_seconds: float
    created_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None

    @property
    def is_training(self) -> bool:
        return self.kind == "trainings"

    @property
    def is_withdrawn(self) -> bool:
        """Cancelled by its owner. Anyone else gives a reason."""
        return self.status == "cancelled" and self.error is None


@dataclass(frozen=True)
class ChunkRow(TypedRow, Span):
    id: int
    job_id: str
    account_id: int
    queue: str
    bulk: bool
    strikes: int
    lease: str | None
    worker: str | None
    loading: bool


@dataclass(frozen=True)
class DeliveryRow(TypedRow):
    id: str
    job_id: str
    type: str
    url: str
    body: str
    status: str
    attempts: list[dict[str, Any]]
    created_at: datetime
    next_attempt_at: datetime | None


@dataclass(frozen=True)
class WorkerRow(TypedRow):
    name: str
    queue: str
    device: str
    processes: int
    missing_methods: list[str]
    started_at: datetime
    seen_at: datetime


class Idempotency(NamedTuple):
    key: str
    fingerprint: str  # of the request

    def repeated(self, holder: Any) -> Any:
        """Takes the row that has this key, if any, and returns it if the request is the same."""
        if holder and holder.fingerprint != self.fingerprint:
            message = (
                f"this Idempotency-Key was used for a different request, which made {holder.id}"
            )
            raise Refusal("idempotency_conflict", message)
        return holder
