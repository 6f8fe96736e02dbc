"""`reaas.CertifiedClassifier`: the one pipeline as a scikit-learn estimator."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted

from reaas import schemas
from reaas.certification.answering import answer
from reaas.certification.labels import training_classes
from reaas.certification.methods import method_of, offered_methods
from reaas.certification.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.pipeline import train_best
from reaas.certification.purchases import TEST, Purchases, Service, buying_session
from reaas.certification.request import new_methods
from reaas.data import Dataset, open_dataset
from reaas.data.dataset import label_text
from reaas.data.inputs import input_sha256
from reaas.errors import DataError, InputError, refuse_to_replace
from reaas.schemas.classifiers import HEAD_FILE
from reaas.sdk.client import Client
from reaas.sdk.journal import fingerprint
from reaas.sdk.predictions import Predictions
from reaas.sdk.results import Results
from reaas.sdk.session import Session

# Noisy draws are not among them: a proof needs draws that its head has not learnt from.
_REPEATABLE_KINDS = ("features", "views")
# What has been bought through a client, for as long as that lives: one input's results by its key.
_BOUGHT: WeakKeyDictionary[Client, dict[str, Results]] = WeakKeyDictionary()


class CertifiedClassifier(ClassifierMixin, BaseEstimator):
    """Takes images, their paths, or texts. The parameters are the flags of `reaas certify`.

    `options` holds any others, such as {"sigma": 0.3}. Where the classifier declines, `predict`
    gives `declined_`, which is no class: "" among names, and -1 or less among numbers.
    Estimators that share a `client`, or have none, buy no input's features twice.
    """

    def __init__(
        self,
        threat: str | None = None,
        radius: float | str | None = None,
        encoder: str | None = None,
        client: Client | None = None,
        certifier: str | None = None,
        unknown: float | None = None,
        guard: object = None,
        seed: int | None = None,
        allow_restricted: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.threat = threat
        self.radius = radius
        self.encoder = encoder
        self.client = client
        self.certifier = certifier
        self.unknown = unknown
        self.guard = guard
        self.seed = seed
        self.allow_restricted = allow_restricted
        self.options = options

    def fit(self, X: Any, y: Any) -> Self:
        labels, flags = column_or_1d(y, warn=True), self.get_params(deep=False)
        del flags["client"]
        flags["guard"] = None if self.guard is None else label_text(self.guard)
        options = CertifyOptions.of(**(flags.pop("options") or {}), **flags)
        if options.resize or options.limit or options.data or options.head_from:
            raise DataError("an estimator takes its inputs as they are: resize or cut them first")
        if options.require:
            raise DataError("an estimator has no test data to require figures of: use `score`")
        data = open_dataset({"images": _inputs(X), "labels": labels})
        training_classes(data, data)
        candidates, remarks = new_methods(self._client, offered_methods(), options, data)
        for method in candidates:
            estimate = method.estimate(data, data.first(1))
            remarks += [*estimate.warnings, *estimate.forecasts]
        for remark in remarks:
            self._client.progress.say(remark)
        with self._service() as service:
            trained = train_best(service, candidates, data)
        self.encoder_ = trained.method.encoder
        self.head_ = replace(trained.head, encoder_digest=self.encoder_.digest)
        self.classes_ = np.unique(labels)
        is_numeric = self.classes_.dtype.kind in "biuf"
        self.declined_ = min(-1, int(self.classes_[0]) - 1) if is_numeric else ""
        self._options = trained.method.run
        return self

    def predict(self, X: Any) -> np.ndarray:
        predictions = self._answers(X).predictions
        by_name = {label_text(value): value for value in self.classes_.tolist()}
        return np.array([by_name.get(name or "", self.declined_) for name in predictions])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated chances, for declined inputs too. They are not proven."""
        outcome = self._answers(X)
        columns = {label_text(value): column for column, value in enumerate(self.classes_.tolist())}
        chances = np.zeros((len(outcome.test), len(columns)))
        chances[:, [columns[name] for name in self.head_.classes]] = outcome.chances
        chances[np.isnan(chances).any(axis=1)] = 1 / len(columns)  # such as a text without words
        return chances

    def certify(self, X: Any) -> Predictions:
        """Each input's `label`, `radius`, `guess` and so on, with classes by their names."""
        outcome = self._answers(X)
        shared = {"threat": outcome.threat.name, "failure_probability": outcome.failure_probability}
        rows = [row | shared | {"label": row["prediction"]} for row in outcome.rows()]
        return Predictions(outcome.test.ids, rows)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the head, for `reaas certify --from`, `reaas stress` or `reaas classifiers add`."""
        check_is_fitted(self)
        refuse_to_replace(Path(folder), overwrite)
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.head_.save(Path(folder) / HEAD_FILE)

    def publish(self, name: str) -> schemas.Classifier:
        """Host the head, which the provider then sees."""
        with tempfile.TemporaryDirectory() as folder:
            self.save(folder)
            return self._client.add_classifier(name, folder)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.two_d_array, inputs.three_d_array, inputs.string = False, True, True
        tags.non_deterministic = True  # by noise
        return tags

    @property
    def _client(self) -> Client:
        return self.client or _usual_client(*map(os.environ.get, ("REAAS_URL", "REAAS_API_KEY")))

    @contextmanager
    def _service(self) -> Iterator[Service]:
        with buying_session(self._client) as session:
            yield _Remembering(session, _BOUGHT.setdefault(self._client, {}))

    def _answers(self, X: Any) -> Outcome:
        check_is_fitted(self)
        head, inputs = self.head_, open_dataset(_inputs(X))
        if inputs.modality != self.encoder_.modality:
            raise DataError(f"it was fitted on {self.encoder_.modality}s, not {inputs.modality}s")
        method = method_of(head.certifier)(
            self.encoder_, self._options, head.certifier, head.settings
        )
        with self._service() as service:
            outcome = answer(method, Purchases(service, self.encoder_, TEST), head, inputs)
        if outcome.answers.errors:
            raise DataError(outcome.answers.failures()[0])
        return outcome


def _inputs(X: Any) -> Any:
    """A column of a data frame has an index of its own, and a tuple would be taken for a pair."""
    return X if isinstance(X, np.ndarray) or hasattr(X, "numpy") else list(X)


@cache
def _usual_client(url: str | None, key: str | None) -> Client:
    return Client(url, key)


@dataclass
class _Remembering:
    """A session that does not ask twice for what cannot have changed."""

    session: Session
    bought: dict[str, Results]

    def __post_init__(self) -> None:
        self.progress, self.journal = self.session.progress, self.session.journal

    def blocks(self, count: int, size: int) -> list[list[int]]:
        return self.session.blocks(count, size)

    def run(
        self,
        label: str,
        kind: str,
        dataset: Dataset,
        encoder: schemas.Encoder,
        arguments: Sequence[Any] | None = None,
        **fields: Any,
    ) -> Results:
        if kind not in _REPEATABLE_KINDS:
            return self.session.run(label, kind, dataset, encoder, arguments, **fields)
        request, results = fingerprint(kind, encoder.digest, fields), Results.blank(dataset.ids)
        keys = {}
        for position, raw in enumerate(dataset):
            argument = arguments[position] if arguments else ()
            if isinstance(raw, InputError):
                results.errors[position] = str(raw)
            elif argument is not None:
                keys[position] = fingerprint(request, input_sha256(raw), argument)
        new = {key: position for position, key in keys.items() if key not in self.bought}
        known = self.bought
        if missing := sorted(new.values()):
            own = arguments and [arguments[position] for position in missing]
            part = self.session.run(label, kind, dataset.select(missing), encoder, own, **fields)
            rows = {keys[position]: part.select([row]) for row, position in enumerate(missing)}
            self.bought.update((key, row) for key, row in rows.items() if not row.errors)
            known, results.queries = self.bought | rows, part.queries
        for position, key in keys.items():
            results.insert([position], replace(known[key], values=[{**known[key].values[0]}]))
        return results
