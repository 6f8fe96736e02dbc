"""Webhooks, as in Standard Webhooks, and their delivery log."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from reaas.schemas.jobs import Job


class WebhookEvent(BaseModel):
    type: Literal["job.succeeded", "job.failed", "job.cancelled"]
    timestamp: datetime
    data: Job


class WebhookSecret(BaseModel):
    secret: str = Field(examples=["whsec_..."])


class Attempt(BaseModel):
    at: datetime
    status_code: int | None
    error: str | None


class Delivery(BaseModel):
    id: str = Field(description="Also the `webhook-id` header, the same on every attempt.")
    job: str
    type: str
    url: str
    status: Literal["pending", "delivered", "failed"]
    attempts: list[Attempt]
    created_at: datetime
    next_attempt_at: datetime | None


class DeliveryList(BaseModel):
    data: list[Delivery]
    next: str | None
