"""A small call as one request: its inputs go inline, and its results come back with the job."""

import base64
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from reaas import schemas
from reaas.data import Dataset, RawInput
from reaas.data.dataset import MIB, size_of
from reaas.data.digests import netpbm_file
from reaas.errors import InputError
from reaas.progress import Progress
from reaas.sdk.jobs import Job, Piece
from reaas.sdk.transport import ServiceError, ServiceTransport

MOST_INPUTS, MOST_BYTES = 64, 8 * MIB
_BYTES_A_FLOAT = 160  # JSON takes about 20, and parsing them costs as much as this many of a file
_WAIT_SECONDS = 10  # after which a job is followed like any other, with its progress shown


def submit_small(
    transport: ServiceTransport,
    progress: Progress,
    kind: str,
    dataset: Dataset,
    arguments: Sequence[Any] | None = None,
    **fields: Any,
) -> Job | None:
    """None if the call is not small or is refused as it stands. Nothing has then been paid for.

    A session can take over: it fits the service's limits, and explains a refusal better.
    """
    request, inputs = schemas.JOB_KINDS[kind], _inline(dataset)
    if inputs is None:
        return None
    body = {"inputs": inputs, **{name: it for name, it in fields.items() if it is not None}}
    if arguments is not None and request.arguments_field:
        wanted = [it for it in arguments if it is not None]
        if not wanted or any(map(request.argument_error, wanted)):
            return None
        body[request.arguments_field] = arguments
    headers = {"Idempotency-Key": uuid.uuid4().hex, "Prefer": f"wait={_WAIT_SECONDS}"}
    try:
        state = transport.fetch(
            schemas.Job, "POST", f"/v1/{request.route}", json=body, headers=headers
        )
    except ServiceError as error:
        if error.status not in (413, 422):
            raise
        return None
    return Job(transport, progress, [Piece(state, [*range(len(inputs))])], dataset.ids, {}, kind)


def _inline(dataset: Dataset) -> list[dict[str, Any]] | None:
    if len(dataset) > MOST_INPUTS:
        return None
    inputs, total = [], 0
    for raw in dataset:
        is_float = isinstance(raw, np.ndarray) and raw.dtype != np.uint8
        total += _BYTES_A_FLOAT * np.size(raw) if is_float else size_of(raw)  # type: ignore[arg-type]
        if total > MOST_BYTES or isinstance(raw, InputError):
            return None
        inputs.append(raw)
    return [{"id": name, **_content(raw)} for name, raw in zip(dataset.ids, inputs, strict=True)]


def _content(raw: RawInput) -> dict[str, Any]:
    if isinstance(raw, np.ndarray):
        if raw.dtype != np.uint8:
            return {"pixels": raw.tolist()}
        raw = netpbm_file(raw)
    return {"image": base64.b64encode(raw).decode()} if isinstance(raw, bytes) else {"text": raw}
