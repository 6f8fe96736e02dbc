"""Hosting a head, and asking it for labels."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reaas import schemas
from reaas.data import Dataset, Source, open_dataset
from reaas.errors import ReaasError
from reaas.schemas.classifiers import HEAD_FILE, name_error
from reaas.sdk.calls.connection import Connection, warned
from reaas.sdk.calls.inline import submit_small
from reaas.sdk.hosted.predictions import Predictions, rows_reference
from reaas.sdk.jobs import Job
from reaas.sdk.session import Session


class ClassifierCalls(Connection):
    def predict(
        self,
        classifier: str,
        inputs: Source,
        *,
        radius: float | None = None,
        max_draws: int | None = None,
        method: str | None = None,
        resume: str | Path | None = None,
    ) -> Predictions:
        """Each input's label, radius and signed certificate. A bad input gives a warning.

        By noise, drawing stops once `radius` is proven or out of reach, or at `max_draws`.
        """
        dataset = open_dataset(inputs)
        fields = _fields(dataset, radius, max_draws, method)
        small = self.transport, self.progress, "predictions", dataset
        if resume is None and (job := submit_small(*small, classifier=classifier, **fields)):
            return warned(Predictions.of(job.finish("Predictions")))
        with self.session(resume) as session:
            results = self._submit(session, classifier, dataset, fields).finish("Predictions")
        return warned(Predictions.of(results))

    def submit_predict(
        self,
        classifier: str,
        inputs: Source,
        *,
        radius: float | None = None,
        max_draws: int | None = None,
        method: str | None = None,
        webhook_url: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Job:
        dataset = open_dataset(inputs)
        fields = _fields(dataset, radius, max_draws, method)
        fields |= {"webhook_url": webhook_url, "metadata": metadata}
        with self.session() as session:
            return self._submit(session, classifier, dataset, fields)

    def add_classifier(self, name: str, head: str | Path) -> schemas.Classifier:
        """Send a head to the service: its file, or the `out` folder of `certify`."""
        path = Path(head) / HEAD_FILE if Path(head).is_dir() else Path(head)
        if error := name_error(name):
            raise ReaasError(error)
        if not path.is_file():
            raise ReaasError(f"there is no {path}; give the --out of `reaas certify`")
        with suppress(AttributeError, OSError, ValueError):  # a head needs no summary
            if side := json.loads(path.with_name("summary.json").read_bytes()).get("resize"):
                self.progress.say(
                    f"Warning: this head was trained with --resize {side}. The service does not "
                    "repeat that. Radii hold for images as they are sent, but accuracy may differ."
                )
        headers = {"Content-Type": "application/octet-stream"}
        hosted = self.transport.fetch(
            schemas.Classifier, "PUT", _path(name), body=path.read_bytes, headers=headers
        )
        if hosted.digest != hashlib.sha256(path.read_bytes()).hexdigest():
            self.progress.say(
                f"The service sorted this head's words, whose order gave its training texts away. "
                f"Its answers are the same, but its version is not the SHA-256 of {path}."
            )
        return hosted

    def classifiers(self) -> list[schemas.Classifier]:
        return self.transport.fetch(schemas.ClassifierList, "GET", "/v1/classifiers").data

    def classifier(self, name: str) -> schemas.Classifier:
        """By its name, or by the digest of one version."""
        return self.transport.fetch(schemas.Classifier, "GET", _path(name))

    def delete_classifier(self, name: str) -> None:
        """Remove every version of a name, or one by its digest."""
        self.classifier(name)  # a repeated DELETE finds nothing, so its 404 cannot tell a typo
        self.transport.delete(_path(name))

    def signing_keys(self) -> dict[str, Any]:
        """The service's public keys, as in its `jwks.json`."""
        return self.transport.fetch(schemas.KeySet, "GET", "/.well-known/jwks.json").model_dump()

    def _submit(self, session: Session, name: str, dataset: Dataset, fields: dict[str, Any]) -> Job:
        """By digest, so that the jobs of split data use one version."""
        found = self.classifier(name)
        if found.modality != dataset.modality:
            raise ReaasError(f"{found.name} takes {found.modality}s, not {dataset.modality}s")
        encoder = self.encoder(found.encoder_digest, found.modality)
        return session.submit("predictions", dataset, encoder, classifier=found.digest, **fields)


def _fields(
    dataset: Dataset, radius: float | None, max_draws: int | None, method: str | None
) -> dict[str, Any]:
    if radius is not None and not 0 < radius < float("inf"):
        raise ReaasError(f"the radius must be a positive number, not {radius}")
    return {
        "radius": radius and float(radius),
        "max_draws": max_draws and int(max_draws),
        "method": method,
        "reference": rows_reference(dataset.ids),
    }


def _path(name: str) -> str:
    if not name.strip("."):  # which a URL would take for a folder
        raise ReaasError(f"there is no classifier {name!r}")
    return f"/v1/classifiers/{quote(name, safe='')}"
