"""A data set's images in memory, stacked by shape, and what was certified of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from reaas.certification.methods.bounds.smoothing import ABSTAIN
from reaas.certification.outcome import Outcome, save_summary
from reaas.certification.threats import THREATS
from reaas.data import Dataset, to_pixels
from reaas.errors import DataError, InputError
from reaas.sdk.results import Results

# From NHWC pixels to each image's class number, or ABSTAIN, and its radius.
StackCertifier = Callable[[np.ndarray], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Stacks:
    data: Dataset
    pixels: list[np.ndarray]  # NHWC
    positions: list[int]  # in `data`, of one stack after another
    errors: dict[int, str]

    @classmethod
    def of(cls, data: Dataset) -> "Stacks":
        if data.modality != "image":
            raise DataError(f"this takes images, not {data.modality}s")
        groups: dict[tuple, dict[int, np.ndarray]] = defaultdict(dict)
        errors = {}
        for position, raw in enumerate(data):
            try:
                image = to_pixels(raw)
                groups[image.shape, image.dtype][position] = image
            except InputError as error:
                errors[position] = str(error)
        Results(data.ids, [], errors).require_an_answer()
        pixels = [np.stack(list(group.values())) for group in groups.values()]
        return cls(data, pixels, [at for group in groups.values() for at in group], errors)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def labels(self) -> list[str]:
        if self.data.labels is None:
            raise DataError("the data has no labels: give `labels`, or one folder a class")
        return [self.data.labels[position] for position in self.positions]

    def shuffled(self, random: np.random.Generator) -> "Stacks":
        """The order of a folder would tell the service which images share a class."""
        own = np.split(self.positions, np.cumsum([len(stack) for stack in self.pixels])[:-1])
        pixels, positions = [], []
        for number in random.permutation(len(self.pixels)):
            order = random.permutation(len(own[number]))
            pixels.append(self.pixels[number][order])
            positions += own[number][order].tolist()
        return Stacks(self.data, pixels, positions, self.errors)

    def failures(self) -> list[str]:
        return Results(self.data.ids, [], self.errors).failures()

    def certified(
        self, certifier: StackCertifier, classes: Sequence[str], failure_probability: float = 0.0
    ) -> Outcome:
        answers = Results.blank(self.data.ids)
        answers.errors = self.errors
        predictions: list[str | None] = [None] * len(self.data)
        positions = iter(self.positions)
        for pixels in self.pixels:
            winners, radii = certifier(pixels)
            for winner, radius in zip(winners.tolist(), radii.tolist(), strict=True):
                position = next(positions)
                predictions[position] = None if winner == ABSTAIN else classes[winner]
                answers.values[position].update(
                    radius=radius,
                    radius_linf=radius / pixels[0].size ** 0.5,
                    width=pixels.shape[2],
                    height=pixels.shape[1],
                )
        return Outcome(THREATS["l2"], self.data, predictions, answers, failure_probability)


def summarise(outcome: Outcome, out: Path | None, **facts: Any) -> dict[str, Any]:
    """The outcome's figures, which go to `out` with every input's result."""
    summary = outcome.figures(outcome.marks()) | {"radius": None} | facts
    if out is not None:
        outcome.save(out)
        save_summary(out, summary)
    return summary
