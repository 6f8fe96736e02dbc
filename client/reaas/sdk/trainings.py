"""Training on the service: sending labelled data, and fetching the files of the run."""

import json
import tempfile
from pathlib import Path
from typing import IO, Any

from reaas import schemas
from reaas.data import Dataset, Source, open_dataset
from reaas.errors import InputError, ReaasError
from reaas.progress import Progress
from reaas.schemas.classifiers import HEAD_FILE, name_error
from reaas.sdk.jobs import Job, job_path
from reaas.sdk.packing import inline
from reaas.sdk.session import Session
from reaas.sdk.transport import ServiceError, ServiceTransport

# By the file's name.
_ROUTES = {
    "report.html": "report",
    **{name: f"files/{name}" for name in ("results.csv", "suspects.csv", "summary.json")},
}


def submit_training(
    session: Session, classifier: str, data: Source, test: Source, fields: dict[str, Any]
) -> Job:
    if error := name_error(classifier):
        raise ReaasError(error)
    progress = session.progress
    sets = {
        "upload": open_dataset(data, split=None if test is None else "train", progress=progress)
    }
    sets["upload"].required_labels("the training data")
    if test is not None:
        sets["test_upload"] = open_dataset(test, split="test", progress=progress)
    files = {
        field: (dataset.name, _labelled_lines(dataset, progress)) for field, dataset in sets.items()
    }
    return session.submit_files("trainings", files, classifier=classifier, **fields)


def save_training(transport: ServiceTransport, job: schemas.Job, out: Path) -> None:
    """Fill a folder as `reaas certify` would. There is a head only if it was hosted."""
    assert job.summary is not None
    out.mkdir(parents=True, exist_ok=True)
    (out / HEAD_FILE).unlink(missing_ok=True)
    paths = {name: f"{job_path(job.id)}/{route}" for name, route in _ROUTES.items()}
    if job.summary["hosted_as"]:
        paths = {HEAD_FILE: f"/v1/classifiers/{job.summary['classifier_digest']}/head"} | paths
    for name, path in paths.items():
        try:
            (out / name).write_bytes(transport.send("GET", path).content)
        except ServiceError as error:
            if (name, error.status) != ("suspects.csv", 404):  # not every run has one
                raise
            (out / name).unlink(missing_ok=True)


def _labelled_lines(dataset: Dataset, progress: Progress) -> IO[bytes]:
    """JSON Lines, the one form of upload that holds any input with its id and label."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the session closes it)
    for position, raw in enumerate(dataset):
        record = {"id": dataset.ids[position], "label": dataset.labels and dataset.labels[position]}
        if isinstance(raw, InputError):  # it is sent empty, and so counts as failed
            progress.say(f"Not read: input {record['id']!r}: {raw}")
        else:
            record |= inline(raw)
        file.write(json.dumps(record).encode() + b"\n")
    return file
