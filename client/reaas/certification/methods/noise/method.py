"""By noise: the head votes on features of noisy copies, until the votes prove the radius."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from reaas import schemas
from reaas.certification.methods.certifier import Bill, Certifier, Split
from reaas.certification.methods.noise.levels import Aim, typical_scale
from reaas.certification.methods.noise.plan import TrainingPlan
from reaas.certification.methods.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.threats import THREATS
from reaas.data import Dataset
from reaas.errors import ReaasError
from reaas.schemas.requests import MAX_SIGMA
from reaas.sdk.results import Results
from reaas.sdk.session import Session

if TYPE_CHECKING:
    from reaas.certification.heads import Head
    from reaas.certification.methods.noise.training import Pilot

# With a radius most images stop long before the limit. Without one, every image takes it.
MAX_DRAWS, MAX_DRAWS_WITHOUT_RADIUS = 300, 100


class ByNoise(Certifier):
    names = ("noise",)
    takes = ("sigma", "max_draws", "alpha")
    threat, template = THREATS["l2"], "certifiers/noise.html"

    def __init__(self, encoder: schemas.Encoder, options: CertifyOptions, name: str | None) -> None:
        super().__init__(encoder, options, name)
        self._radius, self._sigma = options.radius, options.sigma
        self._plan: TrainingPlan | None = None
        self._pilot: Pilot | None = None

    def obstacle(self) -> str | None:
        if "samples" not in self.encoder.kinds:
            return f"{self.encoder.name} gives no noisy draws, which the noise certifier needs"
        if self._sigma is not None and not 0 < self._sigma <= MAX_SIGMA:
            return f"--sigma must be above 0 and at most {MAX_SIGMA}, not {self._sigma}"
        # Even a unanimous vote proves a share of a half only after about log2(1 / alpha) draws.
        if self._max_draws < (least := math.ceil(3 - math.log2(self.options.alpha))):
            return f"--max-draws must be at least {least} to certify at alpha {self.options.alpha}"
        return None

    def drawback(self, train: Dataset | None) -> str | None:
        encoder = self.encoder
        has_bounds = encoder.methods and not encoder.useless_radii
        if has_bounds and self.options.certifier is None and self._sigma is None:
            return f"{encoder.name} has bounds, which take 2 queries per image"
        if train and not (plan := self._planned(train)).aim.is_provable(plan.levels[-1]):
            return self._out_of_reach(plan.levels[-1])
        return None

    def adopt(self, head: "Head") -> None:
        sigma, radius = head.settings.get("sigma"), head.settings.get("radius")
        if not all(isinstance(it, float) and 0 < it < math.inf for it in (sigma, radius or 1.0)):
            raise ReaasError("the saved head is damaged: it has no noise level")
        self._sigma, self._radius = sigma, self._radius or radius

    def prepare(self, train: Dataset | None, test: Dataset) -> list[str]:
        aim, sigma = self._aim(test), self._sigma or self._planned(train or test).levels[-1]
        if not aim.is_provable(sigma):
            return [f"Warning: for most of these images, {self._out_of_reach(sigma)}."]
        least, most = self.encoder.noise or (sigma, sigma)
        if not least <= sigma <= most:
            return [f"Warning: {self.encoder.name} was adapted for sigma {least:g} to {most:g}."]
        return []

    def bill(self, train: Dataset | None, test: Dataset) -> Bill:
        plan = train and self._planned(train)
        levels, training = (plan.levels, plan.queries) if plan else ([self._sigma or 1.0], 0)
        per_image = self._aim(test).expected_draws(levels[len(levels) // 2])
        expected = training + round(len(test) * per_image)
        return Bill(training, len(test) * self._max_draws, self._seconds(expected), expected)

    def trial_bill(self, data: Dataset, split: Split) -> Bill:
        queries = self._planned(data).pilot_queries
        return Bill(queries, 0, 0.0, reused=queries)

    def rehearse(self, session: Session, data: Dataset, split: Split, best: float) -> Outcome:
        """An estimate from the pilot's few draws per image, which go on to train the head."""
        pilot = self._piloted(session, data)
        self.reused = pilot.bought.queries
        return pilot.forecast(self.threat)

    def train(self, session: Session, data: Dataset) -> tuple["Head", Results]:
        return self._piloted(session, data).trained()

    def certify(self, session: Session, head: "Head", inputs: Dataset) -> Outcome:
        from reaas.certification.methods.noise.ballot import Ballot
        from reaas.certification.methods.noise.rounds import Drawing
        from reaas.certification.methods.noise.training import votes

        alpha, most = self.options.alpha, self._max_draws
        new_ballot = partial(
            Ballot, len(head.classes), radius=self._radius, alpha=alpha, max_draws=most
        )
        drawing = Drawing(session, self.encoder, head.settings["sigma"])
        ballots, answers = drawing.poll(inputs, partial(votes, head), new_ballot, most)
        for ballot, values in zip(ballots, answers.values, strict=True):
            if ballot:
                radius = ballot.proven_radius()
                # Counting three channels is safe for a grey image too.
                linf = radius / math.sqrt(3 * values["width"] * values["height"])
                values.update(radius=radius, radius_linf=linf, draws=ballot.draws)
                values.update(votes=ballot.wins)
        winners = [ballot.winner if ballot else None for ballot in ballots]
        predictions = [None if winner is None else head.classes[winner] for winner in winners]
        outcome = Outcome(self.threat, inputs, predictions, answers, alpha)
        return replace(outcome, columns=("draws", "votes"), stopped_at=self._radius)

    def summary(self, head: "Head", outcome: Outcome) -> dict[str, Any]:
        draws = {
            "per_training_input": self._plan.queries / self._plan.count if self._plan else 0,
            "per_test_input": outcome.answers.queries / len(outcome.test),
        }
        figures = {"sigma": head.settings["sigma"], "max_draws": self._max_draws}
        return {"queries": draws, "draws": draws, "method": "noise", **figures}

    def most_queries(self, size: int) -> int:
        return self._max_draws

    def charges(self, outcome: Outcome, position: int) -> int:
        return outcome.answers.values[position]["draws"]

    @property
    def _max_draws(self) -> int:
        return self.options.max_draws or (MAX_DRAWS if self._radius else MAX_DRAWS_WITHOUT_RADIUS)

    def _aim(self, images: Dataset) -> Aim:
        scale = typical_scale(images, self.encoder)
        return Aim(self._radius, scale, self.options.alpha, self._max_draws)

    def _planned(self, train: Dataset) -> TrainingPlan:
        if self._plan is None:
            aim = self._aim(train)
            levels = [self._sigma] if self._sigma else aim.levels(self.encoder.noise)
            self._plan = TrainingPlan.of(train, aim, levels, self._seconds(1))
        return self._plan

    def _piloted(self, session: Session, data: Dataset) -> "Pilot":
        from reaas.certification.methods.noise.training import Pilot

        if self._pilot is None:
            seed = self.options.seed or 0
            self._pilot = Pilot(session, self.encoder, data, self._planned(data), seed)
        return self._pilot

    def _seconds(self, draws: int) -> float:
        return draws * self.encoder.seconds_per_input.get("samples", 0.0)

    def _out_of_reach(self, sigma: float) -> str:
        return (
            f"a radius of {self._radius:g} is beyond what {self._max_draws} draws of "
            f"{self.encoder.name} can prove at sigma {sigma:g}"
        )
