"""A training's steps. It has either one step or one unfinished purchase, and never both.

A step is a chunk that runs the pipeline from its start, on what has been bought and fitted so far.
A purchase is an ordinary job, which nobody sees: a child of the training. The transaction that
ends a step stores what it fitted and makes the next purchase, and the one that ends the purchase
adds the next step. So nothing waits in a worker, and a crash repeats no purchase.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select, update

from db.catalog import classifiers
from db.customers import quotas, usage
from db.database import now
from db.queue import fairness, lifecycle
from db.queue.jobs import NewJob, store_job
from db.rows import ChunkRow, JobRow
from db.storage import results
from db.storage.encoder_files import StoredFile
from db.storage.job_files import keep_job_files
from db.tables import jobs
from reaas.schemas import Limits


@dataclass(frozen=True)
class Purchase:
    id: str
    label: str
    job: NewJob


@dataclass(frozen=True)
class Step:
    """What a step leaves behind."""

    seconds: float  # in all
    new_seconds: float  # of work that no earlier step had done. Only these are billed.
    files: Mapping[str, StoredFile]


@dataclass(frozen=True)
class Ending:
    summary: dict[str, Any]
    parts: Sequence[results.ResultPart]
    error: str | None = None
    version: classifiers.NewVersion | None = field(default=None, repr=False)


def find_purchase(connection: Connection, purchase_id: str) -> JobRow | None:
    row = connection.execute(select(jobs).filter_by(id=purchase_id)).first()
    return JobRow.of(row) if row else None


def show_stage(connection: Connection, job_id: str, stage: str, done: int, total: int) -> None:
    active = update(jobs).filter_by(id=job_id, finished_at=None)
    connection.execute(active.values(progress={"stage": stage, "done": done, "total": total}))


def pause_training(
    connection: Connection, chunk: ChunkRow, step: Step, purchase: Purchase | None
) -> bool:
    """Make the purchase that the step lacked, or else add the next step. False if fenced off."""
    if (job := _settle(connection, chunk, step)) is None:
        return False
    if purchase is None:
        lifecycle.add_step(connection, job)
        return True
    # The purchase takes its reservation from the training's, which was made for the dearest case.
    plan = purchase.job.plan
    if (excess := plan.queries - job.reserved_queries) > 0:
        quotas.admit_to_quotas(quotas.read_standing(connection, job.account_id), excess, 0)
    own = {"id": purchase.id, "parent_id": job.id}
    child = store_job(connection, job.account_id, job.key_id, purchase.job, 0, **own)
    lifecycle.add_chunks(connection, child, purchase.job.queue, plan.spans, plan.bulk)
    quotas.add_holding(connection, job.account_id, quotas.Holding.of(child))
    changes: dict[str, Any] = {
        name: max(getattr(job, name) - getattr(child, name), 0)
        for name in ("reserved_queries", "reserved_seconds", "stored_bytes")
    }
    changes["progress"] = {"stage": purchase.label, "done": 0, "total": child.total}
    lifecycle.change_job(connection, job, changes)
    return True


def finish_training(
    connection: Connection, chunk: ChunkRow, step: Step, ending: Ending, limits: Limits
) -> bool:
    """End the job and host its head, both or neither. Raises if the head cannot be hosted."""
    if (job := _settle(connection, chunk, step)) is None:
        return False
    entries = [entry for part in ending.parts for entry in part.entries]
    done, summary = sum(map(results.is_answered, entries)), ending.summary
    stored = sum(results.store_part(connection, job.id, part) for part in ending.parts)
    changes = {
        "status": "failed" if ending.error else "succeeded",
        "error": ending.error,
        "summary": summary,
        "done": done,
        "failed": len(entries) - done,
        "result_bytes": stored + sum(file.bytes for file in step.files.values()),
        **{name: summary[name] for name in ("encoder", "encoder_digest", "method")},
    }
    lifecycle.end_job(connection, job, changes)
    if ending.version:
        classifiers.add_version(connection, job.account_id, ending.version, limits)
    return True


def fail_training(connection: Connection, chunk: ChunkRow, step: Step, error: str) -> bool:
    """For its data's sake, so the step is billed."""
    if job := _settle(connection, chunk, step):
        lifecycle.end_job(connection, job, {"status": "failed", "error": error})
    return job is not None


def _settle(connection: Connection, chunk: ChunkRow, step: Step) -> JobRow | None:
    """Pass the fence, bill the step, and keep its files."""
    quotas.lock_account(connection, chunk.account_id)
    if (job := lifecycle.take_chunk(connection, chunk, step.new_seconds)) is None:
        return None
    usage.record_usage(connection, job, chunk.start, 0, step.new_seconds, now())
    fairness.correct_turn(connection, chunk.queue, job.account_id, step.seconds - chunk.seconds)
    keep_job_files(connection, job.id, step.files)
    changes = {"status": "running", "compute_seconds": job.compute_seconds + step.new_seconds}
    return lifecycle.change_job(connection, job, changes | {"tally": {"steps": chunk.stop}})
