"""How an account's recent work compared with its estimates, which its next ones are scaled by.

Each account learns alone, so that its odd inputs change nobody else's chunks or reservations.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, bindparam, select

from db.database import now, upsert
from db.rows import JobRow
from db.statements import Statement
from db.tables import paces

LEAST, MOST = 0.5, 100.0
NOTICEABLE_SECONDS = 0.05
PRIOR_SECONDS = 1.0  # of work that went as estimated, so that one slow start means little
KEPT_SHARE, FORGOTTEN_AFTER = 0.9, timedelta(days=1)

_READ = Statement(
    select(paces).where(
        paces.c.account_id == bindparam("account_id"), paces.c.learnt_at > bindparam("since")
    )
)


@Statement
def _learn(dialect: str) -> Any:
    new = upsert(dialect, paces)
    sums = {it: paces.c[it] * KEPT_SHARE + new.excluded[it] for it in ("estimated", "measured")}
    return new.on_conflict_do_update(
        index_elements=paces.primary_key.columns, set_=sums | {"learnt_at": new.excluded.learnt_at}
    )


def ask_paces(connection: Connection, account_id: int) -> Callable[[str, str, str | None], float]:
    """The query goes with the connection's next. Gives a pace by digest, kind and method."""
    reply = _READ.send(connection, account_id=account_id, since=now() - FORGOTTEN_AFTER)

    def pace_of(digest: str, kind: str, method: str | None) -> float:
        for row in reply.rows:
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
        _learn.send(connection, account_id=job.account_id, **work, **sums, learnt_at=now())
