"""SEaaS against a service: its bill, and the run that spends it."""

import copy
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reaas import schemas
from reaas.certification.options import AUTO, Options
from reaas.certification.plan import Plan
from reaas.certification.request import open_request
from reaas.client import Client
from reaas.data import Source, open_dataset
from reaas.errors import ReaasError
from reaas.heads.mlp import EPOCHS
from reaas.heads.smoothing import SELECTION_SAMPLES, check_sampling
from reaas.journal import Journal
from reaas.progress import Progress, Tick
from reaas.seaas.noise import PixelNoise, check_sigma, train_under_noise
from reaas.seaas.stacks import Stacks, summarise

_JOB_VALUES = 2**23  # pixel values, which are bytes too


@dataclass(frozen=True)
class Seaas:
    """A run that has been checked and costed, and has spent nothing yet."""

    client: Client
    encoder: schemas.Encoder
    train: Stacks
    test: Stacks
    options: Options
    sigma: float
    training_noise: bool

    @classmethod
    def prepare(
        cls,
        client: Client,
        train: Source,
        test: Source,
        options: Options,
        sigma: float,
        training_noise: bool = True,
    ) -> "Seaas":
        check_sigma(sigma)
        check_sampling(options.samples, options.alpha)
        if options.encoder == AUTO:
            raise ReaasError("name one encoder; `reaas certify --encoder auto` can choose it")
        request = open_request(client, train, test, options)
        assert request.train is not None
        trained, tested = Stacks.of(request.train), Stacks.of(request.test)
        notes = [f"Left out of training: {line}" for line in trained.failures()]
        notes += [f"Counted as wrong: {line}" for line in tested.failures()]
        for note in request.notes + notes:
            client.progress.say(note)
        return cls(client, request.encoders[0], trained, tested, options, sigma, training_noise)

    @property
    def per_training_input(self) -> int:
        return EPOCHS if self.training_noise else 1

    @property
    def per_test_input(self) -> int:
        return SELECTION_SAMPLES + self.options.samples

    @property
    def queries(self) -> int:
        return self.per_training_input * len(self.train) + self.per_test_input * len(self.test)

    @property
    def upload_bytes(self) -> int:
        training, test = (sum(it.size for it in part.pixels) for part in (self.train, self.test))
        return self.per_training_input * training + self.per_test_input * test

    def plan(self) -> Plan:
        training = self.per_training_input * len(self.train)
        seconds = self.queries * self.encoder.seconds_per_input.get("features", 0.0)
        return Plan(training, self.queries - training, 0, seconds, self.client.account().quotas)

    def run(self, out: Path) -> dict[str, Any]:
        """Write results.csv and summary.json. After an interruption, nothing is paid for twice."""
        journal = Journal(out / "seaas.resume")
        if not journal.entries:
            self.plan().check_quota()
        journal.save()
        quiet = copy.copy(self.client)
        quiet.progress = Progress(shown=False)
        tick = self.client.progress.stage("Queries")
        served = _ServedFeatures(quiet, self.encoder, journal, tick, self.queries)
        # The run's secret, so that a resumed run sends the same images and finds their jobs.
        noise = PixelNoise(self.sigma, np.random.default_rng(int(journal.run, 16)), _JOB_VALUES)
        copies = EPOCHS * self.training_noise
        head, classes = train_under_noise(
            served, self.train.pixels, self.train.labels, noise, copies
        )

        def certifier(pixels: np.ndarray) -> tuple[Tensor, Tensor]:
            return noise.certify(classifier, pixels, self.options.samples, self.options.alpha)

        def classifier(images: Tensor) -> Tensor:
            return head.forward(served(images).double())

        summary = summarise(
            self.test.certified(certifier, classes, self.options.alpha),
            out,
            queries={
                "per_training_input": self.per_training_input,
                "per_test_input": self.per_test_input,
            },
            queries_spent={"total": served.queries},
            encoder=self.encoder.name,
            encoder_digest=self.encoder.digest,
            sigma=self.sigma,
            resize=self.options.resize,
        )
        journal.discard()
        return summary


@dataclass
class _ServedFeatures:
    """The Feature-API as a network. The journal keeps the jobs of every block that was paid for."""

    client: Client
    encoder: schemas.Encoder
    journal: Journal
    tick: Tick
    total: int
    queries: int = 0

    def __call__(self, images: Tensor) -> Tensor:
        pixels = images.contiguous().numpy()
        digest = hashlib.sha256(pixels.data).hexdigest()
        key = f"{self.queries}-{self.encoder.digest[-8:]}-{digest[:16]}"
        if key in self.journal.entries:
            results = self.client.job(*self.journal.entries[key].split()).results()
        else:
            assert self.journal.folder is not None
            with self.client.session(resume=self.journal.folder / key) as session:
                job = session.submit("features", open_dataset(pixels), self.encoder)
                results = job.results()
                if results.errors:
                    raise ReaasError(f"a noisy image was not answered; {results.failures()[0]}")
                self.journal.record(key, " ".join(job.ids))
        self.queries += results.queries
        self.tick(self.queries, self.total)
        return torch.from_numpy(results.require_features())
