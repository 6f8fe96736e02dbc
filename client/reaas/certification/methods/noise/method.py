"""The steps of a run by noise, and what they cost."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas import schemas
from reaas.certification.method import Estimate, Fitted, Price, Split
from reaas.certification.methods.noise import Options
from reaas.certification.methods.noise.plan import PILOT_DRAWS, Aim, TrainingPlan, typical_scale
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.certification.viewing import ViewingMethod
from reaas.data import Dataset
from reaas.errors import OptionError, ReaasError
from reaas.schemas.requests import MAX_SIGMA

if TYPE_CHECKING:
    from reaas.certification.head import Head
    from reaas.certification.head_file import HeadFacts, HeadFile
    from reaas.certification.methods.noise.training import Pilot

# With a radius most images stop long before the limit. Without one, every image takes it.
MAX_DRAWS, MAX_DRAWS_WITHOUT_RADIUS = 300, 100
# Far weaker noise would be lost to rounding, and its votes would prove nothing.
LEAST_HOSTED_SIGMA = 1e-4
_DRAWS_A_ROUND = 15  # of a test image, on average
_SECONDS_A_VOTE = 1e-4  # to seed a draw and count it


class ByNoise(ViewingMethod[Options]):
    declared = Options

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        options, saved = self.options, self.saved or {}
        self._radius = self.run.radius or saved.get("radius")
        self._sigma = saved.get("sigma", options.sigma)
        self._max_draws = options.max_draws or (
            MAX_DRAWS if self._radius else MAX_DRAWS_WITHOUT_RADIUS
        )
        self._plan: TrainingPlan | None = None
        self._pilot: Pilot | None = None
        if options.sigma is not None and not 0 < options.sigma <= MAX_SIGMA:
            problem = f"must be above 0 and at most {MAX_SIGMA}, not {options.sigma}"
            raise OptionError("sigma", problem)
        # Even a unanimous vote proves a share of a half only after about log2(1 / alpha) draws.
        if self._max_draws < (least := math.ceil(3 - math.log2(options.alpha))):
            problem = f"must be at least {least} to certify at alpha {options.alpha}"
            raise OptionError("max_draws", problem)

    @classmethod
    def obstacle(cls, encoder: schemas.Encoder, name: str | None) -> str | None:
        if "samples" in encoder.kinds:
            return None
        return f"{encoder.name} gives no noisy draws, which the noise certifier needs"

    def drawback(self, train: Dataset | None) -> str | None:
        encoder = self.encoder
        has_bounds = encoder.methods and not encoder.useless_radii
        if has_bounds and self.run.certifier is None and self._sigma is None:
            return f"{encoder.name} has bounds, which take 2 queries per image"
        if train and not (plan := self._planned(train)).aim.is_provable(plan.levels[-1]):
            return self._out_of_reach(plan.levels[-1])
        return None

    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        plan, aim = train and self._planned(train), self._aim(test)
        levels, training = (plan.levels, plan.queries) if plan else ([self._sigma], 0)
        trained = plan.first_queries + plan.later_queries if plan else 0
        tested = round(len(test) * aim.expected_draws(levels[-1]))
        seconds = self.expected_seconds("samples", trained, test, PILOT_DRAWS)
        seconds += self.expected_seconds("samples", tested, test, _DRAWS_A_ROUND)
        most, warnings = len(test) * self._max_draws, self._warnings(aim, levels[-1])
        return Estimate(training, most, seconds, trained + tested, (), warnings)

    def estimate_trial(self, data: Dataset, split: Split) -> Estimate:
        plan = self._planned(data)
        seconds = self.expected_seconds("samples", plan.first_queries, data, PILOT_DRAWS)
        return Estimate(plan.pilot_queries, 0, seconds, plan.first_queries)

    def trial(self, purchases: Purchases, data: Dataset, split: Split, best: float) -> Outcome:
        """An estimate from the pilot's few draws per image, which go on to train the head."""
        return self._piloted(purchases, data).forecast(self.threat)

    def fit(self, purchases: Purchases, data: Dataset) -> Fitted:
        return self._piloted(purchases, data).trained()

    def certify(self, purchases: Purchases, head: "Head", inputs: Dataset) -> Outcome:
        from reaas.certification.methods.noise.ballot import Ballot
        from reaas.certification.methods.noise.rounds import poll
        from reaas.certification.methods.noise.training import votes

        alpha, most, sigma = self.options.alpha, self._max_draws, head.settings["sigma"]
        new_ballot = partial(
            Ballot, len(head.classes), radius=self._radius, alpha=alpha, max_draws=most
        )
        ballots, answers = poll(purchases, inputs, sigma, partial(votes, head), new_ballot, most)
        for position in purchases.unwanted:
            answers.values[position] |= self.sides_of_unwanted(position)
        for ballot, values in zip(ballots, answers.values, strict=True):
            if ballot:
                radius = ballot.proven_radius()
                # Counting three channels is safe for a grey image too.
                linf = radius / math.sqrt(3 * values["width"] * values["height"])
                values.update(radius=radius, radius_linf=linf, draws=ballot.draws)
                values.update(votes=ballot.wins)
        winners = [ballot.winner if ballot else None for ballot in ballots]
        draws = {
            "per_training_input": self._pilot.draws_an_image if self._pilot else 0,
            "per_test_input": answers.queries / len(inputs),
        }
        clean = head.plain is not None
        queries = {name: count + clean if count else 0 for name, count in draws.items()}
        figures = {"method": self.proof, "sigma": sigma, "max_draws": most}
        return Outcome(
            self.threat,
            inputs,
            [None if winner is None else head.classes[winner] for winner in winners],
            answers,
            alpha,
            columns=("draws", "votes"),
            summary={"queries": queries, "draws": draws, **figures},
            stopped_at=self._radius,
            charge=lambda position: answers.values[position].get("draws", 0),
        )

    @classmethod
    def adopt(cls, head: "Head", *, hosted: bool = False) -> "Head":
        head.check_outputs()
        numbers = head.settings.get("sigma"), head.settings.get("radius", 1.0)
        if not all(isinstance(number, float) and 0 < number < math.inf for number in numbers):
            raise ReaasError("the saved head is damaged: it has no noise level")
        return head

    @classmethod
    def examine(cls, file: "HeadFile") -> list[int]:
        file.number("sigma", LEAST_HOSTED_SIGMA, MAX_SIGMA)
        if "radius" in file.settings:
            file.number("radius")
        return file.take_graph()

    def price(self, head: "HeadFacts", sizes: np.ndarray) -> Price:
        draws = self._max_draws
        seconds = draws * self.seconds("samples"), draws * (head.seconds + _SECONDS_A_VOTE)
        return Price(np.full(len(sizes), draws), *seconds, field="max_draws")

    def _aim(self, images: Dataset) -> Aim:
        scale = typical_scale(images, self.encoder)
        return Aim(self._radius, scale, self.options.alpha, self._max_draws)

    def _planned(self, train: Dataset) -> TrainingPlan:
        if self._plan is None:
            aim = self._aim(train)
            levels = [self._sigma] if self._sigma else aim.levels(self.encoder.noise)
            self._plan = TrainingPlan.of(train, aim, levels, self.seconds("samples"))
        return self._plan

    def _piloted(self, purchases: Purchases, data: Dataset) -> "Pilot":
        from reaas.certification.methods.noise.training import Pilot

        if self._pilot is None:
            self._pilot = Pilot(purchases, data, self._planned(data), self.run.seed or 0)
        return self._pilot

    def _warnings(self, aim: Aim, sigma: float) -> list[str]:
        if not aim.is_provable(sigma):
            return [f"Warning: for most of these images, {self._out_of_reach(sigma)}."]
        least, most = self.encoder.noise or (sigma, sigma)
        if not least <= sigma <= most:
            return [f"Warning: {self.encoder.name} was adapted for sigma {least:g} to {most:g}."]
        return []

    def _out_of_reach(self, sigma: float) -> str:
        return (
            f"a radius of {self._radius:g} is beyond what {self._max_draws} draws of "
            f"{self.encoder.name} can prove at sigma {sigma:g}"
        )


METHOD = ByNoise
