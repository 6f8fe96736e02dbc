"""Choosing the noise level and training the head, on training images alone."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import torch

from reaas.certification.head import Head, kept_head
from reaas.certification.method import Fitted
from reaas.certification.methods.bounds.smoothing import clear_winners
from reaas.certification.methods.noise.fitting import STEADINESS, Draws, NoisyTask
from reaas.certification.methods.noise.plan import PILOT_DRAWS, TrainingPlan
from reaas.certification.methods.noise.rounds import buy_draws
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.certification.threats import Threat
from reaas.data import Dataset
from reaas.errors import DataError
from reaas.sdk.journal import fingerprint
from reaas.sdk.results import Results

# The pilot's penalty also guards against its few images. With more, this share of it is enough.
_LEAST_OF_STEADINESS = 1 / 3
_LEAST_GAIN = 0.02  # of certified accuracy, on a glimpse: about its standard error


def votes(head: Head, features: np.ndarray) -> np.ndarray:
    """The class number that each draw votes for, or a negative one where rounding could decide."""
    return clear_winners(head.rounding, torch.tensor(features, dtype=torch.float64)).numpy()


class Pilot:
    """Buys a few draws of a sample at each level, and finds the best level and head for them."""

    def __init__(self, purchases: Purchases, data: Dataset, plan: TrainingPlan, seed: int) -> None:
        self._purchases, self._data, self._plan = purchases, data, plan
        classes, self._targets = np.unique(data.labels or [], return_inverse=True)
        self._classes, self._parts = classes.tolist(), list[Draws]()
        self._ranks = np.argsort(_spread_over_classes(self._targets, seed))
        self._drawn = {sigma: np.zeros(len(data), int) for sigma in plan.levels}
        self._bought = Results.blank(data.ids)
        self._try(plan.first_images)
        if len(self._tried) < len(plan.levels) and self._less_noise_helps:
            self._try(dict.fromkeys(plan.levels, plan.pilot_images))

    @property
    def draws_an_image(self) -> float:
        return sum(len(part.images) for part in self._parts) / len(self._data)

    def forecast(self, threat: Threat) -> Outcome:
        """What the sample's leads promise. These are estimates, and no certificates."""
        sample = self._data.select(self._leads)
        leads = np.array([self._leads[position] for position in sorted(self._leads)])
        radii = self._plan.aim.radii(self.sigma, leads).tolist()
        right = [
            label if lead > 0 else None
            for label, lead in zip(sample.labels or [], leads, strict=True)
        ]
        answers = Results(sample.ids, [{"radius": radius} for radius in radii])
        return Outcome(threat, sample, right, answers, 1.0)

    def trained(self) -> Fitted:
        plan, service, digest = self._plan, self._purchases.service, self._purchases.encoder.digest
        if len(plan.levels) > 1:
            tried = ", ".join(f"{level:g}" for level, drawn in self._drawn.items() if drawn.any())
            service.progress.say(f"Going on with sigma {self.sigma:g}, the best of {tried}")
        self._buy("Training draws", self.sigma, plan.count, plan.draws_an_image, "training")
        steadiness = self._steadiness * max(plan.pilot_images / plan.count, _LEAST_OF_STEADINESS)
        settings = {"sigma": float(self.sigma), "steadiness": steadiness}
        settings |= {"radius": float(plan.aim.radius)} if plan.aim.radius else {}

        def fit() -> Head:
            graph = self._task().head(steadiness)
            return Head("linear", "noise", self._classes, graph, settings, encoder_digest=digest)

        head = kept_head(service.journal, fit, *self._made_from(), settings, digest)
        return Fitted(head, self._bought.errors)

    def _try(self, images: dict[float, int]) -> None:
        """Draw so many images at each level, and choose among the levels that have them all."""
        plan, journal = self._plan, self._purchases.service.journal
        for sigma, count in images.items():
            self._buy(f"Trying sigma {sigma:g}", sigma, count, PILOT_DRAWS, "a pilot")
        self._tried = [sigma for sigma, count in images.items() if count == plan.pilot_images]
        name = f"pilot-{fingerprint(*self._made_from(), repr(plan))}"
        chosen = journal.remembered(name, self._best_trial)
        self.sigma, self._steadiness, self._leads = chosen[0], chosen[1], dict(chosen[2])
        self._less_noise_helps = chosen[3] > _LEAST_GAIN

    def _best_trial(self) -> tuple[float, float, list[tuple[int, float]], float]:
        """Its sigma and steadiness, each image's lead, and what the lowest level gains on it."""
        task, lowest = self._task(), self._plan.levels[0]
        margins = {steadiness: task.margins(steadiness) for steadiness in STEADINESS}

        def worth(sigma: float, steadiness: float, images: Iterable[int] | None = None) -> float:
            leads = margins[steadiness][sigma]
            return self._plan.aim.worth(sigma, np.array([leads[i] for i in images or leads]))

        sigma, steadiness = max(product(self._tried, STEADINESS), key=lambda pair: worth(*pair))
        leads = margins[steadiness][sigma]
        both = leads.keys() & margins[steadiness].get(lowest, ())
        gain = worth(lowest, steadiness, both) - worth(sigma, steadiness, both) if both else 0
        return sigma, steadiness, list(leads.items()), float(gain)

    def _made_from(self) -> tuple[float, list[str] | None]:
        bought = float(sum(part.features.sum(dtype=np.float64) for part in self._parts))
        return bought, self._data.labels

    def _buy(self, label: str, sigma: float, images: int, each: int, purpose: str) -> None:
        """Bring the first `images` of the pilot's order up to `each` draws at this level."""
        counts = (each * (self._ranks < images) - self._drawn[sigma]).clip(min=0)
        if not counts.any():
            return
        self._drawn[sigma] += counts
        drawn = buy_draws(
            self._purchases, label, self._data, sigma, counts.tolist(), purpose, for_training=True
        )
        self._bought.errors |= drawn.errors
        for position, rows in enumerate(drawn.samples or ()):
            if rows is not None:
                owners, levels = np.full(len(rows), position), np.full(len(rows), sigma)
                self._parts.append(Draws(rows, owners, levels))

    def _task(self) -> NoisyTask:
        self._bought.require_an_answer()
        if len({self._targets[part.images[0]] for part in self._parts}) < 2:
            raise DataError("fewer than two classes have a training input that could be read")
        steps = self._purchases.service.progress.counter("Fitting the head")
        return NoisyTask(Draws.joined(self._parts), self._targets, steps)


def _spread_over_classes(targets: np.ndarray, seed: int) -> np.ndarray:
    """A random order in which every start holds each class at its share, and at least once."""
    order = np.random.default_rng(seed).permutation(len(targets))
    by_class = order[np.argsort(targets[order], kind="stable")]
    sizes = np.bincount(targets)
    ranks = np.arange(len(targets)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return by_class[np.argsort(ranks / np.repeat(sizes, sizes), kind="stable")]
