"""From a user's images, negatives and classifier to a verification job, and its results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from reaas import schemas
from reaas.data import Dataset, Source, open_dataset
from reaas.data.dataset import label_text
from reaas.errors import DataError, InputError, ReaasError
from reaas.sdk.jobs import Job
from reaas.sdk.journal import fingerprint
from reaas.sdk.packing import inline
from reaas.sdk.results import Results
from reaas.sdk.session import Session

_NEGATIVE_IN_A_NOTE = re.compile(r"(?<=features of negative )\S+")


@dataclass
class Verification(Results):
    """`summary` has ACR_CL or the instance accuracies; `values`, each image's own fields."""

    summary: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, label: str) -> "Verification":
        results = job.finish(label)
        results.require_an_answer()

        def real(name: str) -> str:
            return job.real_ids.get(name, name)

        for values in filter(None, results.values):
            values["negative_ids"] = [*map(real, values["negative_ids"])]
            if "note" in values:
                values["note"] = _NEGATIVE_IN_A_NOTE.sub(lambda name: real(name[0]), values["note"])
        return cls(**vars(results), summary=job.states[0].summary or {})


def submit_verification(
    session: Session,
    dataset: Dataset,
    encoder: schemas.Encoder,
    fields: dict[str, Any],
) -> Job:
    if dataset.modality != "image":
        raise DataError("only images can be verified")
    fields = {name: _plain(value) for name, value in fields.items() if value is not None}
    labels = fields.pop("labels", None)
    if hasattr(fields.get("classifier"), "classes"):
        head = fields["classifier"]
        fields["classifier"] = _as_classifier(head, encoder)
        labels = _class_indices(dataset.labels if labels is None else labels, head.classes)
    labels = None if labels is None else [_plain(label) for label in labels]
    if isinstance(fields.get("negatives"), Integral | float | str | None):
        # Negatives are drawn within a job, so the data cannot be split over several.
        job = session.submit("verifications", dataset, encoder, labels, whole=True, **fields)
        job.real_ids = dict(zip(session.sent_ids(dataset), dataset.ids, strict=True))
        return job
    inputs = dict(enumerate(_with_negatives(dataset, fields.pop("negatives"))))
    inputs, real_ids = _anonymous(inputs) if session.anonymous else (inputs, {})
    job = session.submit("verifications", dataset, encoder, labels, inputs=inputs, **fields)
    job.real_ids = real_ids
    return job


def _anonymous(inputs: dict[int, dict[str, Any]]) -> tuple[dict[int, Any], dict[str, str]]:
    """The inputs without ids, in the order of their contents, and their negatives' real ids."""
    for item in inputs.values():
        del item["id"]
    by_content = sorted(inputs, key=lambda place: fingerprint(inputs[place] | {"negatives": None}))
    real_ids: dict[str, str] = {}
    for position in by_content:
        for negative in inputs[position]["negatives"]:
            made_up = f"negative-{len(real_ids)}"
            real_ids[made_up], negative["id"] = negative["id"], made_up
    return {position: inputs[position] for position in by_content}, real_ids


def _plain(value: Any) -> Any:
    """A NumPy or torch scalar as JSON's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _with_negatives(dataset: Dataset, negatives: Sequence[Source]) -> list[dict[str, Any]]:
    if len(negatives) != len(dataset):
        raise DataError(f"there are {len(dataset):,} inputs and {len(negatives):,} negative lists")
    inputs = _as_inputs(dataset)
    for item, own in zip(inputs, negatives, strict=True):
        item["negatives"] = _as_inputs(open_dataset(own))
    return inputs


def _as_inputs(dataset: Dataset) -> list[dict[str, Any]]:
    inputs = []
    for name, raw in zip(dataset.ids, dataset, strict=True):
        try:
            inputs.append({"id": name, **inline(raw)})
        except InputError as error:
            raise DataError(f"input or negative {name!r}: {error}") from None
    return inputs


def _as_classifier(head: Any, encoder: schemas.Encoder) -> dict[str, Any]:
    import torch

    if head.kind != "linear":
        raise ReaasError(f"ACR_LE is for a linear head, and this one is {head.kind}")
    if head.encoder_digest not in (None, encoder.digest):
        raise ReaasError(f"the head was trained on another encoder than {encoder.name}")
    unit = torch.eye(head.graph.input_shape[0], dtype=torch.float64)
    biases = head.graph.forward(torch.zeros_like(unit[:1]))[0]
    return {"weights": (head.graph.forward(unit) - biases).T.tolist(), "biases": biases.tolist()}


def _class_indices(labels: Sequence[object] | None, classes: list[str]) -> list[int]:
    if labels is None:
        raise DataError("ACR_LE needs a label for each image, and these have none")
    rows = {name: row for row, name in enumerate(classes)}
    try:
        return [rows[label_text(_plain(label))] for label in labels]
    except KeyError as error:
        raise DataError(f"the label {error} is not one of the classifier's classes") from None
