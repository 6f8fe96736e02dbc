"""Choosing the noise level and training the head, on training images alone."""

import numpy as np
import torch

from reaas import schemas
from reaas.certification.heads import Head, load_head
from reaas.certification.heads.smoothing import clear_winners
from reaas.certification.methods.noise.fitting import STEADINESS, Draws, NoisyTask
from reaas.certification.methods.noise.plan import PILOT_DRAWS, TrainingPlan
from reaas.certification.methods.noise.rounds import Drawing
from reaas.certification.outcome import Outcome
from reaas.certification.threats import Threat
from reaas.data import Dataset
from reaas.errors import DataError
from reaas.sdk.journal import fingerprint
from reaas.sdk.results import Results
from reaas.sdk.session import Session

# The pilot's penalty also guards against its few images. With more, this share of it is enough.
_LEAST_OF_STEADINESS = 1 / 3


def votes(head: Head, features: np.ndarray) -> np.ndarray:
    """The class number that each draw votes for, or a negative one where rounding could decide."""
    return clear_winners(head.rounding, torch.tensor(features, dtype=torch.float64)).numpy()


class Pilot:
    """Buys a few draws of a sample at each level, and finds the best level and head for them."""

    def __init__(
        self,
        session: Session,
        encoder: schemas.Encoder,
        data: Dataset,
        plan: TrainingPlan,
        seed: int,
    ) -> None:
        self._session, self._encoder, self._data, self._plan = session, encoder, data, plan
        classes, self._targets = np.unique(data.labels or [], return_inverse=True)
        self._classes, self._parts = classes.tolist(), list[Draws]()
        self._sampled = np.zeros(len(data), bool)
        self._sampled[_spread_over_classes(self._targets, seed)[: plan.pilot_images]] = True
        self.bought = Results.blank(data.ids)
        for sigma in plan.levels:
            self._buy(f"Trying sigma {sigma:g}", sigma, PILOT_DRAWS * self._sampled, "a pilot")
        task, trials = self._task(), []
        for steadiness in STEADINESS:
            for sigma, leads in task.margins(steadiness).items():
                worth = plan.aim.worth(sigma, np.array([*leads.values()]))
                trials.append((worth, sigma, steadiness, leads))
        _, self.sigma, self._steadiness, self._leads = max(trials, key=lambda it: it[:3])

    def forecast(self, threat: Threat) -> Outcome:
        """What the sample's leads promise. These are estimates, and no certificates."""
        sample = self._data.select(self._leads)
        leads = np.array([self._leads[position] for position in sorted(self._leads)])
        radii = self._plan.aim.radii(self.sigma, leads).tolist()
        right = [
            it if lead > 0 else None for it, lead in zip(sample.labels or [], leads, strict=True)
        ]
        answers = Results(sample.ids, [{"radius": it} for it in radii], queries=self.bought.queries)
        return Outcome(threat, sample, right, answers, 1.0)

    def trained(self) -> tuple[Head, Results]:
        plan, journal, digest = self._plan, self._session.journal, self._encoder.digest
        if len(plan.levels) > 1:
            tried = ", ".join(f"{it:g}" for it in plan.levels)
            self._session.progress.say(f"Going on with sigma {self.sigma:g}, the best of {tried}")
        counts = np.where(self._sampled, plan.more_for_pilot_images, plan.draws_an_image)
        self._buy("Training draws", self.sigma, counts, "training")
        steadiness = self._steadiness * max(plan.pilot_images / plan.count, _LEAST_OF_STEADINESS)
        # Another head would vote otherwise, and so ask for other rounds than those already paid.
        settings = {"sigma": float(self.sigma), "steadiness": steadiness}
        settings |= {"radius": float(plan.aim.radius)} if plan.aim.radius else {}
        bought = float(sum(part.features.sum(dtype=np.float64) for part in self._parts))
        key = f"head-{fingerprint(bought, self._data.labels, settings, digest)}"
        if path := journal.kept(key):
            return load_head(path, certifiers=["noise"]), self.bought
        graph = self._task().head(steadiness)
        head = Head("linear", "noise", self._classes, graph, settings, encoder_digest=digest)
        journal.keep(key, head.save)
        return head, self.bought

    def _buy(self, label: str, sigma: float, counts: np.ndarray, purpose: str) -> None:
        drawn = Drawing(self._session, self._encoder, sigma).buy(
            label, self._data, counts.tolist(), purpose
        )
        self.bought.errors |= drawn.errors
        self.bought.queries += drawn.queries
        for position, rows in enumerate(drawn.samples or ()):
            if rows is not None:
                self._parts.append(
                    Draws(rows, *(np.full(len(rows), it) for it in (position, sigma)))
                )

    def _task(self) -> NoisyTask:
        self.bought.require_an_answer()
        if len({self._targets[part.images[0]] for part in self._parts}) < 2:
            raise DataError("fewer than two classes have a training input that could be read")
        return NoisyTask(Draws.joined(self._parts), self._targets)


def _spread_over_classes(targets: np.ndarray, seed: int) -> np.ndarray:
    """A random order in which every start holds each class at its share, and at least once."""
    order = np.random.default_rng(seed).permutation(len(targets))
    by_class = order[np.argsort(targets[order], kind="stable")]
    sizes = np.bincount(targets)
    ranks = np.arange(len(targets)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return by_class[np.argsort(ranks / np.repeat(sizes, sizes), kind="stable")]
