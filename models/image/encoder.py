"""An image encoder: the front layer, then a graph of layers, all in float64."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.front import Front
from models.image.pixels import PixelEncoder
from reaas.bounds import Conv, Graph
from reaas.bounds.backward import block_values
from reaas.bounds.lowering import Lowered, lower
from reaas.bounds.norms import lengths
from reaas.bounds.rounding import UNIT, Rounding
from reaas.bounds.storage import build_graph, describe_graph


@dataclass(frozen=True)
class Proof:
    """L2 Lipschitz constants, from the network's own input."""

    # For every value of the graph, from the norms of the layers before it.
    products: list[float]
    # For the output: the last product, or less where a randomised proof gave less.
    constant: float
    failure_probability: float = 0.0

    @classmethod
    def from_norms(cls, graph: Graph) -> "Proof":
        products = graph.lipschitz_constants()
        return cls(products, products[-1])

    def checked(self, graph: Graph) -> "Proof":
        """A stored proof may have underflowed or overflowed. One of extreme scale is made anew."""
        if all(1e-40 < product < 1e40 for product in self.products):
            return self
        fresh = Proof.from_norms(graph)
        is_extreme = not all(1e-40 < product < 1e40 for product in fresh.products if product)
        return fresh if is_extreme else self


@dataclass(frozen=True, eq=False)
class ImageEncoder(PixelEncoder):
    """`graph` maps (channels, height, width) to a vector, and sees `(pixels - mean) / std`."""

    backend: ClassVar[str] = "image"

    graph: Graph
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    terms: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    stored_proof: Proof | None = None
    _lowered: dict[torch.dtype, Lowered] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "graph", self.graph.to(self.device, torch.float64))
        if len(self.graph.shapes[-1]) != 1 or min(self.graph.sizes) < 1:
            raise EncoderError(f"the output must be a vector, not {self.graph.shapes[-1]}")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.graph.input_shape

    @property
    def dimension(self) -> int:
        return self.graph.sizes[-1]

    @cached_property
    def proof(self) -> Proof:
        """What registration proved, or else the products of the layers' norms."""
        stored = self.stored_proof
        return stored.checked(self.graph) if stored else Proof.from_norms(self.graph)

    @property
    def lipschitz_constant(self) -> float:
        """Feature units for each unit of L2 in an image of the network's own shape."""
        return self.proof.constant * self.front(self.graph.input_shape).norm

    @cached_property
    def block_size(self) -> int:
        """How many images to take through the network at once. A convolution copies its windows."""
        windows = (
            layer.multiply_adds(self.graph.sizes[value]) // len(layer.weight)
            for value, (layer, _) in self.graph.numbered()
            if isinstance(layer, Conv)
        )
        return max(1, block_values(self.device) // max(*self.graph.sizes, *windows, 1))

    @property
    def search_block_size(self) -> int:
        """How many images to bound at once: one, unless the network or the device leaves room."""
        return max(1, min(64, block_values(self.device) // (64 * max(self.graph.sizes))))

    @cached_property
    def float32_graph(self) -> Graph:
        """For searches whose findings are then checked in float64."""
        return self.graph.to(self.device, torch.float32)

    def lowered(self, dtype: torch.dtype) -> Lowered:
        if dtype not in self._lowered:
            self._lowered[dtype] = lower(self.graph, self.device, dtype)
        return self._lowered[dtype]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.graph.forward(inputs)

    def features_and_errors(self, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
        """The float64 features of NHWC pixels, and the error to allow for each image, in L2."""
        front, step = self.front_of(pixels), self.block_size
        blocks = (front.forward(pixels[at : at + step]) for at in range(0, len(pixels), step))
        features, errors = map(torch.cat, zip(*map(self._rounding.at, blocks), strict=True))
        return features, errors + self._front_error(front)

    def largest_length_and_error(self, front: Front) -> tuple[float, float]:
        """Bounds on both over every image of one shape, which need no forward pass."""
        length, error = self._largest_length_and_graph_error
        return length, error + self._front_error(front)

    def error_growth(self, front: Front) -> float:
        """What each unit of L2 change to an image adds to the error."""
        return (self._rounding.growth + self._front_charge(front)) * front.norm

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding.of(self.graph, self.proof.products)

    @cached_property
    def _largest_length_and_graph_error(self) -> tuple[float, float]:
        """Resizing and mixing colours take averages, so each value stays within 1/2 of mid-grey."""
        channels, height, width = self.input_shape
        front, grey = self.front(self.input_shape), np.full((1, height, width, channels), 0.5)
        features, errors = self._rounding.at(front.forward(grey))
        reach = front.norm * math.sqrt(grey.size) / 2
        error = float(errors) + self._rounding.growth * reach
        return float(lengths(features)) + self.proof.constant * reach + error, error

    def _front_charge(self, front: Front) -> float:
        terms = 8 + (sum(front.source) if front.resizes else 0)
        return UNIT * terms * self.proof.products[-1]

    def _front_error(self, front: Front) -> float:
        """The front layer's weights are not negative, and pixels are at most 1."""
        offset = math.hypot(*(mean / std for mean, std in zip(front.mean, front.std, strict=True)))
        sums = front.norm * math.sqrt(math.prod(front.source))
        return self._front_charge(front) * (sums + offset * math.sqrt(math.prod(front.target[1:])))

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        description, tensors = describe_graph(self.graph)
        proof = asdict(self.stored_proof) if self.stored_proof else None
        return tensors, {"graph": description, "mean": self.mean, "std": self.std, "proof": proof}

    @classmethod
    def from_file(
        cls, tensors: dict[str, Tensor], header: dict[str, Any], device: torch.device
    ) -> "ImageEncoder":
        return cls(
            build_graph(header["graph"], tensors),
            header["mean"],
            header["std"],
            header["terms"],
            header["provenance"],
            device,
            Proof(**header["proof"]) if header["proof"] else None,
        )
