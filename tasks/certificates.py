"""Signing a chunk's answers."""

import time
from collections.abc import Sequence
from typing import Any

from db.catalog.signing import current_signer
from db.database import Database
from db.queue.leases import Claim
from db.storage.results import is_answered
from kinds.registry import KINDS
from reaas.data import Batch
from reaas.data.digests import input_sha256


def add_certificates(
    database: Database, claim: Claim, inputs: Batch, entries: Sequence[dict[str, Any]]
) -> None:
    """Give each input that was answered its `certificate`."""
    job, span, kind = claim.job, claim.chunk, KINDS[claim.job.kind]
    signer, arguments = current_signer(database), span.arguments or [None] * len(entries)
    shared = {"kind": job.kind, "job": job.id, "count": job.total, "iat": int(time.time())}
    shared |= {"encoder": job.encoder, "encoder_digest": job.encoder_digest}
    for position, entry in enumerate(entries):
        if is_answered(entry):
            own = {"index": span.start + position, "input_id": entry["id"]}
            own["input_sha256"] = input_sha256(inputs[position])
            claims = kind.claims(job.options, arguments[position], entry)
            entry["certificate"] = signer.sign(claims | own | shared)
