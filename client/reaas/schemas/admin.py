"""Accounts, keys, jobs and the log, as an admin sees them."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, StrictBool, StrictFloat, StrictInt, StringConstraints

from reaas.schemas.base import Name, RequestBody
from reaas.schemas.jobs import Counts, Status

MAX_QUOTA = 10**15

Month = Annotated[str, StringConstraints(pattern=r"^2[0-9]{3}-(0[1-9]|1[0-2])$")]
MAX_KEY_DAYS = 36_500


class AccountChange(RequestBody):
    """A field that is left out stays as it is."""

    quota_queries: StrictInt | None = Field(
        None, ge=0, le=MAX_QUOTA, description="For each calendar month (UTC). null lifts it."
    )
    quota_seconds: StrictFloat | None = Field(
        None, ge=0, le=MAX_QUOTA, description="Of compute, likewise."
    )
    suspended: StrictBool | None = Field(
        None, description="Refuses its requests and pauses its jobs, until this is set to false."
    )


class ManagedAccount(BaseModel):
    name: str
    created_at: datetime
    suspended: bool
    quota_queries: int | None
    quota_seconds: float | None
    month: str = Field(examples=["2026-01"], description="Of `queries` and `compute_seconds`.")
    queries: int
    compute_seconds: float
    active_jobs: int


class ManagedAccountList(BaseModel):
    data: list[ManagedAccount]
    next: str | None


class ManagedJob(BaseModel):
    """A job, without its results, summary or metadata."""

    id: str
    account: str
    kind: str
    status: Status
    paused: bool = Field(description="Whether it waits for its account to be resumed.")
    encoder: str
    method: str | None
    counts: Counts
    queries: int
    compute_seconds: float
    created_at: datetime
    finished_at: datetime | None
    error: str | None


class ManagedJobList(BaseModel):
    data: list[ManagedJob]
    next: str | None


class LogEntry(BaseModel):
    id: str
    at: datetime
    via: str = Field(examples=["admin"], description="`api`, `command`, `admin` or `console`.")
    by: str | None = Field(description="The account that acted; null for a command.")
    by_key: str | None
    action: str = Field(examples=["account suspended"])
    account: str = Field(description="The account that it was done to.")
    target: str | None = Field(description="A key's or a job's id.")
    detail: str


class Log(BaseModel):
    data: list[LogEntry]
    next: str | None


class KeyRequest(RequestBody):
    account: Name = Field(description="Created if need be. 1 to 100 printable characters.")
    admin: StrictBool = Field(False, description="Also opens /admin, /v1/admin and /metrics.")
    expires_days: StrictFloat | None = Field(
        None, gt=0, le=MAX_KEY_DAYS, description="It stops working after this many days."
    )


class KeyChange(RequestBody):
    expires_days: StrictFloat = Field(
        gt=0, le=MAX_KEY_DAYS, description="From now. A key's life can only be shortened."
    )


class Key(BaseModel):
    id: str
    account: str
    prefix: str = Field(description="The key's first characters.")
    admin: bool
    created_at: datetime
    revoked_at: datetime | None
    expires_at: datetime | None = None


class NewKey(Key):
    key: str = Field(description="Shown only this once.")


class KeyList(BaseModel):
    data: list[Key]
