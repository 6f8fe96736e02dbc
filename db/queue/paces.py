"""How an account's recent work compared with its estimates, which its next ones are scaled by.

Each account learns alone, so that its odd inputs change nobody else's chunks or reservations.
"""

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import Connection, bindparam, select, text

from db.database import now
from db.rows import JobRow
from db.tables import Moment, paces

LEAST, MOST = 0.5, 100.0
NOTICEABLE_SECONDS = 0.05
PRIOR_SECONDS = 1.0  # of work that went as estimated, so that one slow start means little
KEPT_SHARE, FORGOTTEN_AFTER = 0.9, timedelta(days=1)

_PACES = select(paces).where(
    paces.c.account_id == bindparam("account_id"), paces.c.learnt_at > bindparam("since")
)
_LEARN = text(f"""
    INSERT INTO paces (account_id, digest, kind, method, estimated, measured, learnt_at)
    VALUES (:account_id, :digest, :kind, :method, :estimated, :measured, :learnt_at)
    ON CONFLICT (account_id, digest, kind, method) DO UPDATE SET
        estimated = paces.estimated * {KEPT_SHARE} + excluded.estimated,
        measured = paces.measured * {KEPT_SHARE} + excluded.measured,
        learnt_at = excluded.learnt_at
""").bindparams(bindparam("learnt_at", type_=Moment))


def read_paces(connection: Connection, account_id: int) -> Callable[[str, str, str | None], float]:
    """Gives a pace by digest, kind and method."""
    recent = {"account_id": account_id, "since": now() - FORGOTTEN_AFTER}
    rows = connection.execute(_PACES, recent).all()

    def pace_of(digest: str, kind: str, method: str | None) -> float:
        for row in rows:
            if (row.digest, row.kind, row.method) == (digest, kind, method or ""):
                pace = (row.measured + PRIOR_SECONDS) / (row.estimated + PRIOR_SECONDS)
                return min(max(pace, LEAST), MOST)
        return 1.0

    return pace_of


def learn(connection: Connection, job: JobRow, estimated: float, measured: float) -> None:
    """From a chunk, whose estimate had been scaled by its job's pace."""
    if max(estimated, measured) >= NOTICEABLE_SECONDS:
        work = {"digest": job.encoder_digest, "kind": job.kind, "method": job.method or ""}
        sums = {"estimated": estimated / job.pace, "measured": measured}
        owner = {"account_id": job.account_id, "learnt_at": now()}
        connection.execute(_LEARN, owner | work | sums)
