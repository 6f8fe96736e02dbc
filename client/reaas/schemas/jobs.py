"""Uploads, jobs, their results, and the webhooks (as in Standard Webhooks) that tell of their end.

`?format=npz` gives the finished inputs, in input order, as these arrays (none is pickled):

    index                        int64, the input's position in the job
    ids                          str
    features                     float32, inputs x dimension; only for a features job
    samples                      float32, draws x dimension; only for a samples job
    views                        float32, views x dimension; only for a views job
    offsets                      int64, with either: the row at which each input's rows begin
    each of the kind's `columns`: float64 for numbers and flags, str for text, else JSON text
    error_index, error_message   one entry for each input that failed

An input that failed or was skipped has NaN, or an empty string, in place of its values.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE_STATUSES = ("queued", "running")


class Upload(BaseModel):
    id: str
    count: int
    modality: str
    bytes: int = Field(description="What it takes of the account's storage.")
    created_at: datetime
    expires_at: datetime
    name: str | None = None
    classes: dict[str, int] | None = Field(
        None, description="The labels that were found, each with its number of inputs."
    )
    label_error: str | None = Field(None, description="Why none were, if there is more to say.")
    notes: list[str] = Field([], description="On how the file was read.")


class UploadList(BaseModel):
    data: list[Upload]
    next: str | None


class Result(BaseModel):
    """One input's values, or its `error`, or `skipped`. Fields that do not apply are absent."""

    model_config = ConfigDict(extra="allow")

    index: int
    id: str
    error: str | None = None
    skipped: bool = False
    features: list[float] | None = None
    samples: list[list[float]] | None = Field(None, description="Draws x dimension.")
    draws: int | None = None
    scale: float | None = Field(
        None, description="A radius at the encoder's size, times this, is one in the image as sent."
    )
    views: list[list[float]] | None = Field(None, description="Views x dimension.")
    view_count: int | None = None
    choice: list[int] | None = Field(
        None, description="The views' numbers, where they were chosen."
    )
    label: str | None = Field(
        None,
        description="A classifier's answer; null if it abstains. In a training, the true class.",
    )
    guess: str | None = Field(None, description="The likeliest class, even without a `label`.")
    confidence: float | None = Field(
        None, description="The guess's chance of being right; unproven."
    )
    declined: str | None = Field(None, description="Why `label` is null: unsure or unknown.")
    scores: dict[str, float] | None = Field(
        None, description="The five likeliest classes' chances."
    )
    threat: str | None = Field(None, description="What its `radius` counts, such as l2 or sticker.")
    hidden_boxes: list[list[float]] | None = Field(
        None, description="By masks: a region that changes the answer when hidden. Not signed."
    )
    label_if_hidden: str | None = Field(None, description="The head's vote without that region.")
    queries: int | None = Field(None, description="What this prediction was billed.")
    certificate: str | None = Field(None, description="A compact JWS, signed with Ed25519.")
    radius: int | float | None = Field(None, description="L2, words, or the mean of `radii`.")
    radius_l1: float | None = None
    radius_linf: float | None = None
    method: str | None = None
    failure_probability: float | None = None
    attack_radius: float | None = None
    width: int | None = None
    height: int | None = None
    words: int | None = Field(None, description="How many of a text's words were read.")
    cut_short: bool | None = Field(None, description="Whether the text had more.")
    replaceable_words: int | None = None
    all_replaceable: bool | None = Field(None, description="Whether all may change at once.")
    verifier: str | None = None
    negative_ids: list[str] | None = None
    radii: list[float] | None = Field(None, description="L-infinity, one a negative.")
    attack_radii: list[float | None] | None = None
    verdicts: list[Literal["certified", "broken", "unknown"]] | None = None
    counterexamples: list[dict[str, Any] | None] | None = Field(
        None, description="For each `broken` pair, an input that breaks it."
    )
    adversarial_negative: dict[str, Any] | None = Field(None, description="With a counterexample.")
    prediction: int | str | None = Field(
        None, description="The row of `classifier` that wins; or in a training, the answer."
    )
    classifier_radius: float | None = None
    classifier_verdict: Literal["certified", "broken", "unknown"] | None = None
    classifier_counterexample: dict[str, Any] | None = None
    note: str | None = Field(None, description="Why a pair cannot hold at any epsilon.")


class ResultPage(BaseModel):
    data: list[Result]
    next: str | None = Field(description="The `cursor` of the next page; null after the last.")


class Counts(BaseModel):
    total: int
    done: int
    failed: int
    skipped: int = 0


class Stage(BaseModel):
    stage: str = Field(examples=["Round 2, 1,200 views"])
    done: int = Field(0, description="Of this stage.")
    total: int = Field(0, description="Of this stage; 0 if that is not known.")
    share: float = Field(0, description="Of the whole job, from 0 to 1. An estimate.")


class Job(BaseModel):
    id: str
    kind: str
    status: Status
    encoder: str
    encoder_digest: str
    method: str | None = None
    counts: Counts
    progress: Stage | None = Field(None, description="Only of a training, while it runs.")
    queries: int = Field(description="Billed so far: inputs answered, or their draws or views.")
    compute_seconds: float = 0.0
    created_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None = Field(description="When the results are removed.")
    metadata: dict[str, Any]
    error: str | None
    summary: dict[str, Any] | None
    results: ResultPage | None = Field(None, description="Only after `Prefer: wait`.")

    @property
    def ended(self) -> bool:
        return self.status not in ACTIVE_STATUSES


class JobList(BaseModel):
    data: list[Job]
    next: str | None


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
