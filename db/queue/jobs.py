"""Reading jobs."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, or_, select, text

from db.database import newest_first, now
from db.errors import not_found
from db.idempotency import Idempotency, key_freer
from db.rows import JobRow
from db.tables import STORING_JOB, job_options, jobs
from reaas.schemas import Counts, Job

UNEXPIRED = or_(jobs.c.expires_at.is_(None), jobs.c.expires_at > bindparam("now"))
_VISIBLE = select(jobs).where(jobs.c.account_id == bindparam("account_id"), UNEXPIRED)
_BY_ID = _VISIBLE.where(jobs.c.id == bindparam("id"))
_BY_KEY = _VISIBLE.where(jobs.c.idempotency_key == bindparam("key"))
OPTIONS_APART = "apart"  # among a job's options: the largest are in `job_options`

free_key = key_freer(jobs)


def get_job(connection: Connection, account_id: int, job_id: str) -> JobRow:
    job = connection.execute(_BY_ID, {"account_id": account_id, "now": now(), "id": job_id}).first()
    if job is None:
        raise not_found("job", job_id)
    return JobRow.of(job)


def find_repeat(connection: Connection, account_id: int, idempotency: Idempotency) -> JobRow | None:
    wanted = {"account_id": account_id, "now": now(), "key": idempotency.key}
    holder = connection.execute(_BY_KEY, wanted).first()
    return JobRow.of(holder) if idempotency.repeated(holder) else None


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
    return Job(
        id=job.id,
        kind=job.kind,
        status=job.status,
        encoder=job.encoder,
        encoder_digest=job.encoder_digest,
        method=job.method,
        counts=Counts(total=job.total, done=job.done, failed=job.failed, skipped=job.skipped),
        queries=0 if job.withheld else job.queries,
        compute_seconds=0.0 if job.withheld else round(job.compute_seconds, 6),
        created_at=job.created_at,
        finished_at=job.finished_at,
        expires_at=job.expires_at,
        metadata=job.metadata,
        error=job.error,
        summary=job.summary,
    )
