"""Choosing the small-gain test's multipliers. A poor choice loses radius, never soundness.

The best ones solve a semidefinite program, and we climb its dual at a low rank (Burer and Monteiro,
2003). A few vectors go through the network together, and each neuron strays as far as its slopes
allow, the way that moves the features most. Then t^2 is a neuron's effect over its movement.
"""

import math

import numpy as np
import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from models.image.f2iperturb.small_gain import EPS, Multipliers, SmallGain

RANK = 12
# The norm to aim at: the proof's own slack, and a little for what so few vectors miss.
_TARGET = math.sqrt(1 - EPS) - 0.004
_MOMENTUM, _WARM_UP = 0.75, 1
# The share of its layer's mean energy that every neuron is given, so that none is neglected.
_SMOOTHING = 0.1
_NOISE = 0.1
# How far log t may yet fall below a tuned value: in the first ReLU layer, and more in each next.
_ROOM, _ROOM_A_LAYER = 0.08, 0.03
_LIMIT = 1e15


class Tuner:
    """Works in float32, and goes on from each image's last vectors when its slopes change."""

    def __init__(self, encoder: ImageEncoder, count: int = 1) -> None:
        lowered, random = encoder.lowered(torch.float32), np.random.default_rng(0)
        # For the input, changes. For a ReLU, each neuron's direction of stray.
        self.noise: dict[int, Tensor] = {}
        for at in (0, *lowered.origins):
            values = random.standard_normal((1, RANK, lowered.graph.sizes[at]), np.float32)
            self.noise[at] = torch.from_numpy(values).to(encoder.device) / math.sqrt(RANK)
        self.noise[0] /= self.noise[0].norm()
        self.vectors = {at: noise.repeat(count, 1, 1) for at, noise in self.noise.items()}
        self.t = {at: torch.zeros_like(self.vectors[at][:, :1]) for at in lowered.origins}

    def promise(self, which: np.ndarray | slice = slice(None)) -> dict[int, Tensor]:
        """Values that t can stay above on slopes much like the last. Before any tuning, 0."""
        return {
            at: t[which] * math.exp(-_ROOM - _ROOM_A_LAYER * depth)
            for depth, (at, t) in enumerate(self.t.items())
        }

    def tune(
        self,
        test: SmallGain,
        steps: int,
        which: np.ndarray | slice = slice(None),
        least: dict[int, Tensor] | None = None,
    ) -> Multipliers:
        """`test` is of the images `which`. Their t aims to stay at `least` or more."""
        # Noise lets a direction that has since begun to matter be found.
        start = {at: last[which] + _NOISE * self.noise[at] for at, last in self.vectors.items()}
        climb = _Climb(test, start, least or {})
        for step in range(steps):
            climb.step(_MOMENTUM if step >= _WARM_UP else 0)
        found = climb.multipliers()
        for at, vectors in climb.last.items():
            self.vectors[at][which] = vectors.nan_to_num(0, 0, 0)
        for at, t in found.t.items():
            self.t[at][which] = t
        return found


class _Climb:
    """|M| <= s is the same as |M| <= 1 for the half-widths h / s, t / sqrt(s) and g / s."""

    def __init__(self, test: SmallGain, start: dict[int, Tensor], least: dict[int, Tensor]) -> None:
        self.test, self.last, self.ahead, self.momentum = test, start, dict(start), 0.0
        self.half_widths = {at: h / _TARGET for at, h in test.half_widths.items()}
        self.least = {at: t.square() / _TARGET for at, t in least.items()}
        self.moves: dict[int, tuple[Tensor, Tensor]] = {}
        self.t_squared: dict[int, Tensor] = {}
        self.g_squared = self.excess = self.scale = test.like.new_ones(len(test.like), 1, 1)

    def step(self, momentum: float) -> None:
        self.momentum = momentum
        features = self.test.forward(self.ahead[0], self._stray)
        self.g_squared = self.scale / _length(features).square()
        steps = self.test.transpose(features * self.g_squared, self._tap)
        # The vectors are singular vectors of value 1 once t^2 and g^2 are divided by this.
        self.excess = _length(steps)
        self.scale = (self.scale / self.excess.sqrt()).clamp(0.7, 1.4)
        self._move(0, steps / self.excess)
        self.ahead[0] = self.ahead[0] / _length(self.ahead[0])

    def multipliers(self) -> Multipliers:
        def root(square: Tensor) -> Tensor:
            found = (square * _TARGET / self.excess.clamp(min=0.5)).sqrt()
            return found.nan_to_num(1 / _LIMIT).clamp(1 / _LIMIT, _LIMIT)

        t = {at: root(self.t_squared[at]) for at in self.half_widths}
        return Multipliers(t, root(self.g_squared * _TARGET))

    def _stray(self, at: int, dz: Tensor) -> Tensor:
        self.moves[at] = dz, (sizes := _sizes(dz))
        return self.ahead[at] * (self.half_widths[at] * sizes)

    def _tap(self, at: int, form: Tensor) -> Tensor:
        (dz, sizes), effects = self.moves[at], _sizes(form)
        if at in self.least:
            effects = torch.maximum(effects, self.least[at] * sizes)
        self.t_squared[at] = effects / sizes
        self._move(at, form / effects)
        return dz * (self.half_widths[at] * self.t_squared[at])

    def _move(self, at: int, vectors: Tensor) -> None:
        self.ahead[at], self.last[at] = vectors.lerp(self.last[at], -self.momentum), vectors


def _sizes(vectors: Tensor) -> Tensor:
    """Each neuron's length across the vectors."""
    energy = vectors.square().sum(dim=1, keepdim=True)
    return energy.add_(_SMOOTHING * energy.mean(dim=2, keepdim=True) + _LIMIT**-2).sqrt_()


def _length(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=(1, 2), keepdim=True).clamp(min=1 / _LIMIT)
