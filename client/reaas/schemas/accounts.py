"""An account's limits, quotas and usage."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field, field_validator

USAGE_DIMENSIONS = ("account", "key", "encoder", "kind", "method", "day", "month")


class Limits(BaseModel):
    """The defaults. Each is a setting: `max_inputs` is REAAS_MAX_INPUTS."""

    max_inputs: int = Field(100_000, description="Of a job or an upload.")
    max_upload_bytes: int = Field(2 << 30, description="As sent, and again once unpacked.")
    max_json_bytes: int = 32 << 20
    max_pixels: int = Field(64_000_000, description="Of an image.")
    max_words: int = Field(20_000, description="Of a text.")
    max_negatives: int = Field(100, description="Of an input.")
    max_input_seconds: float = Field(600, description="Of compute for an input.")
    max_stored_bytes: int = Field(
        20 << 30, description="Of an account's inputs, results and hosted heads."
    )
    max_head_bytes: int = Field(64 << 20, description="Of a hosted classifier's file.")
    max_classifiers: int = Field(100, description="Of an account, counting every version.")
    max_training_values: int = Field(
        1 << 28, description="Of the features and scores that a training holds at once."
    )
    max_training_text_bytes: int = Field(32 << 20, description="Of a training's texts.")
    max_queued_seconds: float = Field(
        200_000, description="Of estimated compute that an account may have waiting."
    )
    max_queued_jobs: int = Field(10_000, description="Of an account, waiting or running.")
    max_wait_seconds: float = Field(60, description="Of `Prefer: wait`.")
    requests_per_minute: int = Field(3000, description="Of an account.")
    retention_days: float = Field(30, description="How long results and uploads are kept.")


class Quota(BaseModel):
    limit: float | None = Field(description="For the calendar month (UTC); null for none.")
    used: float
    reserved: float = Field(description="By jobs that have not ended.")
    remaining: float | None


class Quotas(BaseModel):
    queries: Quota
    seconds: Quota


class Account(BaseModel):
    name: str
    month: str = Field(examples=["2026-01"])
    quotas: Quotas
    stored_bytes: int
    limits: Limits


class UsageQuery(BaseModel):
    start: date | None = Field(None, alias="from", description="The first day (UTC).")
    end: date | None = Field(None, alias="to", description="The last day, included.")
    by: str = Field("account,kind,day", description=f"Any of {', '.join(USAGE_DIMENSIONS)}.")
    format: Literal["json", "csv"] = "json"

    @field_validator("by")
    @classmethod
    def _names_dimensions(cls, by: str) -> str:
        names = [name.strip().lower() for name in by.split(",") if name.strip()]
        for name in names:
            if name not in USAGE_DIMENSIONS:
                raise ValueError(f"{name!r} is not one of {', '.join(USAGE_DIMENSIONS)}")
        return ",".join(dict.fromkeys(names))

    @property
    def dimensions(self) -> list[str]:
        return self.by.split(",") if self.by else []

    @property
    def columns(self) -> list[str]:
        return [*self.dimensions, "queries", "compute_seconds"]


class UsageRow(BaseModel):
    """Only the dimensions asked for are present."""

    account: str | None = None
    key: str | None = None
    encoder: str | None = None
    kind: str | None = None
    method: str | None = None
    day: str | None = None
    month: str | None = None
    queries: int
    compute_seconds: float


class Usage(BaseModel):
    data: list[UsageRow]
