"""Buying views in rounds, each for the images whose answer is still open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat

import numpy as np

from reaas.certification.methods.masks.grid import Grid, View
from reaas.certification.methods.masks.proof import Verdict, Vote, by_double_masks, by_masks
from reaas.certification.purchases import Purchases
from reaas.data import Dataset
from reaas.sdk.results import Results

_SECONDS_IN_A_ROUND = 30  # of the service's compute, for one image
_VALUES_IN_A_ROUND = 2**25  # what the client holds of a round's features


@dataclass
class Poll:
    """One image's votes so far."""

    grid: Grid
    votes: dict[View, Vote] = field(default_factory=dict)
    verdict: Verdict | None = None

    def wanted(self) -> list[View]:
        """No views, once there is a verdict."""
        decide = by_double_masks if self.grid.has_pairs else by_masks
        if isinstance(found := decide(self.votes, len(self.grid.masks)), list):
            return found
        self.verdict = found
        return []


def buy_views(
    purchases: Purchases,
    label: str,
    images: Dataset,
    grid: Grid,
    wanted: Sequence[Sequence[View]],
    for_training: bool = False,
) -> Results:
    numbers = {view: number for number, view in enumerate(grid.views)}
    choices = [[numbers[view] for view in own] or None for own in wanted]
    views = [grid.boxes(view) for view in grid.views]
    return purchases.buy(label, "views", images, choices, for_training=for_training, views=views)


def poll(
    purchases: Purchases, images: Dataset, grid: Grid, vote: Callable[[np.ndarray], list[Vote]]
) -> tuple[list[Poll], Results]:
    """Each image's poll, which has no verdict if the image failed or is not wanted."""
    polls, answers = [Poll(grid) for _ in images.ids], Results.blank(images.ids)
    seconds = max(purchases.encoder.seconds_per_input.get("views", 0.0), 1e-9)
    most = max(1, min(len(grid.views), int(_SECONDS_IN_A_ROUND / seconds)))
    size = max(1, _VALUES_IN_A_ROUND // (most * purchases.encoder.dimension))
    half = math.ceil(len(grid.masks) / 2)
    for block in purchases.service.blocks(len(images), size):
        part = images.select(block)
        # Most images that fail to certify show it early. The rest need every view.
        for number, count in enumerate(chain([half, half, half, 3 * half], repeat(most)), 1):
            closed = purchases.unwanted | answers.errors.keys()
            wanted = [
                [] if position in closed else polls[position].wanted()[: min(count, most)]
                for position in block
            ]
            if not any(wanted):
                break
            label = f"Round {number}, {sum(map(len, wanted)):,} views"
            bought = buy_views(purchases, label, part, grid, wanted)
            answers.queries += bought.queries
            for place, (position, views) in enumerate(zip(block, wanted, strict=True)):
                if views and bought.views and (rows := bought.views[place]) is not None:
                    polls[position].votes.update(zip(views, vote(rows), strict=True))
                    told = bought.values[place]
                    answers.values[position] = {"width": told["width"], "height": told["height"]}
                elif views:
                    answers.errors[position] = bought.errors[place]
    answers.require_an_answer()
    return polls, answers
