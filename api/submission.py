"""Checking a job request against the service, and turning it into a job to store."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection, Row

from api import planning
from db import blocks, encoders, uploads, workers
from db.errors import Refusal, invalid
from db.idempotency import Idempotency
from db.lifecycle import NewJob
from reaas.data import RawInput, parse_input
from reaas.data.dataset import checked_ids, in_batches
from reaas.errors import DataError, InputError
from reaas.schemas import Input, JobRequest
from tasks.config import Config
from tasks.destinations import DestinationError, checked_addresses, parse_url


@dataclass(frozen=True)
class Source:
    inputs: str | list[blocks.Block]
    modality: str
    sizes: np.ndarray


def plan_job(
    connection: Connection,
    config: Config,
    account_id: int,
    request: JobRequest,
    idempotency: Idempotency | None,
) -> NewJob:
    if request.upload:
        upload = uploads.get_upload(connection, account_id, request.upload)
        source = Source(upload.id, upload.modality, np.frombuffer(upload.sizes, "<u4"))
    else:
        source = _inline_source(request.inputs or [], request.extra_inputs(), config)
    encoder = encoders.resolve_encoder(connection, request.encoder, source.modality)
    facts, count, arguments = encoder.facts, len(source.sizes), request.arguments()
    if arguments is not None and len(arguments) != count:
        message = f"there are {len(arguments):,} of these for {count:,} inputs"
        raise invalid(request.arguments_field or "inputs", message)
    method, cost = _choose_method(connection, request, encoder)
    if problem := request.problem(count, facts, config):
        raise invalid(*problem)
    cost = request.seconds_per_input(facts["costs"], cost)
    seconds = planning.estimate_seconds(facts, cost, source.sizes)
    return NewJob(
        kind=request.kind,
        method=method,
        encoder=encoder,
        options=request.options()
        | ({request.method_field: method} if request.method_field else {}),
        metadata=request.metadata,
        webhook_url=request.webhook_url,
        inputs=source.inputs,
        queue=planning.choose_queue(method, cost),
        spans=planning.cut(
            seconds, source.sizes, arguments, facts["dimension"], config.chunk_seconds
        ),
        idempotency=idempotency,
    )


def check_webhook_url(url: str, config: Config) -> None:
    try:
        with suppress(OSError):  # a name that does not resolve now may by the time of delivery
            checked_addresses(parse_url(url), config.webhook_allow)
    except DestinationError as error:
        raise invalid("webhook_url", str(error)) from None


def _inline_source(inputs: list[Input], extra: list[Input], config: Config) -> Source:
    if len(inputs) + len(extra) > config.max_inputs:
        message = (
            f"there are {len(inputs) + len(extra):,} inputs; the limit is {config.max_inputs:,}"
        )
        raise Refusal("too_large", message)
    try:
        ids = checked_ids([item.id for item in inputs])
    except DataError as error:
        raise invalid("inputs", str(error)) from None
    ids += [item.id or str(index) for index, item in enumerate(extra, len(inputs))]
    modality = "image" if inputs[0].text is None else "text"

    def parse(item: Input) -> RawInput:
        if (item.text is None) != (modality == "image"):
            return InputError(f"images and texts cannot be mixed; the first is {modality}")
        return parse_input(vars(item), config.reader_limits)

    batches = in_batches(map(parse, inputs + extra), blocks.BLOCK_BYTES)
    packed = list(blocks.pack_all(ids, batches, config.max_pixels))
    return Source(
        packed, modality, np.concatenate([block.sizes for block in packed])[: len(inputs)]
    )


def _choose_method(
    connection: Connection, request: JobRequest, encoder: Row
) -> tuple[str | None, float]:
    """The method, where the kind has them, and its seconds for an input."""
    costs, kind, field = encoder.facts["costs"], request.kind, request.method_field
    offered = [key.partition("/")[2] for key in costs if key.partition("/")[0] == kind]
    if not offered:
        raise invalid("encoder", f"{encoder.name!r} does not offer {request.route}")
    if field is None:
        return None, costs[kind]
    offered = [name for name in offered if name != "attack"]  # an extra, and no method
    method = getattr(request, field) or request.default_method(encoder.facts, offered)
    if method not in offered:
        raise invalid(field, f"{encoder.name!r} offers {', '.join(offered)}, and not {method!r}")
    if method in workers.unavailable_methods(connection):
        raise invalid(field, f"{method} is not installed on this service's workers")
    return method, costs[f"{kind}/{method}"]
