"""The steps of a run by masks, and what they cost."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas import schemas
from reaas.certification.method import Estimate, Fitted, Price, Split
from reaas.certification.methods.masks import (
    DOUBLE,
    LEAST_MASKS,
    MOST_MASKS,
    USUAL_MASKS,
    Options,
)
from reaas.certification.methods.masks.grid import Grid
from reaas.certification.methods.masks.proof import strongest_dissent
from reaas.certification.methods.masks.rounds import poll
from reaas.certification.options import AUTO
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.certification.viewing import ViewingMethod
from reaas.data import Dataset
from reaas.errors import DataError, OptionError, ReaasError

if TYPE_CHECKING:
    from reaas.certification.head import Head
    from reaas.certification.head_file import HeadFacts, HeadFile
    from reaas.certification.methods.masks.training import TrainingViews

# Views of a training image: as many as share this total, within these limits.
_TRAINING_VIEWS, _LEAST_VIEWS, _MOST_VIEWS = 8000, 2, 6
_TRIAL_FITTED, _TRIAL_HELD_OUT = 300, 100  # images, each with the least views
_USED_SHARE = 0.85  # of a test image's views, on average: one that fails stops early
_DISSENT = ("hidden_boxes", "label_if_hidden")


class ByMasks(ViewingMethod[Options]):
    declared = Options
    preferred_encoders = ("photo-layers",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.run.resize is not None:
            raise OptionError(
                "resize",
                "would spread a sticker past the masks. Leave it out: the service resizes each "
                "image once its parts are hidden",
            )
        # The masks belong to the head. A radius that is asked of it later does not move them.
        settings = self.saved or {"radius": self.run.radius, "masks": self.options.masks}
        radius = float(settings["radius"] or self.threat.default_radius or 0)
        self._grid = Grid(radius, settings["masks"] or USUAL_MASKS, self.name == DOUBLE)
        self._training: TrainingViews | None = None
        self.has_trials = (
            self.run.encoder == AUTO or self.encoder.name != self.preferred_encoders[0]
        )

    @classmethod
    def obstacle(cls, encoder: schemas.Encoder, name: str | None) -> str | None:
        if "views" in encoder.kinds:
            return None
        lack = f"{encoder.name} gives no views, which masks need"
        return super().obstacle(encoder, name) or lack

    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        grid, warnings = self._grid, []
        training = len(train) * self._views_of_each(train) if train else 0
        most = len(test) * len(grid.views)
        if (self.run.radius or 0) > grid.radius:
            warnings.append(
                f"Warning: this head's masks hide stickers of up to {grid.radius:g}, so it cannot "
                f"certify {self.run.radius:g}. Train another head for that."
            )
        rows = [("Views of a test image", f"at most {len(grid.views):,}")]
        likely = round(_USED_SHARE * most)
        seconds = self.expected_seconds("views", likely, test, len(grid.masks) / 2)
        seconds += self.expected_seconds("views", training, test, _MOST_VIEWS)
        return Estimate(training, most, seconds, training + likely, rows=rows, warnings=warnings)

    def estimate_trial(self, data: Dataset, split: Split) -> Estimate:
        sample = _shortened(split)
        views = _LEAST_VIEWS * len(sample.fitted + sample.held_out)
        return Estimate(views, 0, self.expected_seconds("views", views, data, _LEAST_VIEWS))

    def trial(self, purchases: Purchases, data: Dataset, split: Split, best: float) -> Outcome:
        """An estimate from two views of a few images, which go on to train the head."""
        views = self._training_views(purchases, data)
        return views.forecast(self.threat, _shortened(split), _LEAST_VIEWS)

    def fit(self, purchases: Purchases, data: Dataset) -> Fitted:
        return self._training_views(purchases, data).trained(self._views_of_each(data))

    def certify(self, purchases: Purchases, head: "Head", inputs: Dataset) -> Outcome:
        from reaas.certification.methods.masks.training import votes

        grid, predictions = self._grid, list[str | None]()
        polls, answers = poll(purchases, inputs, grid, partial(votes, head))
        for position in purchases.unwanted:
            answers.values[position] = self.sides_of_unwanted(position) | {"views": 0}
        for own, values in zip(polls, answers.values, strict=True):
            label = own.verdict.label if own.verdict else None
            predictions.append(None if label is None else head.classes[label])
            if own.verdict is None:
                continue
            values["radius"] = grid.radius if own.verdict.is_certified else 0.0
            values["views"] = len(own.votes)
            if view := strongest_dissent(own.votes, label):
                dissent = grid.boxes(view), head.classes[own.votes[view].label]
                values.update(zip(_DISSENT, dissent, strict=True))
        queries = {
            "per_training_input": self._training.per_image if self._training else 0,
            "per_test_input": answers.queries / len(inputs),
        }
        return Outcome(
            self.threat,
            inputs,
            predictions,
            answers,
            0.0,
            columns=("views", *_DISSENT),
            hosted_columns=_DISSENT,
            details={"grid": grid},
            summary={"queries": queries, "method": self.proof},
            charge=lambda position: answers.values[position]["views"],
        )

    @classmethod
    def adopt(cls, head: "Head", *, hosted: bool = False) -> "Head":
        head.check_outputs()
        radius, side = head.settings.get("radius"), head.settings.get("masks")
        has_radius = isinstance(radius, float) and 0 < radius < 1
        if not (has_radius and type(side) is int and LEAST_MASKS <= side <= MOST_MASKS):
            raise ReaasError("the saved head is damaged: it does not say which masks it has")
        if not (isinstance(margin := head.settings.get("margin"), float) and margin > 0):
            raise ReaasError("the saved head is damaged: it has no margin")
        return head

    @classmethod
    def examine(cls, file: "HeadFile") -> list[int]:
        if file.number("radius") >= 1:
            raise DataError("the head's radius is a share of the image's side, so below 1")
        file.whole_number("masks", LEAST_MASKS, MOST_MASKS)
        file.number("margin")
        return file.take_graph()

    def price(self, head: "HeadFacts", sizes: np.ndarray) -> Price:
        views = len(self._grid.views)
        seconds = views * self.seconds("views"), views * head.seconds
        return Price(np.full(len(sizes), views), *seconds)

    def _views_of_each(self, train: Dataset) -> int:
        return max(_LEAST_VIEWS, min(_MOST_VIEWS, round(_TRAINING_VIEWS / len(train))))

    def _training_views(self, purchases: Purchases, data: Dataset) -> "TrainingViews":
        from reaas.certification.methods.masks.training import TrainingViews

        if self._training is None:
            self._training = TrainingViews(purchases, data, self._grid, self.run.seed or 0)
        return self._training


def _shortened(split: Split) -> Split:
    return Split(split.fitted[:_TRIAL_FITTED], split.held_out[:_TRIAL_HELD_OUT])


METHOD = ByMasks
