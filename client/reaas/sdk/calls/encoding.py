"""The jobs that an encoder answers by itself."""

import operator
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from reaas import schemas
from reaas.data import Dataset, Source, open_dataset
from reaas.errors import ReaasError
from reaas.schemas.synonyms import Synonyms
from reaas.sdk.calls.connection import Connection, warned
from reaas.sdk.calls.inline import submit_small
from reaas.sdk.jobs import Job
from reaas.sdk.origin import origin_of
from reaas.sdk.results import Results
from reaas.verification.submission import Negatives, Verification, submit_verification

DrawCounts = Iterable[int | None]


class EncodingCalls(Connection):
    def features(
        self, inputs: Source, *, encoder: str | None = None, resume: str | Path | None = None
    ) -> np.ndarray:
        """Return inputs x dimension float32 values. A bad input gives NaN and a warning.

        With a path as `resume`, calling again after an interruption pays for nothing twice.
        """
        dataset = open_dataset(inputs)
        if resume is None and (job := self._submit_small("features", dataset, encoder)):
            return warned(job.finish("Features")).require_features()
        dataset, chosen = self._open(dataset, encoder)
        with self.session(resume) as session:
            results = session.run("Features", "features", dataset, chosen)
        return warned(results).require_features()

    def f2iperturb(
        self,
        inputs: Source,
        feature_radii: Iterable[float | None],
        *,
        encoder: str | None = None,
        method: str | None = None,
        resume: str | Path | None = None,
    ) -> np.ndarray:
        """Return each input's certified radius: L2 in its own pixels, or a number of words.

        A feature radius of None skips its input, free of charge. That, or a bad input, gives NaN.
        """
        dataset, radii = open_dataset(inputs), _as_radii(feature_radii)
        small = "f2iperturb", dataset, encoder, origin_of(feature_radii), radii
        if resume is None and (job := self._submit_small(*small, method=method)):
            results = job.finish("Radii")
            for warning in (job.states[0].summary or {}).get("warnings", ()):
                warnings.warn(warning, stacklevel=2)
            return warned(results).column("radius")
        dataset, chosen = self._open_for_radii(dataset, encoder, feature_radii)
        with self.session(resume) as session:
            results = session.run("Radii", "f2iperturb", dataset, chosen, radii, method=method)
        return warned(results).column("radius")

    def samples(
        self,
        inputs: Source,
        sigma: float,
        count: int | DrawCounts | None = None,
        *,
        counts: DrawCounts | None = None,
        encoder: str | None = None,
        resume: str | Path | None = None,
    ) -> Results:
        """The features of noisy copies of each image. Each draw is one query.

        Give a `count` of draws per image, or `counts` with one for each, where None skips it. The
        result's `samples` has a draws x dimension array or None for each, and `column("scale")`
        turns a radius at the encoder's size into one in the image. The service keeps no copy.
        """
        dataset, chosen = self._open(inputs, encoder)
        draws = _as_counts(count, counts, len(dataset))
        with self.session(resume) as session:
            session.discard_jobs()
            results = session.run("Draws", "samples", dataset, chosen, draws, sigma=float(sigma))
        return warned(results)

    def verify(
        self,
        inputs: Source,
        *,
        encoder: str | None = None,
        negatives: Negatives = None,
        epsilon: float | None = None,
        verifier: str | None = None,
        resume: str | Path | None = None,
        **fields: Any,
    ) -> Verification:
        """RVCL: each image's certified L-infinity radii, or with `epsilon` its verdicts.

        `negatives` is a count to draw, "adversarial", or a list of images for each input. `fields`
        are the route's others; `classifier` may be a linear head, with `labels` as its classes.
        """
        dataset, chosen = self._open(inputs, encoder)
        fields |= {"negatives": negatives, "epsilon": epsilon, "verifier": verifier}
        with self.session(resume) as session:
            job = submit_verification(session, dataset, chosen, fields)
            verification = Verification.of(job.wait(label="Verifying"))
        warned(verification)
        return verification

    def submit_features(
        self,
        inputs: Source,
        *,
        encoder: str | None = None,
        webhook_url: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Job:
        dataset, chosen = self._open(inputs, encoder)
        with self.session() as session:
            return session.submit(
                "features", dataset, chosen, webhook_url=webhook_url, metadata=metadata
            )

    def submit_f2iperturb(
        self,
        inputs: Source,
        feature_radii: Iterable[float | None],
        *,
        encoder: str | None = None,
        method: str | None = None,
        attack: bool = False,
        sign: bool = False,
        webhook_url: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Job:
        """With `sign`, each result has a `certificate`."""
        dataset, chosen = self._open_for_radii(inputs, encoder, feature_radii)
        fields: dict[str, Any] = {"method": method, "attack": attack, "webhook_url": webhook_url}
        fields["sign"] = sign or None  # an older service knows no such field
        with self.session() as session:
            radii = _as_radii(feature_radii)
            return session.submit("f2iperturb", dataset, chosen, radii, metadata=metadata, **fields)

    def submit_samples(
        self,
        inputs: Source,
        sigma: float,
        count: int | DrawCounts | None = None,
        *,
        counts: DrawCounts | None = None,
        encoder: str | None = None,
        webhook_url: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Job:
        """Its results count towards the account's storage, until `Job.delete` or their expiry."""
        dataset, chosen = self._open(inputs, encoder)
        draws = _as_counts(count, counts, len(dataset))
        fields: dict[str, Any] = {"webhook_url": webhook_url, "metadata": metadata}
        with self.session() as session:
            return session.submit("samples", dataset, chosen, draws, sigma=float(sigma), **fields)

    def submit_verify(self, inputs: Source, *, encoder: str | None = None, **fields: Any) -> Job:
        """Takes what `verify` takes, and `webhook_url` and `metadata`."""
        dataset, chosen = self._open(inputs, encoder)
        with self.session() as session:
            return submit_verification(session, dataset, chosen, fields)

    def synonyms(self, text: str, *, encoder: str | None = None) -> Synonyms:
        """Return the words that a text encoder reads, each with its synonyms. Free of charge."""
        body = {"text": text, "encoder": encoder}
        return self.transport.fetch(Synonyms, "POST", "/v1/synonyms", json=body)

    def _submit_small(
        self,
        kind: str,
        dataset: Dataset,
        encoder: str | None,
        origin: str | None = None,
        arguments: list[Any] | None = None,
        **fields: Any,
    ) -> Job | None:
        """One request, unless `_open_for_radii` may have something to say before it is paid for."""
        key = encoder or origin, dataset.modality
        named = self._digests.get(key, key[0])
        seen = self._seen.get(named or "")
        if origin not in (None, named) or (kind == "f2iperturb" and seen and seen.useless_radii):
            return None
        request = self.transport, self.progress, kind, dataset, arguments
        if job := submit_small(*request, encoder=named, **fields):
            self._digests[key] = job.states[0].encoder_digest
        return job

    def _open_for_radii(
        self, inputs: Source, encoder: str | None, feature_radii: object
    ) -> tuple[Dataset, schemas.Encoder]:
        dataset, chosen = self._open(inputs, encoder, origin_of(feature_radii))
        if chosen.useless_radii:
            warnings.warn(chosen.useless_radii, stacklevel=3)
        return dataset, chosen

    def _open(
        self, inputs: Source, encoder: str | None, origin: str | None = None
    ) -> tuple[Dataset, schemas.Encoder]:
        """`origin` is the digest of the encoder whose features gave the feature radii."""
        dataset = open_dataset(inputs)
        chosen = self.encoder(encoder or origin, dataset.modality)
        if origin not in (None, chosen.digest):
            raise ReaasError(f"these feature radii are for encoder {origin}, not {chosen.name}")
        return dataset, chosen


def _as_radii(feature_radii: Iterable[float | None]) -> list[float | None]:
    try:
        return [None if radius is None else float(radius) for radius in feature_radii]
    except (TypeError, ValueError):
        raise ReaasError("feature_radii must be a list with a number or None an input") from None


def _as_counts(count: Any, counts: DrawCounts | None, inputs: int) -> list[int | None]:
    if (count is None) == (counts is None):
        raise ReaasError("give either count or counts")
    given = count if counts is None else counts
    try:
        each = given if isinstance(given, Iterable) else [given] * inputs
        return [None if draws is None else operator.index(draws) for draws in each]
    except TypeError:
        raise ReaasError("a count of draws must be a whole number") from None
