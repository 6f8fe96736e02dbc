"""Buying views of the training images, and a head's votes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from reaas.certification.head import Head, kept_head
from reaas.certification.method import Fitted, Split
from reaas.certification.methods.masks import DOUBLE, SINGLE
from reaas.certification.methods.masks.fitting import steady_head
from reaas.certification.methods.masks.grid import Grid, View
from reaas.certification.methods.masks.proof import Vote, commonest
from reaas.certification.methods.masks.rounds import buy_views
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.certification.threats import Threat
from reaas.data import Dataset
from reaas.errors import DataError
from reaas.sdk.results import Results


def votes(head: Head, features: np.ndarray) -> list[Vote]:
    """A lead leaves room for the head's rounding and margin, so a clear vote does not waver."""
    logits, errors = head.rounding.at(torch.tensor(features, dtype=torch.float64))
    top = logits.topk(2, dim=1).values
    leads = (top[:, 0] - top[:, 1] - 2 * errors - head.settings["margin"]).nan_to_num(0.0)
    return [*map(Vote, logits.argmax(dim=1).tolist(), leads.tolist())]


class TrainingViews:
    """Each image has its own random order of views. A trial's are not bought again."""

    def __init__(self, purchases: Purchases, data: Dataset, grid: Grid, seed: int) -> None:
        self._purchases, self._data, self._grid, self._seed = purchases, data, grid, seed
        self._paired = replace(grid, has_pairs=True)
        self._rows: dict[int, np.ndarray] = {}
        self._bought = Results.blank(data.ids)

    @property
    def per_image(self) -> float:
        return sum(map(len, self._rows.values())) / len(self._data)

    def forecast(self, threat: Threat, split: Split, count: int) -> Outcome:
        """Whether `count` views of each held-out image agree: an estimate, and no certificate."""
        self._buy("Trial views", split.fitted + split.held_out, count)
        head, held_out = self._head(split.fitted), sorted(split.held_out)
        predictions: list[str | None] = []
        answers = Results.blank([self._data.ids[position] for position in held_out])
        for position, values in zip(held_out, answers.values, strict=True):
            own = votes(head, self._rows[position]) if position in self._rows else []
            predictions.append(head.classes[commonest(own)] if own else None)
            values["radius"] = self._grid.radius if len({vote.label for vote in own}) == 1 else 0
        return Outcome(threat, self._data.select(held_out), predictions, answers, 1.0)

    def trained(self, count: int) -> Fitted:
        everyone = range(len(self._data))
        self._buy("Training views", everyone, count)
        return Fitted(self._head(everyone), self._bought.errors)

    def _order(self, position: int) -> list[View]:
        """Single masks and pairs in turn. Pairs steady a head for single masks too."""
        views, masks = self._paired.views, len(self._grid.masks)
        random = np.random.default_rng([abs(self._seed), position])
        singles, pairs = random.permutation(masks), masks + random.permutation(len(views) - masks)
        return [views[number] for turn in zip(singles, pairs, strict=False) for number in turn]

    def _buy(self, label: str, positions: Sequence[int], count: int) -> None:
        chosen = sorted(set(positions) - set(self._bought.errors))
        wanted = {i: self._order(i)[len(self._rows.get(i, ())) : count] for i in chosen}
        if not (wanted := {position: views for position, views in wanted.items() if views}):
            return
        images, lists = self._data.select(list(wanted)), list(wanted.values())
        bought = buy_views(self._purchases, label, images, self._paired, lists, for_training=True)
        for place, position in enumerate(wanted):
            if bought.views and (rows := bought.views[place]) is not None:
                earlier = self._rows.get(position)
                self._rows[position] = rows if earlier is None else np.vstack([earlier, rows])
            else:
                self._rows.pop(position, None)
                self._bought.errors[position] = bought.errors[place]

    def _head(self, positions: Sequence[int]) -> Head:
        self._bought.require_an_answer()
        read = [position for position in positions if position in self._rows]
        bought = sum(float(self._rows[position].sum(dtype=np.float64)) for position in read)
        made_from = bought, self._data.labels, repr(self._grid)
        return kept_head(self._purchases.service.journal, lambda: self._fit(read), *made_from)

    def _fit(self, read: list[int]) -> Head:
        grid, labels = self._grid, self._data.labels or []
        classes, targets = np.unique([labels[position] for position in read], return_inverse=True)
        if len(classes) < 2:
            raise DataError("fewer than two classes have a training input that could be read")
        rows = np.stack([self._rows[position] for position in read])
        steps = self._purchases.service.progress.counter("Fitting the head")
        graph, margin = steady_head(rows, targets, steps)
        return Head(
            "linear",
            DOUBLE if grid.has_pairs else SINGLE,
            classes.tolist(),
            graph,
            {"radius": grid.radius, "masks": grid.side, "margin": margin},
            encoder_digest=self._purchases.encoder.digest,
        )
