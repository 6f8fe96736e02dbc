"""By bounds: the head gives a feature radius, and F2IPerturb turns it into the input's radius."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas import schemas
from reaas.certification.methods.bounds.reach import (
    LEAST_TRAINING_INPUTS,
    MOST_PROBES,
    MeasuredReach,
    measure_reach,
)
from reaas.certification.methods.certifier import Bill, Certifier, Split
from reaas.certification.methods.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.threats import THREATS
from reaas.data import Dataset
from reaas.sdk.results import Results
from reaas.sdk.session import Session

if TYPE_CHECKING:
    from reaas.certification.heads import Head

_TRIAL_SECONDS = 30  # of searches, for one encoder
_LEAST_SEARCHES, _GLIMPSE = 20, 4
# For each modality: what F2IPerturb's radius means, and the default head.
_MODALITIES = {"image": ("l2", "lipschitz"), "text": ("synonyms", "linear")}


class ByBounds(Certifier):
    names = ("margin", "crown", "smoothing")
    template = "certifiers/bounds.html"

    def __init__(self, encoder: schemas.Encoder, options: CertifyOptions, name: str | None) -> None:
        super().__init__(encoder, options, name or ("crown" if options.head == "mlp" else None))
        threat, usual_head = _MODALITIES[encoder.modality]
        self.threat = THREATS[threat]
        self._head_kind = options.head or (usual_head if self.name == "margin" else "mlp")
        self.takes = {"head", "method", "attack", "samples", "alpha"}
        self.takes |= set() if (self._head_kind, self.name) == ("mlp", "crown") else {"tradeoff"}
        self._method = options.method or encoder.default_method
        self._sample: tuple[list[int], Results] | None = None  # what a trial bought
        self._reach: MeasuredReach | None = None

    def obstacle(self) -> str | None:
        if not self.encoder.methods:
            needs = f"which the {self.name} certifier needs; with --radius, another is chosen"
            return f"{self.encoder.name} has no F2IPerturb, {needs}"
        if self.options.method not in (None, *self.encoder.methods):
            offered = f"{self.encoder.name} offers {', '.join(self.encoder.methods)}"
            return f"there is no method {self.options.method!r}; {offered}"
        if self.options.attack and self.encoder.modality != "image":
            return "--attack is for images"
        return None

    def drawback(self, train: Dataset | None) -> str | None:
        return self.encoder.useless_radii

    def check(self) -> None:
        from reaas.certification.heads import check_pair
        from reaas.certification.heads.smoothing import check_sampling

        check_pair(self._head_kind, self.name)
        if self.name == "smoothing":
            check_sampling(self.options.samples, self.options.alpha)

    def bill(self, train: Dataset | None, test: Dataset) -> Bill:
        training, tests = len(train or ()), len(test)
        attacks = self.options.attack * tests * self._seconds("f2iperturb/attack")
        probes = self._probes(training)
        seconds = self._compute(training + tests, tests + probes) + attacks
        return Bill(training + probes, 2 * tests, seconds)

    def trial_bill(self, data: Dataset, split: Split) -> Bill:
        sample, searches = len(split.fitted) + len(split.held_out), len(self._searched(split))
        probes = 0 if self._is_slow else self._probes(len(split.fitted))
        seconds = self._compute(sample, searches + probes)
        return Bill(
            sample + probes,
            searches,
            seconds,
            reused=sample + self._probes(len(data)) * (probes > 0),
        )

    def train(self, session: Session, data: Dataset) -> tuple["Head", Results]:
        if self._sample is None:
            features = session.run("Training features", "features", data, self.encoder)
        else:
            features = Results.blank(data.ids)
            features.insert(*self._sample)
            if rest := sorted(set(range(len(data))) - set(self._sample[0])):
                more = session.run("Training features", "features", data.select(rest), self.encoder)
                features.insert(rest, more)
        head = self._fit(session, data, features)
        return head, replace(features, features=None, queries=features.queries + self._probed)

    def certify(self, session: Session, head: "Head", inputs: Dataset) -> Outcome:
        features = session.run("Test features", "features", inputs, self.encoder)
        return self._outcome(session, head, inputs, features, self.options.attack)

    def rehearse(self, session: Session, data: Dataset, split: Split, best: float) -> Outcome:
        """The sample's features are bought in one job, and serve the real training too."""
        positions = sorted(split.fitted + split.held_out)
        label = f"Trying {self.encoder.name}"
        features = session.run(label, "features", data.select(positions), self.encoder)

        def part(wanted: list[int]) -> tuple[Dataset, Results]:
            rows = np.searchsorted(positions, sorted(wanted)).tolist()
            return data.select(wanted), features.select(rows)

        head = self._fit(session, *part(split.fitted), probing=not self._is_slow)
        if self._is_slow and self.options.radius is not None:
            outcome = self._frugal_outcome(session, head, part, split, best)
        else:
            outcome = self._outcome(session, head, *part(self._searched(split)), attack=False)
        self._sample, self.reused = (positions, features), features.queries + self._probed
        outcome.answers.queries += self.reused
        return outcome

    def _frugal_outcome(
        self,
        session: Session,
        head: "Head",
        part: Callable[[list[int]], tuple[Dataset, Results]],
        split: Split,
        best: float,
    ) -> Outcome:
        """Spare minutes of searches where accuracy alone, or the first few, rule out a win."""
        from reaas.certification.methods.bounds.feature_radii import certified_features

        held_out, features = part(split.held_out)
        found = certified_features(session, self.options, head, features.require_features())
        unsearched = Outcome(
            self.threat, held_out, found.predictions, Results.blank(held_out.ids), 0
        )
        if unsearched.counted.mean() < best:
            return unsearched
        searched = self._searched(split)
        glimpse = self._outcome(session, head, *part(searched[:_GLIMPSE]), attack=False)
        is_near = self.threat.covers(glimpse.radii, self.options.radius or 0).any()
        if not is_near or len(searched) <= _GLIMPSE:
            return glimpse
        outcome = self._outcome(session, head, *part(searched[_GLIMPSE:]), attack=False)
        outcome.answers.queries += glimpse.answers.queries
        return outcome

    def summary(self, head: "Head", outcome: Outcome) -> dict[str, Any]:
        price = {"per_training_input": int(self.options.head_from is None), "per_test_input": 2}
        return {"queries": price, "method": self._method}

    @property
    def method(self) -> str:
        return self._method

    def most_queries(self, size: int) -> int:
        return 2

    def charges(self, outcome: Outcome, position: int) -> int:
        """An abstention needs no F2IPerturb."""
        return 1 if outcome.predictions[position] is None else 2

    def _fit(
        self, session: Session, data: Dataset, features: Results, probing: bool = True
    ) -> "Head":
        from reaas.certification.methods.bounds.feature_radii import trained_head

        values = features.require_features()
        if probing and self._reach is None and (probes := self._probes(len(data))):
            self._reach = measure_reach(session, self, data, values, probes)
        return trained_head(session, self, self._head_kind, values, data.labels or [], self._reach)

    def _probes(self, training: int) -> int:
        """The queries that choosing the tradeoff for --radius takes."""
        is_open = "tradeoff" in self.takes and self.options.tradeoff is None
        if self.options.radius is None or not is_open or training < LEAST_TRAINING_INPUTS:
            return 0
        return min(training, MOST_PROBES, self._affordable_searches())

    @property
    def _probed(self) -> int:
        return self._reach.queries if self._reach else 0

    def _outcome(
        self, session: Session, head: "Head", inputs: Dataset, features: Results, attack: bool
    ) -> Outcome:
        from reaas.certification.methods.bounds.feature_radii import certified_features

        found = certified_features(session, self.options, head, features.require_features())
        wanted = [
            None if prediction is None else float(radius)
            for prediction, radius in zip(found.predictions, found.feature_radii, strict=True)
        ]
        fields = {"method": self.options.method, "attack": attack}
        answers = session.run("Input radii", "f2iperturb", inputs, self.encoder, wanted, **fields)
        answers.values = [a | b for a, b in zip(features.values, answers.values, strict=True)]
        answers.errors |= features.errors
        answers.queries += features.queries
        answers.require_an_answer()
        of_method = max(values.get("failure_probability") or 0.0 for values in answers.values)
        chance, columns = found.failure_probability + of_method, ["attack_radius"] * attack
        return Outcome(
            self.threat, inputs, found.predictions, answers, chance, found.feature_radii, columns
        )

    def _searched(self, split: Split) -> list[int]:
        return split.held_out[: self._affordable_searches()]

    @property
    def _is_slow(self) -> bool:
        return self._affordable_searches() == _LEAST_SEARCHES

    def _affordable_searches(self) -> int:
        return max(_LEAST_SEARCHES, int(_TRIAL_SECONDS / max(self._compute(0, 1), 1e-9)))

    def _compute(self, features: int, searches: int) -> float:
        search = self._seconds(f"f2iperturb/{self._method}")
        return features * self._seconds("features") + searches * search

    def _seconds(self, work: str) -> float:
        return self.encoder.seconds_per_input.get(work, 0.0)
