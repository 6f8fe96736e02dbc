"""The steps of a run by partitions, and what they cost.

Nothing that a voter does may follow from rows other than its own. All the rows together decide only
whether the run is refused, and what it warns of.
"""

from collections import Counter
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas.certification.method import Estimate, Fitted, Method, Price
from reaas.certification.methods.partitions import MAX_PARTITIONS, Options
from reaas.certification.methods.partitions.dealing import Deck, most_radius, usual_partitions
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.data import Dataset
from reaas.data.dataset import quoted
from reaas.errors import DataError, OptionError
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas.certification.head import Head
    from reaas.certification.head_file import HeadFacts, HeadFile
    from reaas.certification.methods.partitions.ensemble import Ensemble

_SECONDS_A_SCORE = 1e-7  # of one voter for one class


class ByPartitions(Method[Options]):
    declared = Options
    has_trials = False  # poison could decide a trial
    preferred_encoders = ("photo-224", "photo-layers", "photo-small", "text-small")
    plain_queries = 0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        saved = self.saved or {}
        self._radius = radius = int(self.run.radius or saved["radius"])
        self._partitions = voters = saved.get("partitions") or self._partitions_for(radius)
        self._deck = cache(Deck.of)
        if radius > (most := most_radius(voters)):
            whose = "the head's " if saved else ""
            problem = f"can be at most {most:,} with {whose}{voters:,} partitions, not {radius:,}"
            raise OptionError("radius", problem)

    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        training, warnings = len(train or ()), []
        if train is not None:
            self._check_reach(self._deck(train))
            warnings += self._small_classes(self._deck(train))
        said = ["Against poison, every text is sent to the service whole."]
        forecasts = said if test.modality == "text" else []
        seconds = self.expected_seconds("features", training + len(test), test)
        rows = [("Partitions", f"{self._partitions:,}")]
        return Estimate(
            training, len(test), seconds, rows=rows, warnings=warnings, forecasts=forecasts
        )

    def fit(self, purchases: Purchases, data: Dataset) -> Fitted:
        from reaas.certification.methods.partitions.ensemble import train_ensemble

        features = purchases.features("Training features", data)
        head = train_ensemble(
            self._deck(data).without([*features.errors]),
            features.require_features(),
            self._partitions,
            self._radius,
            data.modality,
            purchases.service.progress.stage("Training the partitions"),
        )
        return Fitted(replace(head, encoder_digest=self.encoder.digest), features.errors)

    def certify(self, purchases: Purchases, head: "Ensemble", inputs: Dataset) -> Outcome:
        features = purchases.features("Test features", inputs)
        leaders, radii = head.decide(np.nan_to_num(features.require_features()))
        answers = Results.blank(inputs.ids)
        answers.errors |= features.errors
        predictions: list[str | None] = [None] * len(inputs)
        for position, radius in enumerate(radii.tolist()):
            if position not in features.errors:
                answers.values[position] = features.values[position] | {"radius": max(radius, 0)}
                predictions[position] = head.classes[leaders[position]] if radius >= 0 else None
        price = {"per_training_input": int(self.saved is None), "per_test_input": 1}
        summary = {"queries": price, "method": self.proof}
        return Outcome(self.threat, inputs, predictions, answers, 0.0, summary=summary)

    @classmethod
    def adopt(cls, head: "Head", *, hosted: bool = False) -> "Ensemble":
        from reaas.certification.methods.partitions.ensemble import Ensemble

        return Ensemble.of(head).checked()

    @classmethod
    def examine(cls, file: "HeadFile") -> list[int]:
        voters = file.whole_number("partitions", 3, MAX_PARTITIONS)
        file.whole_number("radius", 1, most_radius(voters))
        if len(widths := file.take_graph(voters)) != 2:
            raise DataError("a head for partitions is one linear layer")
        centres, drift = file.take("centres", widths[0]), file.take("drift", len(file.classes))
        if not len(centres) == len(drift) == voters or (drift < 0).any():
            raise DataError("the head needs a centre, and a drift of 0 or more, for each partition")
        return widths

    def price(self, head: "HeadFacts", sizes: np.ndarray) -> Price:
        voting = 2 * head.seconds + head.widths[-1] * _SECONDS_A_SCORE
        return Price(np.ones(len(sizes), int), self.seconds("features"), voting)

    def _partitions_for(self, radius: int) -> int:
        return self.options.partitions or usual_partitions(radius, self.encoder.modality)

    def _check_reach(self, deck: Deck) -> None:
        if (reach := deck.reach(self._partitions)) >= self._radius:
            return
        # A smaller radius has fewer partitions, which may reach less still.
        while reach > 0 and deck.reach(self._partitions_for(reach)) < reach:
            reach -= 1
        advice = f"{reach:,} is in reach, at best" if reach > 0 else "no radius is in reach"
        raise OptionError(
            "radius",
            f"of {self._radius:,} needs a class with rows in {2 * self._radius + 1:,} of the "
            f"{self._partitions:,} partitions; with {len(deck.labels):,} training rows, {advice}",
        )

    def _small_classes(self, deck: Deck) -> list[str]:
        counts = Counter(deck.labels)
        if not (small := sorted(name for name in counts if counts[name] < self._partitions)):
            return []
        return [
            f"Few answers of {quoted(small, 5)} can be certified: a class needs more training rows "
            f"than the {self._partitions:,} partitions. Add rows, or ask for a smaller radius."
        ]


METHOD = ByPartitions
