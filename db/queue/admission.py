"""Admitting a new job: its quotas, its inputs, and the row that it starts with."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, insert

from db.catalog import classifiers
from db.customers import quotas
from db.customers.accounts import Caller
from db.database import new_id, now
from db.idempotency import Idempotency
from db.queue.jobs import OPTIONS_APART, free_key
from db.rows import EncoderRow, JobRow
from db.storage import uploads
from db.storage.blocks import Block
from db.tables import job_options, jobs
from kinds.planning import JobPlan
from reaas.schemas import Limits

BULKY_OPTION_BYTES = 16 << 10  # a job's row is read at every poll, and rewritten at every chunk

_ADD_JOB = insert(jobs)
_COUNTERS = ("done", "failed", "skipped", "queries", "compute_seconds", "result_bytes")


@dataclass(frozen=True)
class NewJob:
    plan: JobPlan
    encoder: EncoderRow
    metadata: dict[str, Any]
    webhook_url: str | None
    inputs: str | Sequence[Block]  # an upload's id, or the request's own inputs
    queue: str
    idempotency: Idempotency | None
    withheld: bool = False  # see `db.queue.withheld_jobs`


def admit_job(connection: Connection, caller: Caller, new: NewJob, limits: Limits) -> JobRow:
    """Under the account's lock, store a job and its inputs, or raise why it cannot be accepted."""
    account_id, plan, encoder = caller.account_id, new.plan, new.encoder
    if plan.classifier_id:
        classifiers.hold_classifier(connection, account_id, plan.classifier_id)
    seconds = sum(span.seconds for span in plan.spans)
    options, bulky = _set_apart(plan.options)
    own = [] if isinstance(new.inputs, str) else new.inputs
    stored_bytes = plan.result_bytes + len(bulky) + sum(block.stored_bytes for block in own)
    standing = quotas.read_standing(connection, account_id)
    quotas.admit_work(standing, plan.queries, seconds, limits)
    quotas.admit_bytes(standing, stored_bytes, limits)
    if isinstance(new.inputs, str):
        upload_id = uploads.get_upload(connection, account_id, new.inputs, hold=True).id
    else:
        upload_id = uploads.store_inline(connection, account_id, encoder.modality, own)
    row: dict[str, Any] = {
        "id": new_id("job"),
        "account_id": account_id,
        "key_id": caller.key_id,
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
        "tally": {},
        "stored_bytes": stored_bytes,
        "withheld": new.withheld,
        "classifier_id": plan.classifier_id,
        "reserved_queries": plan.queries,
        "reserved_seconds": seconds,
        "pace": plan.pace,
        "retention_seconds": limits.retention_days * 86400,
        "created_at": now(),
    }
    connection.execute(_ADD_JOB, row | free_key(connection, account_id, new.idempotency))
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
