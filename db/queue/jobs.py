"""Admitting a job, with its quotas and inputs, and reading it afterwards."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, bindparam, insert, or_, select, text

from db.catalog import classifiers
from db.customers import quotas
from db.customers.accounts import Caller
from db.database import key_columns, new_id, newest_first, now
from db.errors import not_found
from db.rows import EncoderRow, Idempotency, JobRow
from db.storage import uploads
from db.storage.blocks import Block
from db.tables import STORING_JOB, job_options, jobs
from kinds.planning import JobPlan
from reaas.schemas import Counts, Job, Limits, Stage

BULKY_OPTION_BYTES = 16 << 10  # a job's row is read at every poll, and rewritten at every chunk

_ADD_JOB = insert(jobs)
_COUNTERS = ("done", "failed", "skipped", "queries", "compute_seconds", "result_bytes")
IS_NO_PURCHASE = jobs.c.parent_id.is_(None)  # nobody sees those that a training makes
SHOWN = IS_NO_PURCHASE & or_(jobs.c.expires_at.is_(None), jobs.c.expires_at > bindparam("now"))
_VISIBLE = select(jobs).where(jobs.c.account_id == bindparam("account_id"), SHOWN)
_BY_ID = _VISIBLE.where(jobs.c.id == bindparam("id"))
_BY_KEY = _VISIBLE.where(jobs.c.idempotency_key == bindparam("key"))
OPTIONS_APART = "apart"  # among a job's options: the largest are in `job_options`
SELECTED = "selected"  # among them too: the indices in its upload, if it is for only some inputs
PURCHASE_MARK = "."  # a purchase's id is its training's, this, and more


@dataclass(frozen=True)
class NewJob:
    plan: JobPlan
    encoder: EncoderRow
    metadata: dict[str, Any]
    webhook_url: str | None
    inputs: str | Sequence[Block]  # an upload's id, or the request's own inputs
    queue: str
    idempotency: Idempotency | None
    withheld: bool = False  # see `db.queue.billing`
    test_upload: str | None = None
    summary: dict[str, Any] | None = None  # of a dry run, which ends as it is stored

    @property
    def seconds(self) -> float:
        return sum(span.seconds for span in self.plan.spans)

    @cached_property
    def options_apart(self) -> tuple[dict[str, Any], str]:
        return _set_apart(self.plan.options)

    @property
    def stored_bytes(self) -> int:
        own = [] if isinstance(self.inputs, str) else self.inputs
        bulky = self.options_apart[1]
        return self.plan.result_bytes + len(bulky) + sum(block.stored_bytes for block in own)


def admit_job(
    connection: Connection, caller: Caller, new: NewJob, standing: quotas.Standing, limits: Limits
) -> JobRow:
    """Under the account's lock, store a job and its inputs, or raise why it cannot be accepted."""
    account_id, plan = caller.account_id, new.plan
    if plan.classifier_id:
        classifiers.hold_classifier(connection, account_id, plan.classifier_id)
    quotas.admit_work(standing, plan.queries, new.seconds, limits)
    quotas.admit_bytes(standing, new.stored_bytes, limits)
    for upload_id in (new.inputs, new.test_upload):
        if isinstance(upload_id, str):
            uploads.get_upload(connection, account_id, upload_id, hold=True)
    return store_job(connection, account_id, caller.key_id, new, limits.retention_days * 86400)


def store_job(
    connection: Connection,
    account_id: int,
    key_id: str,
    new: NewJob,
    retention_seconds: float,
    **own: str,
) -> JobRow:
    """A training's purchase has its `own` id and parent."""
    plan, encoder, (options, bulky) = new.plan, new.encoder, new.options_apart
    if isinstance(new.inputs, str):
        upload_id = new.inputs
    else:
        upload_id = uploads.store_inline(connection, account_id, encoder.modality, new.inputs)
    row: dict[str, Any] = {
        "id": new_id("job"),
        "account_id": account_id,
        "key_id": key_id,
        "upload_id": upload_id,
        "kind": plan.kind,
        "method": plan.method,
        "encoder": encoder.name,
        "encoder_digest": encoder.digest,
        "modality": encoder.modality,
        "dimension": encoder.facts.dimension,
        "options": options,
        "metadata": new.metadata,
        "webhook_url": new.webhook_url,
        "status": "queued",
        "total": plan.spans[-1].stop,
        **dict.fromkeys(_COUNTERS, 0),
        **dict.fromkeys(("error", "summary", "finished_at", "expires_at")),
        **dict.fromkeys(("progress", "parent_id")),
        "test_upload_id": new.test_upload,
        "tally": {},
        "stored_bytes": new.stored_bytes,
        "withheld": new.withheld,
        "classifier_id": plan.classifier_id,
        "reserved_queries": plan.queries,
        "reserved_seconds": new.seconds,
        "pace": plan.pace,
        "retention_seconds": retention_seconds,
        "created_at": now(),
        **own,
    }
    connection.execute(_ADD_JOB, row | key_columns(new.idempotency))
    if bulky:
        connection.execute(insert(job_options), {"job_id": row["id"], "options": bulky})
    return JobRow(**row)


def _set_apart(options: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The options for the job's row, and the JSON of any that are too large for it."""
    bulky = {
        name: value
        for name, value in options.items()
        if len(json.dumps(value)) > BULKY_OPTION_BYTES
    }
    if not bulky:
        return options, ""
    return options | dict.fromkeys(bulky) | {OPTIONS_APART: True}, json.dumps(bulky)


def get_job(connection: Connection, account_id: int, job_id: str) -> JobRow:
    job = connection.execute(_BY_ID, {"account_id": account_id, "now": now(), "id": job_id}).first()
    if job is None:
        raise not_found("job", job_id)
    return JobRow.of(job)


def find_repeat(connection: Connection, account_id: int, idempotency: Idempotency) -> JobRow | None:
    wanted = {"account_id": account_id, "now": now(), "key": idempotency.key}
    holder = connection.execute(_BY_KEY, wanted).first()
    return JobRow.of(holder) if holder and idempotency.repeated(holder) else None


def all_options(connection: Connection, job: JobRow) -> dict[str, Any] | None:
    """What the job's runner is told. None if they went when the job ended."""
    if OPTIONS_APART not in job.options:
        return job.options
    bulky = connection.scalar(select(job_options.c.options).filter_by(job_id=job.id))
    return bulky and job.options | json.loads(bulky)


def list_jobs(
    connection: Connection, account_id: int, status: str | None, cursor: str | None, limit: int
) -> tuple[list[JobRow], str | None]:
    query = (_VISIBLE.filter_by(status=status) if status else _VISIBLE).params(
        account_id=account_id, now=now()
    )
    return newest_first(connection, JobRow, query, cursor, limit)


def largest_jobs(connection: Connection, account_id: int, limit: int) -> list[JobRow]:
    query = _VISIBLE.where(text(STORING_JOB)).order_by(jobs.c.stored_bytes.desc()).limit(limit)
    rows = connection.execute(query, {"account_id": account_id, "now": now()})
    return [JobRow.of(row) for row in rows]


def describe(job: JobRow) -> Job:
    is_free = job.withheld and not job.is_withdrawn
    described = Job(
        id=job.id,
        kind=job.kind,
        status=job.status,
        encoder=job.encoder,
        encoder_digest=job.encoder_digest,
        method=job.method,
        counts=Counts(total=job.total, done=job.done, failed=job.failed, skipped=job.skipped),
        queries=0 if job.withheld else job.queries,
        compute_seconds=0.0 if is_free else round(job.compute_seconds, 6),
        created_at=job.created_at,
        finished_at=job.finished_at,
        expires_at=job.expires_at,
        metadata=job.metadata,
        error=job.error,
        summary=job.summary,
    )
    if job.progress:
        share = job.queries / max(job.options["expected_queries"], 1)
        described.progress = Stage(**job.progress, share=min(share, 0.99))
    return described
