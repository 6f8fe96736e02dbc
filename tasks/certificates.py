"""Signing a chunk's answers."""

import time
from collections.abc import Sequence
from typing import Any

from db.catalog.signing import current_signer
from db.database import Database
from db.queue.leases import Claim
from db.storage.results import is_answered
from kinds.registry import KINDS
from models.encoder import AnyEncoder
from models.runners import ChunkRequest
from reaas.data import Batch
from reaas.data.images import image_shape
from reaas.data.inputs import input_sha256
from reaas.schemas.classifiers import CERTIFICATE_VERSION

# The claims that a head's settings give, where it has them.
_OF_THE_HEAD = {
    "sigma": "sigma",
    "tokeniser": "tokeniser",
    "requested_radius": "radius",
    "unknown": "unknown",
    "guard": "guard",
}


def add_certificates(
    database: Database,
    claim: Claim,
    encoder: AnyEncoder,
    request: ChunkRequest,
    inputs: Batch,
    entries: Sequence[dict[str, Any]],
) -> None:
    """Give each input that was answered its `certificate`."""
    job, span, kind = claim.job, claim.chunk, KINDS[claim.job.kind]
    signer, arguments = current_signer(database), span.arguments or [None] * len(entries)
    shared: dict[str, Any] = {"version": CERTIFICATE_VERSION, "iat": int(time.time())}
    shared |= {"kind": job.kind, "job": job.id, "count": job.total}
    shared |= {"encoder": job.encoder, "encoder_digest": job.encoder_digest}
    shared |= _settings(encoder, request.head)
    for position, entry in enumerate(entries):
        if not is_answered(entry):
            continue
        own = {"index": span.start + position, "input_id": entry["id"]}
        own["input_sha256"] = input_sha256(inputs[position])
        if job.modality == "image":
            # The entry's sides are those of the upright image, which the header's may not be.
            own |= {"width": entry["width"], "height": entry["height"]}
            own["channels"] = image_shape(inputs[position], request.limits.max_pixels)[2]
        claims = kind.claims(job.options, arguments[position], entry)
        entry["certificate"] = signer.sign(shared | claims | own)


def _settings(encoder: AnyEncoder, head: Any) -> dict[str, Any]:
    """What a radius depends on. A head that splits texts itself overrules the encoder's way."""
    lexicon = getattr(encoder, "lexicon", None)
    found = {} if lexicon is None else {"tokeniser": lexicon.tokeniser}
    settings = head.settings if head else {}
    return found | {
        name: settings[setting] for name, setting in _OF_THE_HEAD.items() if setting in settings
    }
