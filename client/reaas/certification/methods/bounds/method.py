"""The steps of a run by bounds (the REaaS paper's method), and what they cost."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas import schemas
from reaas.certification.method import Estimate, Fitted, Method, Price, Split
from reaas.certification.methods.bounds import Options, check_pair, check_sampling
from reaas.certification.methods.bounds.reach import (
    LEAST_TRAINING_INPUTS,
    MOST_PROBES,
    MeasuredReach,
    measure_reach,
)
from reaas.certification.outcome import Outcome
from reaas.certification.probe import left_out_guesses
from reaas.certification.purchases import Purchases
from reaas.data import Dataset
from reaas.errors import DataError, OptionError
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas.certification.head import Head
    from reaas.certification.head_file import HeadFacts, HeadFile
    from reaas.certification.methods.bounds.head import Certificates, FeatureHead

_TRIAL_SECONDS = 30  # of searches, for one encoder
_LEAST_SEARCHES, _GLIMPSE = 20, 4
_GLIMPSE_CHANCE = 0.15  # a slow encoder is mostly too inaccurate to be searched at all
_LEAST_PROBED, _MOST_PROBED = 50, 1000  # inputs
_USUAL_HEADS = {"image": "lipschitz", "text": "linear"}
_CROWN_TRIALS = 8  # of a usual search, which stops at 40


class ByBounds(Method[Options]):
    declared, plain_queries = Options, 0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        options, encoder = self.options, self.encoder
        if options.head == "mlp" and self.run.certifier is None:
            self.name = "crown"
        usual_head = _USUAL_HEADS[encoder.modality] if self.name == "margin" else "mlp"
        self._head_kind, self.proof = (
            options.head or usual_head,
            options.method or encoder.default_method,
        )
        self._reach: MeasuredReach | None = None
        self.is_long_shot = self._affordable_searches() == _LEAST_SEARCHES
        check_pair(self._head_kind, self.name)
        if self.name == "smoothing":
            check_sampling(options.samples, options.alpha)
        if self.name == "crown" and options.tradeoff is not None:
            raise OptionError("tradeoff", "has no meaning for the crown certifier")
        if self.proof not in encoder.methods:
            offered = f"{encoder.name} offers {', '.join(encoder.methods)}"
            raise OptionError("method", f"cannot be {self.proof!r}; {offered}")
        if options.attack and encoder.modality != "image":
            raise OptionError("attack", "is for images")

    @classmethod
    def obstacle(cls, encoder: schemas.Encoder, name: str | None) -> str | None:
        if encoder.methods:
            return None
        needs = f"which the {name or 'margin'} certifier needs; with --radius, another is chosen"
        return f"{encoder.name} has no F2IPerturb, {needs}"

    def drawback(self, train: Dataset | None) -> str | None:
        return self.encoder.useless_radii

    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        training, tests = len(train or ()), len(test)
        probes = self._probes(training)
        seconds = self._expected(training + tests, tests + probes, test)
        if self.options.attack:
            seconds += tests * self.seconds("f2iperturb/attack")
        return Estimate(training + probes, 2 * tests, seconds)

    def estimate_trial(self, data: Dataset, split: Split) -> Estimate:
        sample, searches = len(split.fitted) + len(split.held_out), len(self._searched(split))
        probes = 0 if self.is_long_shot else self._probes(len(split.fitted))
        is_spared = self.is_long_shot and self.run.radius is not None
        likely = _GLIMPSE_CHANCE * _GLIMPSE if is_spared else searches + probes
        return Estimate(sample + probes, searches, self._expected(sample, likely, data))

    def probe(self, purchases: Purchases, data: Dataset, split: Split) -> Outcome | None:
        """On half of the trial's sample."""
        count = min(len(split.fitted + split.held_out) // 2, _MOST_PROBED)
        if count < _LEAST_PROBED:
            return None
        sample = data.select(split.fitted[:count])
        features = purchases.features(f"Probing {self.encoder.name}", sample).features
        if features is None or not np.isfinite(features).any():
            return None
        is_read = np.isfinite(features[:, 0])
        read = sample.select(np.flatnonzero(is_read))
        classes, targets = np.unique(read.labels or [], return_inverse=True)
        guesses = classes[left_out_guesses(features[is_read], targets)].tolist()
        return Outcome(self.threat, read, guesses, Results.blank(read.ids), 0)

    def trial(self, purchases: Purchases, data: Dataset, split: Split, best: float) -> Outcome:
        """The sample's features serve the real training too."""
        features_of = partial(purchases.features, f"Trying {self.encoder.name}")
        features_of(data.select(split.fitted + split.held_out))
        fitted = data.select(split.fitted)
        head = self._trained(purchases, fitted, features_of(fitted), probing=not self.is_long_shot)

        def search(positions: list[int]) -> Outcome:
            inputs = data.select(positions)
            return self._outcome(purchases, head, inputs, features_of(inputs), attack=False)

        if not self.is_long_shot or self.run.radius is None:
            return search(self._searched(split))
        held_out = data.select(split.held_out)
        predictions = self._feature_radii(purchases, head, features_of(held_out)).predictions
        unsearched = Outcome(self.threat, held_out, predictions, Results.blank(held_out.ids), 0)
        if unsearched.counted.mean() < best:
            return unsearched
        return self._frugally(search, self._searched(split), self.run.radius)

    def fit(self, purchases: Purchases, data: Dataset) -> Fitted:
        features = purchases.features("Training features", data)
        return Fitted(self._trained(purchases, data, features), features.errors)

    def certify(self, purchases: Purchases, head: "FeatureHead", inputs: Dataset) -> Outcome:
        features = purchases.features("Test features", inputs)
        return self._outcome(purchases, head, inputs, features, self.options.attack)

    @classmethod
    def adopt(cls, head: "Head", *, hosted: bool = False) -> "FeatureHead":
        from reaas.certification.methods.bounds.head import FeatureHead

        return FeatureHead.of(head, is_strangers=hosted)

    @classmethod
    def examine(cls, file: "HeadFile") -> list[int]:
        widths = file.take_graph()
        if file.certifier == "smoothing":
            file.number("sigma")
            if len(widths) < 3 or "MaxMin" in file.layers:
                raise DataError("a head for smoothing has hidden layers, each followed by ReLU")
        return widths

    def price(self, head: "HeadFacts", sizes: np.ndarray) -> Price:
        """CROWN passes through the head once for each neuron, and smoothing for each sample."""
        passes = {"crown": _CROWN_TRIALS * sum(head.widths[1:]), "smoothing": self.options.samples}
        head_seconds = passes.get(self.name, 1) * head.seconds
        return Price(np.full(len(sizes), 2), self._compute(1, 1), head_seconds)

    def _frugally(
        self, search: Callable[[list[int]], Outcome], positions: list[int], radius: float
    ) -> Outcome:
        """Spare minutes of searches where the first few rule out a win."""
        glimpse = search(positions[:_GLIMPSE])
        is_near = self.threat.covers(glimpse.radii, radius).any()
        return search(positions[_GLIMPSE:]) if is_near and positions[_GLIMPSE:] else glimpse

    def _trained(
        self, purchases: Purchases, data: Dataset, features: Results, probing: bool = True
    ) -> "FeatureHead":
        from reaas.certification.methods.bounds.journalled import trained_head

        rows = features.require_features()
        if probing and self._reach is None and (probes := self._probes(len(data))):
            self._reach = measure_reach(purchases, self, data, rows, probes)
        return trained_head(purchases, self, self._head_kind, rows, data.labels or [], self._reach)

    def _feature_radii(
        self, purchases: Purchases, head: "FeatureHead", features: Results
    ) -> "Certificates":
        from reaas.certification.methods.bounds.journalled import certified_features

        return certified_features(purchases, self.options, head, features.require_features())

    def _outcome(
        self,
        purchases: Purchases,
        head: "FeatureHead",
        inputs: Dataset,
        features: Results,
        attack: bool,
    ) -> Outcome:
        found = self._feature_radii(purchases, head, features)
        wanted = [
            None if prediction is None else float(radius)
            for prediction, radius in zip(found.predictions, found.feature_radii, strict=True)
        ]
        fields: dict[str, Any] = {"method": self.options.method, "attack": attack}
        answers = purchases.buy("Input radii", "f2iperturb", inputs, wanted, **fields)
        answers.values = [a | b for a, b in zip(features.values, answers.values, strict=True)]
        answers.errors |= features.errors
        answers.require_an_answer()
        of_method = max(values.get("failure_probability") or 0.0 for values in answers.values)
        price = {"per_training_input": int(self.saved is None), "per_test_input": 2}
        return Outcome(
            self.threat,
            inputs,
            found.predictions,
            answers,
            found.failure_probability + of_method,
            found.feature_radii,
            columns=["attack_radius"] if attack else [],
            summary={"queries": price, "method": self.proof},
            charge=lambda position: 1 if wanted[position] is None else 2,
        )

    def _probes(self, training: int) -> int:
        """The queries that choosing the tradeoff for --radius takes."""
        is_open = self.name != "crown" and self.options.tradeoff is None
        if self.run.radius is None or not is_open or training < LEAST_TRAINING_INPUTS:
            return 0
        return min(training, MOST_PROBES, self._affordable_searches())

    def _searched(self, split: Split) -> list[int]:
        return split.held_out[: self._affordable_searches()]

    def _affordable_searches(self) -> int:
        return max(_LEAST_SEARCHES, int(_TRIAL_SECONDS / max(self._compute(0, 1), 1e-9)))

    def _expected(self, features: int, searches: float, like: Dataset) -> float:
        seconds = self.expected_seconds("features", features, like)
        return seconds + self.expected_seconds(f"f2iperturb/{self.proof}", searches, like)

    def _compute(self, features: int, searches: int) -> float:
        search = self.seconds(f"f2iperturb/{self.proof}")
        return features * self.seconds("features") + searches * search


METHOD = ByBounds
