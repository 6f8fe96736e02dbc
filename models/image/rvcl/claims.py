"""What is to be verified: linear forms of the features stay positive around one image.

That is the L-infinity ball, clipped to [0, 1], which is a region for the bound engine's CROWN.
"""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from models.image.front import Front
from reaas.bounds import AffineLayer, Graph, Shape
from reaas.bounds.backward import Rows, dot
from reaas.bounds.crown import Crown, Relaxation
from reaas.bounds.norms import lengths

# Of the features' norm: what a proof leaves spare for the float64 rounding of a claim itself.
_SLACK = 1e-9
# Its `eps` covers two roundings: of the image's features, and of the changed image's.
_FLOAT32 = torch.finfo(torch.float32)
# Two unit vectors this close differ only by rounding.
_SAME_DIRECTION = 1e-12

# An image with more than this many values for each of the network's is too dear to bound every
# hidden neuron through.
_LARGE_IMAGE = 16
_CLEAR_SIGN = 1e-9


@dataclass(frozen=True, eq=False)
class Claims:
    """Claim k is `rows[k] @ features(x) + offsets[k] > 0`, for the served float32 features.

    Rows have a norm of 2 at most.
    """

    encoder: ImageEncoder
    pixels: np.ndarray  # the client's own: height x width x channels, float64 in [0, 1]
    rows: Tensor
    offsets: Tensor

    @classmethod
    def of_pairs(cls, encoder: ImageEncoder, pixels: np.ndarray, negatives: Tensor) -> "Claims":
        """The image's features stay nearer in angle to themselves than to each negative's.

        A row is 0, and its claim false, where the two directions agree or one does not exist.
        """
        own, negatives = served(encoder.exact_features(pixels[None])), served(negatives)
        rows = own / own.norm() - negatives / negatives.norm(dim=1, keepdim=True)
        rows = torch.where(rows.norm(dim=1, keepdim=True) > _SAME_DIRECTION, rows, 0)
        return cls(encoder, pixels, rows, rows.new_zeros(len(rows)))

    @classmethod
    def of_classifier(
        cls, encoder: ImageEncoder, pixels: np.ndarray, weights: Tensor, biases: Tensor, label: int
    ) -> "Claims":
        """The true class's score stays above every other's."""
        others = torch.arange(len(weights), device=weights.device) != label
        rows, offsets = weights[label] - weights[others], biases[label] - biases[others]
        norms = lengths(rows)
        norms = torch.where(norms > 0, norms, 1)
        return cls(encoder, pixels, rows / norms[:, None], offsets / norms)

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: "Claims") -> "Claims":
        rows, offsets = torch.cat([self.rows, other.rows]), torch.cat([self.offsets, other.offsets])
        return replace(self, rows=rows, offsets=offsets)

    def select(self, which: list[int]) -> "Claims":
        return replace(self, rows=self.rows[which], offsets=self.offsets[which])

    @cached_property
    def image(self) -> Tensor:
        """Channels x height x width."""
        return torch.tensor(self.pixels, device=self.rows.device).permute(2, 0, 1)

    @property
    def front(self) -> Front:
        return self.encoder.front(self.image.shape)

    @cached_property
    def features(self) -> Tensor:
        return served(self.encoder.exact_features(self.pixels[None])[0])

    @cached_property
    def error(self) -> Tensor:
        """What float64 may do to the features, in L2."""
        return self.encoder.features_and_errors(self.pixels[None])[1][0]

    @property
    def margins(self) -> Tensor:
        return self.rows @ self.features + self.offsets

    def error_within(self, distance: float) -> Tensor:
        """The same for any image within this L2 distance."""
        return self.error + self.encoder.error_growth(self.front) * distance

    def slack(self, distance: float = 0.0, move: float = 0.0) -> Tensor:
        """What a proof must leave spare for rounding, over images within an L2 `distance` whose
        exact features lie within `move`. Infinite where the served ones could overflow.
        """
        error, sizes = self.error_within(distance), lengths(self.rows)
        length = self.features.norm() + move + error
        float32 = _FLOAT32.eps * (self.rows.abs() @ self.features.abs() + sizes * (move + error))
        slack = float32 + sizes * (error + _FLOAT32.tiny) + _SLACK * (length + self.offsets.abs())
        return slack.where(length < _FLOAT32.max, torch.inf)

    def refutation(self, claim: int, point: Tensor, epsilon: float) -> np.ndarray | None:
        """`point` as pixels within epsilon, if the claim fails on its served features."""
        lower, upper = self.image - epsilon, self.image + epsilon
        # The sum may have been rounded outwards.
        inside = point.double().clamp(lower.nextafter(self.image), upper.nextafter(self.image))
        pixels = inside.clamp(0, 1).permute(1, 2, 0).cpu().numpy()
        features = served(self.encoder.exact_features(pixels[None])[0])
        fails = self.rows[claim] @ features + self.offsets[claim] <= 0
        return pixels if fails and features.isfinite().all() else None


def served(features: Tensor) -> Tensor:
    """Float64 features as a client gets them."""
    return features.float().double()


def unit_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels / 255 if pixels.dtype == np.uint8 else pixels.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Box:
    """The network's inputs `centres + W (halves * t)`, for every t in [-1, 1]."""

    centres: Tensor
    halves: Tensor
    # The layers of W, last first, each with the shape of its input.
    front: tuple[tuple[AffineLayer, Shape], ...] = ()

    def part(self, span: slice) -> "Box":
        return replace(self, centres=self.centres[span], halves=self.halves[span])

    def carried(self, rows: Rows) -> Rows:
        """The same forms, of `halves * t`."""
        for layer, shape in self.front:
            rows = rows.through(layer, shape)
        return rows

    def reach(self, rows: Rows) -> Tensor:
        rows = self.carried(rows)
        return dot(rows.values.abs(), rows.windows(self.halves))


class BoxCrown(Crown):
    """CROWN over the pixels between `lower` and `upper`, both NCHW. Claims are on `only` one."""

    def __init__(
        self,
        graph: Graph,
        front: Front,
        lower: Tensor,
        upper: Tensor,
        checkpoint: Callable[[], None] = lambda: None,
        stable: Mapping[int, Tensor] | None = None,
    ) -> None:
        self.lower, self.upper = lower, upper
        # The front layer has no negative weight, so the corners' images enclose all the others.
        corners = torch.cat([lower, upper]).permute(0, 2, 3, 1).cpu().numpy()
        low, high = front.forward(corners).chunk(2)
        self.box = self.exact_box = Box((low + high) / 2, (high - low) / 2)
        if front.source != front.target:
            layers = Graph.chain(front.source, front.layers())
            steps = [(node.layer, layers.shapes[node.inputs[0]]) for node in layers.nodes[::-1]]
            affine = tuple(
                (layer, shape) for layer, shape in steps if isinstance(layer, AffineLayer)
            )
            self.exact_box = replace(self.box, halves=(upper - lower) / 2, front=affine)
            if math.prod(front.source) <= _LARGE_IMAGE * math.prod(front.target):
                self.box = self.exact_box
        # A stable neuron needs no bound, as long as its value at the centre shows its sign.
        known = {
            relu: torch.where(steady, _CLEAR_SIGN, torch.inf)
            for relu, steady in (stable or {}).items()
        }
        super().__init__(graph, self.box, checkpoint, known)
        self.region = self.exact_box

    def only(self, image: int) -> "BoxCrown":
        """What was found for one image of the batch."""
        crown, one = copy(self), slice(image, image + 1)
        crown.lower, crown.upper = self.lower[one], self.upper[one]
        crown.region = crown.exact_box = self.exact_box.part(one)
        crown.box = crown.exact_box if self.box is self.exact_box else self.box.part(one)
        crown.values = [value[one] for value in self.values]
        crown.ranges = {at: (low[one], high[one]) for at, (low, high) in self.ranges.items()}
        crown.relaxations = {
            relu: Relaxation(*(getattr(line, field.name)[one] for field in fields(line)))
            for relu, line in self.relaxations.items()
        }
        return crown

    def stable(self) -> dict[int, Tensor]:
        """By ReLU, which neurons keep their sign, here and so in every smaller box."""
        nodes = self.graph.nodes
        ranges = {relu: self.ranges[nodes[relu - 1].inputs[0]] for relu in self.relaxations}
        return {relu: (lower >= 0) | (upper <= 0) for relu, (lower, upper) in ranges.items()}

    def lowest(self, rows: Tensor) -> Tensor:
        """A lower bound on each of `rows @ output`."""
        falls = self.rise(self.graph.output, Rows.whole(-rows[None]))
        return rows @ self.values[-1][0] - falls[0]

    def pixels_at(self, t: Tensor) -> Tensor | None:
        """The image at a point of `box`, unless that box only encloses the images."""
        if self.box is not self.exact_box:
            return None
        return torch.lerp(self.lower, self.upper, (t.view(self.lower.shape) + 1) / 2)[0]
