"""Every unstable ReLU is split at once, at a cost that adds up where a tree's would multiply.

For any form p of the earlier variables v, and a ReLU's input z = w v + b,

    relu(z) <= p v + max(highest(-p v), highest(z - p v)),

one term for each side of the split. With p = w times the chord's slope this is CROWN's chord. We
give each weight a share of its own, p = w * shares, and tune the shares for the goal. In the first
layer these planes are the convex hull of Anderson et al. (2020).
"""

from copy import copy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from models.image.rvcl.reduced import Bound, Goals, excesses
from models.image.rvcl.search import Budget, proofs
from models.image.rvcl.tiles import Tiles

# Sides within this share of a neuron's range both steer its plane. It shrinks as the steps do.
_SOFTNESS, _LAST_SOFTNESS = 0.03, 0.05
_PATIENCE = 4


@dataclass(frozen=True, eq=False)
class Plane:
    """`forms @ earlier variables + constants` is above a stage's ReLUs, where `present` is 1."""

    forms: Tensor
    constants: Tensor
    present: Tensor

    def cover(self, shares: Tensor, rising: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The plane takes these shares of the coefficients, and leaves the rest to the chords."""
        taken = rising * shares * self.present
        return taken @ self.forms, taken @ self.constants, rising - taken

    def rough(self) -> "Plane":
        return Plane(self.forms.float(), self.constants.float(), self.present.float())


class Planes:
    """Nearly all of the work is in the planes, and they hold for any goal, so goals share them."""

    def __init__(self, goals: Goals, slopes: list[Tensor], budget: Budget) -> None:
        self.goals, self.slopes = goals, slopes
        self._tiles: list[Tiles] = []
        self._shares: list[Tensor] = []
        self._softness = _SOFTNESS
        stages, places = goals[0].stages, goals[0].places
        for index, stage in enumerate(stages):
            budget.check()
            neurons = torch.arange(len(stage), device=stage.weights.device)
            # The last stage's coefficients are fixed, and only the positive ones need a plane.
            rising = torch.stack([goal.form[stage.start :] > 0 for goal in goals]).any(dim=0)
            if stage is stages[-1] and rising.any():
                neurons = neurons[rising]
            tiles = Tiles(stages[: index + 1], places[index], neurons)
            self._tiles.append(tiles)
            chords = tiles.spread(stage.rough.chord)
            self._shares.append(chords[..., None].expand_as(tiles.weights).clone())

    def only(self, goal: int) -> "Planes":
        """A copy of the planes as they stand, to be tuned further for one goal."""
        planes = copy(self)
        planes.goals = [self.goals[goal]]
        planes.slopes = [slope.detach()[[goal]] for slope in self.slopes]
        planes._shares = [share.detach().clone() for share in self._shares]
        return planes

    def prove(self, steps: int, budget: Budget) -> set[int]:
        def bounds(dtype: torch.dtype) -> Tensor:
            self._softness *= _LAST_SOFTNESS ** (1 / steps) if dtype == torch.float32 else 1
            return self.bound(dtype).value

        self._softness = _SOFTNESS
        inner = [slope for tiles in self._tiles for slope in tiles.slopes]
        shares = [*self._shares, *self.slopes, *inner]
        return proofs(bounds, shares, steps, budget, patience=_PATIENCE)

    def bound(self, dtype: torch.dtype) -> Bound:
        covers = [partial(self._cover, index) for index in range(len(self._tiles))]
        return excesses(self.goals, self.slopes, dtype, covers)

    @torch.no_grad()
    def frozen(self) -> list[Plane]:
        """The planes as they stand, in float64."""
        planes = []
        for index, tiles in enumerate(self._tiles):
            local, heights = self._planes(index, torch.float64)
            columns = tiles.collect(tiles.columns[:, None].expand_as(local))
            forms = torch.zeros_like(tiles.stage.weights)
            forms[tiles.neurons[:, None], columns] = tiles.collect(local)
            constants, present = local.new_zeros(2, len(tiles.stage))
            constants[tiles.neurons], present[tiles.neurons] = tiles.collect(heights), 1
            planes.append(Plane(forms, constants, present))
        return planes

    def _planes(self, index: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        tiles = self._tiles[index]
        weights = tiles.weights if dtype == torch.float64 else tiles.rough_weights
        forms = weights * self._shares[index]
        off, on = tiles.highest(-forms, weights - forms)
        on = on + tiles.biases.to(dtype)
        heights = torch.maximum(off, on)
        if dtype == torch.float64:
            return forms, heights
        # The two sides are level at the best plane, where the gradient of the higher one zigzags.
        stage = tiles.stage.rough
        scales = self._softness * tiles.spread(stage.upper - stage.lower)
        blend = torch.lerp(off, on, ((on - off).detach() / scales).nan_to_num().sigmoid())
        return forms, heights.detach() + (blend - blend.detach())

    def _cover(self, index: int, rising: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tiles = self._tiles[index]
        forms, heights = self._planes(index, rising.dtype)
        taken = tiles.spread(rising.T)
        local = (taken.mT @ forms).transpose(0, 1).flatten(1)
        covered = rising.new_zeros(len(rising), tiles.stage.start)
        covered = covered.index_add(1, tiles.columns.flatten(), local)
        constants = heights.flatten() @ taken.flatten(0, 1)
        return covered, constants, rising.index_fill(1, tiles.neurons, 0)
