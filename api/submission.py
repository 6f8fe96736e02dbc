"""Accepting a job: finding its inputs and its encoder, planning it, and storing it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import structlog
from sqlalchemy import Connection

from api.routing import caller, parts
from api.trainings import new_training
from db.catalog import classifiers, encoders
from db.errors import Refusal, invalid
from db.queue import fairness, jobs, lifecycle, workers
from db.queue.jobs import NewJob
from db.rows import EncoderRow, Idempotency, JobRow
from db.storage import blocks, uploads
from kinds.base import JobKind
from kinds.planning import plan_job
from kinds.predictions import PredictionsKind
from kinds.registry import KINDS
from reaas.data import Dataset, RawInput, image_shape, parse_input
from reaas.data.dataset import checked_ids, filled_ids, one_by_one
from reaas.data.labels import checked_labels
from reaas.errors import DataError, InputError, ReaasError
from reaas.schemas import Input, JobRequest, PredictionsRequest, TrainingRequest
from reaas.schemas.trainings import LabelledInput
from tasks.config import Config
from tasks.queue import QUICK, SEARCH, wake
from tasks.webhooks import DestinationError, checked_addresses, parse_url


def submit_job(
    request: JobRequest, idempotency: Idempotency | None, withheld: bool = False
) -> JobRow:
    service = parts()
    if isinstance(request, TrainingRequest):
        if repeat := _repeated(idempotency):  # which spares reading its data again
            return repeat
        if request.inputs:
            return _submit_with_upload(request, request.inputs, idempotency)
    try:
        if request.webhook_url is not None:
            check_webhook_url(request.webhook_url, service.config)
        if isinstance(request, TrainingRequest):
            new = new_training(request, idempotency)
        else:
            with service.database.reading() as connection:
                new = _new_job(connection, service.config, request, idempotency, withheld)
    except ReaasError:
        # A repeat gets its job, though its upload or its encoder may be gone by now.
        if not (repeat := _repeated(idempotency)):
            raise
        job = repeat
    else:
        with service.database.writing() as connection:
            job = lifecycle.submit_job(connection, caller(), new, service.config)
        wake(service.celery, new.queue, unless_waiting=1)
    structlog.contextvars.bind_contextvars(job_id=job.id)
    return job


def fingerprint(kind: str, body: Any) -> str:
    return hashlib.sha256(json.dumps([kind, body], sort_keys=True).encode()).hexdigest()


def _repeated(idempotency: Idempotency | None) -> JobRow | None:
    if idempotency is None:
        return None
    with parts().database.reading() as connection:
        return jobs.find_repeat(connection, caller().account_id, idempotency)


def _submit_with_upload(
    request: TrainingRequest, inputs: list[LabelledInput], idempotency: Idempotency | None
) -> JobRow:
    """A training's own inputs become an upload, which only the job then keeps."""
    database, config, account_id = parts().database, parts().config, caller().account_id
    places = [f"input {index}" for index in range(len(inputs))]
    labels = checked_labels([item.label for item in inputs], places)
    dataset = replace(_parsed(inputs, [], config), labels=labels, name="inputs")
    upload = uploads.store_upload(database, account_id, dataset, config, None)
    try:
        uploaded = request.model_copy(update={"inputs": None, "upload": upload.id})
        return submit_job(uploaded, idempotency)
    finally:
        with database.writing() as connection:
            uploads.delete_upload(connection, account_id, upload.id)


def _new_job(
    connection: Connection,
    config: Config,
    request: JobRequest,
    idempotency: Idempotency | None,
    withheld: bool,
) -> NewJob:
    kind, pace_of = KINDS[request.kind], fairness.read_paces(connection, caller().account_id)
    inputs: str | list[blocks.Block]
    if request.upload:
        upload = uploads.get_upload(connection, caller().account_id, request.upload)
        inputs, modality = upload.id, upload.modality
        sizes, extra_sizes = uploads.read_sizes(connection, upload.id), np.empty(0)
    else:
        own = request.inputs or []
        dataset = _parsed(own, kind.extra_inputs(request), config, all_or_none=withheld)
        inputs, modality = list(blocks.pack_all(dataset, config.max_pixels)), dataset.modality
        stored_sizes = np.concatenate([block.sizes for block in inputs])
        sizes, extra_sizes = stored_sizes[: len(own)], stored_sizes[len(own) :]
    asked: JobKind[Any]
    if isinstance(request, PredictionsRequest):
        stored = _each_input(connection, inputs)
        encoder, asked = _predictions(connection, request, modality, sizes, stored)
    else:
        encoder = encoders.resolve_encoder(connection, request.encoder, modality, caller().account)
        asked = kind(request, encoder.facts)
    pace = pace_of(encoder.digest, request.kind, asked.method)
    plan = plan_job(asked, encoder.name, sizes, extra_sizes, config, config.chunk_seconds, pace)
    if kind.method_field and plan.method in workers.unavailable_methods(connection):
        message = f"{plan.method} is not installed on this service's workers"
        raise invalid(kind.method_field, message)
    queue = SEARCH if plan.is_slow else QUICK
    return NewJob(
        plan, encoder, request.metadata, request.webhook_url, inputs, queue, idempotency, withheld
    )


def _each_input(connection: Connection, inputs: str | list[blocks.Block]) -> Iterator[RawInput]:
    if isinstance(inputs, str):
        yield from uploads.read_each(connection, inputs)
    else:
        for block in inputs:
            yield from blocks.unpack(block.layout, block.content)


def _predictions(
    connection: Connection,
    request: PredictionsRequest,
    modality: str,
    sizes: np.ndarray,
    inputs: Iterator[RawInput],
) -> tuple[EncoderRow, PredictionsKind]:
    """The classifier chooses the encoder, which the account must still be allowed to see."""
    found = classifiers.get_classifier(connection, caller().account_id, request.classifier)
    if found.modality != modality:
        raise invalid("classifier", f"{found.name!r} takes {found.modality}, not {modality}")
    encoder = classifiers.encoder_of(connection, caller().account, found.head, "classifier")
    if request.encoder not in (None, encoder.name, encoder.digest):
        raise invalid("encoder", f"{found.name!r} was trained on {encoder.name}; leave this out")
    version = {"id": found.id, "name": found.name, "digest": found.digest}
    described = encoders.describe(encoder)
    return encoder, PredictionsKind(
        request, encoder.facts, version, found.head, described, sizes, found.bytes, inputs
    )


def check_webhook_url(url: str, config: Config) -> None:
    try:
        with suppress(OSError):  # a name that does not resolve now may by the time of delivery
            checked_addresses(parse_url(url), config.webhook_allow)
    except DestinationError as error:
        raise invalid("webhook_url", str(error)) from None


def _parsed(
    inputs: Sequence[Input], extra: list[Input], config: Config, all_or_none: bool = False
) -> Dataset:
    if len(inputs) + len(extra) > config.max_inputs:
        message = (
            f"there are {len(inputs) + len(extra):,} inputs; the limit is {config.max_inputs:,}"
        )
        raise Refusal("too_large", message)
    try:
        checked_ids([item.id for item in inputs])
    except DataError as error:
        raise invalid("inputs", str(error)) from None
    every, modality = [*inputs, *extra], inputs[0].modality

    def parse(item: Input) -> RawInput:
        if item.modality != modality:
            return InputError(f"images and texts cannot be mixed; the first is {modality}")
        return parse_input(vars(item), config.reader_limits)

    def read(index: int) -> RawInput:
        raw = parse(every[index])
        try:
            if all_or_none and not isinstance(raw, str):
                image_shape(raw, config.max_pixels)  # which also raises an error that it is given
        except InputError as error:
            # Where one bad input makes the rest worthless, and so free, none of them should run.
            raise invalid("input", f"input {index}: {error}") from None
        return raw

    return Dataset(filled_ids([item.id for item in every]), None, modality, one_by_one(read))
