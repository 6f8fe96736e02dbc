"""The steps of a run by SEaaS, and what they cost."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from reaas.certification.head import Head
from reaas.certification.method import Estimate, Fitted, Method
from reaas.certification.methods.bounds.mlp import EPOCHS
from reaas.certification.methods.bounds.smoothing import SELECTION_SAMPLES
from reaas.certification.methods.seaas import Options
from reaas.certification.methods.seaas.noise import PixelNoise, train_under_noise
from reaas.certification.methods.seaas.stacks import Stacks
from reaas.certification.options import AUTO
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.data import Dataset, open_dataset
from reaas.errors import ReaasError
from reaas.progress import Tick
from reaas.schemas.classifiers import HEAD_FILE
from reaas.sdk.session import Session

_JOB_VALUES = 2**23  # pixel values, which are bytes too


class Seaas(Method[Options]):
    declared, plain_queries = Options, 0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.run.encoder == AUTO:
            raise ReaasError("name one encoder; `reaas certify --encoder auto` can choose it")
        self._per_training_input = EPOCHS if self.options.training_noise else 1
        self._per_test_input = SELECTION_SAMPLES + self.options.samples
        self._stacks = cache(Stacks.of)

    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        trained, tested = len(self._stacks(train)) if train else 0, len(self._stacks(test))
        training, tests = self._per_training_input * trained, self._per_test_input * tested
        parts = f"{trained:,} training inputs x {self._per_training_input:,}"
        parts += f" + {tested:,} test inputs x {self._per_test_input:,}"
        rows = [
            ("That is", parts),
            ("`reaas certify`", f"would take {trained + 2 * tested:,} queries"),
        ]
        seconds = self.expected_seconds("features", training + tests, test)
        return Estimate(training, tests, seconds, rows=rows)

    def upload_bytes(self, train: Dataset | None, test: Dataset) -> int:
        def size(data: Dataset | None) -> int:
            return sum(stack.size for stack in self._stacks(data).pixels) if data else 0

        return self._per_training_input * size(train) + self._per_test_input * size(test)

    def fit(self, purchases: Purchases, data: Dataset) -> Fitted:
        journal = purchases.service.journal
        journal.save()
        # The run's secret, so that a resumed run sends the same images and finds their jobs.
        random = np.random.default_rng(int(journal.run, 16))
        stacks = self._stacks(data).shuffled(random)
        self._noise = PixelNoise(self.options.sigma, random, _JOB_VALUES)
        served = _ServedFeatures.of(purchases, "Training", self._per_training_input * len(stacks))
        copies = EPOCHS if self.options.training_noise else 0
        graph, classes = train_under_noise(
            served, stacks.pixels, stacks.labels, self._noise, copies
        )
        return Fitted(Head("mlp", self.name, classes, graph), stacks.errors)

    def certify(self, purchases: Purchases, head: Head, inputs: Dataset) -> Outcome:
        stacks = self._stacks(inputs).shuffled(self._noise.random)
        samples, alpha = self.options.samples, self.options.alpha
        served = _ServedFeatures.of(purchases, "Test", self._per_test_input * len(stacks))

        def classifier(images: Tensor) -> Tensor:
            return head.graph.forward(served(images).double())

        def certifier(pixels: np.ndarray) -> tuple[Tensor, Tensor]:
            return self._noise.certify(classifier, pixels, samples, alpha)

        outcome = stacks.certified(certifier, head.classes, alpha)
        prices = {
            "per_training_input": self._per_training_input,
            "per_test_input": self._per_test_input,
        }
        outcome.summary.update(queries=prices, sigma=self.options.sigma)
        return outcome

    def plain_features(self, purchases: Purchases, inputs: Dataset) -> None:
        """The baseline is the paper's, with nothing beside it."""

    def keep(self, out: Path, head: Head) -> None:
        """The baseline's head is not saved, and that of a replaced run must not pass for it."""
        (out / HEAD_FILE).unlink(missing_ok=True)


@dataclass
class _ServedFeatures:
    """The Feature-API as a network. The journal keeps the jobs of every block that was paid for."""

    purchases: Purchases
    tick: Tick
    total: int

    @classmethod
    def of(cls, purchases: Purchases, stage: str, total: int) -> "_ServedFeatures":
        return cls(purchases, purchases.service.progress.stage(f"{stage} queries"), total)

    def __call__(self, images: Tensor) -> Tensor:
        purchases, encoder = self.purchases, self.purchases.encoder
        pixels, journal = images.contiguous().numpy(), purchases.service.journal
        digest = hashlib.sha256(pixels.data).hexdigest()
        key = f"{purchases.spent.total()}-{encoder.digest[-8:]}-{digest[:16]}"
        with cast(Session, purchases.service).branch(key) as session:  # it is never hosted
            if key in journal.entries:
                results = session.job(*journal.entries[key].split()).results()
            else:
                job = session.submit("features", open_dataset(pixels), encoder)
                results = job.results()
                if results.errors:
                    raise ReaasError(f"a noisy image was not answered; {results.failures()[0]}")
                journal.record(key, " ".join(job.ids))
        purchases.spent[purchases.purpose] += results.queries
        self.tick(purchases.spent[purchases.purpose], self.total)
        return torch.from_numpy(results.require_features())


METHOD = Seaas
