"""Withheld jobs, for callers that can use a job's results only whole, and only if they arrive.

Such a job runs like any other, but nothing of it is billed or can be read until it is collected.
"""

from datetime import datetime, timedelta

from sqlalchemy import Connection, or_, update

from db.customers import quotas, usage
from db.database import now
from db.queue.jobs import get_job
from db.rows import JobRow
from db.tables import jobs

UNCOLLECTED_LIFE = timedelta(hours=1)


def collect_job(connection: Connection, job: JobRow) -> None:
    """Bill a job that has ended, unless that has been done, and keep it as long as any other."""
    quotas.lock_account(connection, job.account_id)
    job = get_job(connection, job.account_id, job.id)
    if job.withheld:
        # Its reservation ended with it, and other jobs may have taken the room since.
        quotas.admit_to_quotas(quotas.read_standing(connection, job.account_id), job.queries, 0)
        usage.record_usage(connection, job, 0, job.queries, job.compute_seconds, now())
        expiry = now() + timedelta(seconds=job.retention_seconds)
        connection.execute(
            update(jobs).filter_by(id=job.id).values(withheld=False, expires_at=expiry)
        )


def free_key(connection: Connection, account_id: int, key: str, ended_before: datetime) -> None:
    """Let an idempotency key make a new job, if its last has been collected or never can be."""
    collected = ~jobs.c.withheld & (jobs.c.finished_at < ended_before)
    incomplete = jobs.c.finished_at.is_not(None) & (jobs.c.done < jobs.c.total)
    holder = update(jobs).filter_by(account_id=account_id, idempotency_key=key)
    connection.execute(holder.where(or_(collected, incomplete)).values(idempotency_key=None))
