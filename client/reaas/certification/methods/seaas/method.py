"""SEaaS: noise on the pixels, with every noisy image a query. `reaas seaas` runs it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reaas import schemas
from reaas.certification.heads import Head
from reaas.certification.heads.mlp import EPOCHS
from reaas.certification.heads.smoothing import SELECTION_SAMPLES, check_sampling
from reaas.certification.methods.certifier import Bill, Certifier
from reaas.certification.methods.options import AUTO, CertifyOptions
from reaas.certification.methods.seaas.noise import PixelNoise, check_sigma, train_under_noise
from reaas.certification.methods.seaas.stacks import Stacks
from reaas.certification.outcome import Outcome
from reaas.certification.threats import THREATS
from reaas.data import Dataset, open_dataset
from reaas.errors import ReaasError
from reaas.progress import Tick
from reaas.sdk.results import Results
from reaas.sdk.session import Session

_JOB_VALUES = 2**23  # pixel values, which are bytes too


class Seaas(Certifier):
    """Not among CERTIFIERS: its bill is so large that its own command asks first."""

    names = ("seaas",)
    takes = ("sigma", "samples", "alpha", "training_noise")
    threat, template, journal = THREATS["l2"], "certifiers/seaas.html", "seaas"

    def __init__(self, encoder: schemas.Encoder, options: CertifyOptions, name: str | None) -> None:
        super().__init__(encoder, options, name)
        self._sigma = 0.25 if options.sigma is None else options.sigma
        check_sigma(self._sigma)
        check_sampling(options.samples, options.alpha)
        self.per_training_input = EPOCHS if options.training_noise else 1
        self.per_test_input = SELECTION_SAMPLES + options.samples
        self._read: dict[int, Stacks] = {}  # by the id of a data set, which each keeps alive

    def obstacle(self) -> str | None:
        if self.options.encoder == AUTO:
            return "name one encoder; `reaas certify --encoder auto` can choose it"
        return None if self.encoder.modality == "image" else "this takes images, not texts"

    def bill(self, train: Dataset | None, test: Dataset) -> Bill:
        training = self.per_training_input * len(self._stacks(train)) if train else 0
        tests = self.per_test_input * len(self._stacks(test))
        seconds = (training + tests) * self.encoder.seconds_per_input.get("features", 0.0)
        return Bill(training, tests, seconds)

    def upload_bytes(self, train: Dataset | None, test: Dataset) -> int:
        parts = ((train, self.per_training_input), (test, self.per_test_input))
        return sum(n * it.size for data, n in parts if data for it in self._stacks(data).pixels)

    def train(self, session: Session, data: Dataset) -> tuple[Head, Results]:
        session.journal.save()
        # The run's secret, so that a resumed run sends the same images and finds their jobs.
        random = np.random.default_rng(int(session.journal.run, 16))
        self._noise, stacks = PixelNoise(self._sigma, random, _JOB_VALUES), self._stacks(data)
        served = self._served(session, "Training", self.per_training_input * len(stacks), 0)
        copies = EPOCHS * self.options.training_noise
        graph, classes = train_under_noise(
            served, stacks.pixels, stacks.labels, self._noise, copies
        )
        self._spent = served.queries
        head = Head("mlp", self.name, classes, graph)
        return head, Results(data.ids, [], stacks.errors, queries=served.queries)

    def certify(self, session: Session, head: Head, inputs: Dataset) -> Outcome:
        stacks, samples, alpha = self._stacks(inputs), self.options.samples, self.options.alpha
        served = self._served(session, "Test", self.per_test_input * len(stacks), self._spent)

        def classifier(images: Tensor) -> Tensor:
            return head.graph.forward(served(images).double())

        outcome = stacks.certified(
            lambda it: self._noise.certify(classifier, it, samples, alpha), head.classes, alpha
        )
        outcome.answers.queries = served.queries
        return outcome

    def summary(self, head: Head, outcome: Outcome) -> dict[str, Any]:
        prices = ("per_training_input", "per_test_input")
        return {"queries": {name: getattr(self, name) for name in prices}, "sigma": self._sigma}

    def keep(self, out: Path, head: Head) -> None:
        """The baseline's head is not saved."""

    def _stacks(self, data: Dataset) -> Stacks:
        if id(data) not in self._read:
            self._read[id(data)] = Stacks.of(data)
        return self._read[id(data)]

    def _served(self, session: Session, stage: str, total: int, earlier: int) -> "_ServedFeatures":
        tick = session.progress.stage(f"{stage} queries")
        return _ServedFeatures(session, self.encoder, tick, total, earlier)


@dataclass
class _ServedFeatures:
    """The Feature-API as a network. The journal keeps the jobs of every block that was paid for."""

    session: Session
    encoder: schemas.Encoder
    tick: Tick
    total: int
    earlier: int  # the run's queries before this stage
    queries: int = 0

    def __call__(self, images: Tensor) -> Tensor:
        pixels, journal = images.contiguous().numpy(), self.session.journal
        digest = hashlib.sha256(pixels.data).hexdigest()
        key = f"{self.earlier + self.queries}-{self.encoder.digest[-8:]}-{digest[:16]}"
        with self.session.branch(key) as session:
            if key in journal.entries:
                results = session.job(*journal.entries[key].split()).results()
            else:
                job = session.submit("features", open_dataset(pixels), self.encoder)
                results = job.results()
                if results.errors:
                    raise ReaasError(f"a noisy image was not answered; {results.failures()[0]}")
                journal.record(key, " ".join(job.ids))
        self.queries += results.queries
        self.tick(self.queries, self.total)
        return torch.from_numpy(results.require_features())
