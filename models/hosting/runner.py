"""Predictions. A bad input fails alone."""

import tempfile
from dataclasses import replace
from itertools import accumulate
from typing import Any

from kinds.base import SHARED_CHARGES
from models.encoder import AnyEncoder
from models.hosting.session import WorkerSession
from models.runners import ChunkRequest, ChunkResult
from reaas import schemas
from reaas.certification.heads import Head, load_head
from reaas.certification.keyed import derived_key
from reaas.certification.methods import CERTIFIER_NAMES, certifier_of
from reaas.certification.methods.options import CertifyOptions
from reaas.data import Dataset, RawInput
from reaas.data.dataset import one_by_one
from reaas.errors import InputError, NoAnswer
from reaas.words.tokeniser import TOKENISER_VERSION
from reaas.words.voters import find_voters

_OF_THE_INPUT = ("width", "height", "words", "cut_short")


def load_hosted_head(content: bytes) -> Head:
    """`kinds.heads` has checked the file."""
    with tempfile.NamedTemporaryFile(prefix="reaas-head-") as file:
        file.write(content)
        file.flush()
        head = load_head(file.name, certifiers=CERTIFIER_NAMES)
    return replace(head, settings=head.settings | {"proven_votes": True})


def run_predictions(encoder: AnyEncoder, request: ChunkRequest) -> ChunkResult:
    head, described = request.head, schemas.Encoder(**request.options["encoder"])
    request = replace(request, secret=derived_key(request.secret, head.certifier, described.digest))
    if head.certifier == "smoothing":
        head = replace(head, settings=head.settings | {"noise_key": request.secret})
    options = CertifyOptions(**request.options["asked"])
    certifier = certifier_of(head.certifier)(described, options, head.certifier)
    certifier.adopt(head)
    inputs = [_bounded(raw, request.limits.max_words, head) for raw in request.inputs]
    ids: list[str] = [*map(str, request.indices)]
    dataset = Dataset(ids, None, encoder.modality, one_by_one(inputs.__getitem__))  # type: ignore[arg-type]
    try:
        outcome = certifier.certify(
            WorkerSession(encoder, request, described.default_method), head, dataset
        )
    except NoAnswer as failure:
        return ChunkResult([failure.errors[i] for i in range(len(ids))], [{} for _ in ids])

    def answer(position: int, row: dict[str, Any]) -> dict[str, Any]:
        charged = certifier.charges(outcome, position)
        return {
            "label": row["prediction"],
            "radius": row["radius"],
            "threat": outcome.threat.name,
            "method": certifier.method,
            "failure_probability": outcome.failure_probability,
            "draws": row.get("draws", 0),
            "queries" if isinstance(charged, int) else SHARED_CHARGES: charged,
            **{name: row[name] for name in _OF_THE_INPUT if name in row},
        }

    rows = list(outcome.rows())
    values = [{} if row["error"] else answer(i, row) for i, row in enumerate(rows)]
    return ChunkResult([row["error"] for row in rows], values)


def _bounded(raw: RawInput, most: int, head: Head) -> RawInput:
    """The readers count words between spaces. Here "a,b,c" takes the time and memory of three."""
    if isinstance(raw, str) and len(raw) > most:
        tokeniser = head.settings["tokeniser"] if head.certifier == "edits" else TOKENISER_VERSION
        words = find_voters(raw, tokeniser)
        if any(count > most for count in accumulate(len(word.parts) for word in words)):
            return InputError(f"the text has more than {most:,} words or parts of words, the limit")
    return raw
