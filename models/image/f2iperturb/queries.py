"""What every method is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from models.image.front import Front
from reaas.bounds.norms import lengths
from reaas.bounds.rounding import agree

# Far beyond any real use, and small enough that squares stay finite in float32.
LARGEST = 1e15
# A change this small switches hardly any ReLU.
_NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Queries:
    """Images of one size, NHWC, each with the distance that its features may move."""

    encoder: ImageEncoder
    pixels: np.ndarray
    feature_radii: np.ndarray
    checkpoint: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def front(self) -> Front:
        return self.encoder.front_of(self.pixels)

    @cached_property
    def centres(self) -> Tensor:
        """The images as the network sees them."""
        return self.front.forward(self.pixels)

    @cached_property
    def budgets(self) -> np.ndarray:
        """How far the exact features may move, so that the served ones stay within the radii."""
        features, errors = self._features_and_errors
        norms = lengths(features).cpu().numpy()
        return after_rounding(self.feature_radii, norms, errors.cpu().numpy())

    @cached_property
    def search_budgets(self) -> np.ndarray:
        """The same for a bound on the lowered graph: 0 unless its centre is the served one."""
        own = self.encoder.lowered(torch.float64).graph.forward(self.centres)
        return self.budgets * agree(own, *self._features_and_errors).cpu().numpy()

    @property
    def guesses(self) -> np.ndarray:
        """Where to start a search: a share of the radius by the Jacobian's Frobenius norm."""
        graph, centres = self.encoder.graph, self.centres
        noise = np.random.default_rng(0).standard_normal((1, *graph.input_shape))
        nudged = centres + _NUDGE * self.front.stretch(centres.new_tensor(noise))
        norms = lengths(graph.forward(nudged) - graph.forward(centres)).cpu().numpy() / _NUDGE
        return 0.3 * self.search_budgets / np.where(norms > 0, norms.clip(1e-30, 1e30), 1)

    @property
    def growth(self) -> float:
        """The rounding error that each unit of radius adds to a bound on the features' move."""
        return self.encoder.error_growth(self.front)

    @cached_property
    def _features_and_errors(self) -> tuple[Tensor, Tensor]:
        return self.encoder.features_and_errors(self.pixels)

    def select(self, chosen: slice | np.ndarray) -> "Queries":
        everyone = np.arange(len(self))
        if np.array_equal(everyone[chosen], everyone):
            return self  # with all that it has cached
        return replace(self, pixels=self.pixels[chosen], feature_radii=self.feature_radii[chosen])

    def by_blocks(
        self, size: int, function: Callable[..., np.ndarray], *others: np.ndarray
    ) -> np.ndarray:
        """Join `function(block, *others)`, where each of the others is cut as the images are."""
        found = []
        for start in range(0, len(self), size):
            self.checkpoint()
            part = slice(start, start + size)
            found.append(function(self.select(part), *(other[part] for other in others)))
        return np.concatenate(found)


@dataclass(frozen=True)
class Certified:
    radii: np.ndarray
    # The chance, for each input, that a randomised proof accepted a radius that is too large.
    failure_probability: float = 0.0


def after_rounding(
    feature_radii: np.ndarray, feature_norms: np.ndarray | float, errors: np.ndarray | float
) -> np.ndarray:
    """Take off float64's `errors`, and what rounding both feature vectors to float32 can add."""
    radii = np.minimum(feature_radii, LARGEST)
    underflow = np.finfo(np.float32).tiny
    return np.fmax(radii - 2.0**-22 * (feature_norms + radii) - underflow - errors, 0)
