"""What the text encoders share: word vectors, synonyms, and the step from bounds to a radius."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from models.encoder import EncoderError
from models.image.f2iperturb.queries import after_rounding
from reaas.words.lexicon import LEXICON_TENSOR, Lexicon

Rows = Sequence[int]
Movement = tuple[np.ndarray, np.ndarray]
LARGEST_WEIGHT = 1e6


@dataclass(frozen=True)
class TextCertificate:
    """Up to and including `radius` replacements move the features by less than asked."""

    radius: int
    replaceable_words: int


@dataclass(eq=False)
class TextEncoder(ABC):
    """Works in float64 on the CPU, on texts that `lexicon.read` has turned into rows."""

    modality: ClassVar[str] = "text"
    backend: ClassVar[str] = "text"
    architecture: ClassVar[str]
    method: ClassVar[str]
    # Seconds on one core for 250 words: their features, and their certificate.
    costs: ClassVar[tuple[float, float]]

    lexicon: Lexicon
    weights: dict[str, Tensor]
    terms: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(
            (weight.double().abs() <= LARGEST_WEIGHT).all() for weight in self.weights.values()
        ):
            raise EncoderError("the weights are too large, or not numbers")
        self.vectors = self.weights["vectors"].double()
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.lexicon) or not self.dimension:
            raise EncoderError("the encoder does not have one vector for each of its words")
        self.substitutions = Substitutions(self.lexicon)

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    def blocks(self, texts: Sequence[Rows]) -> Iterator[list[int]]:
        """Positions of the texts to encode at once. Word vectors are so quick that it is all."""
        yield list(range(len(texts)))

    @abstractmethod
    def encode(self, texts: Sequence[Rows]) -> np.ndarray:
        """The features of each text, before they are rounded. Those of an empty text are 0."""

    @abstractmethod
    def bound_movement(self, texts: Sequence[Rows]) -> list[Movement]:
        """For each text, its features and how far r replacements can move them in L2.

        The bounds are for r from 1 to the number of replaceable words, and never decrease.
        """

    @abstractmethod
    def error(self, words: int) -> float:
        """What float64 may add, beyond those bounds, to a move of so long a text's features."""

    def read(self, text: str, limit: int | None = None) -> tuple[Rows, dict[str, Any]]:
        """What `encode` takes, and what a result says of the text."""
        reading = self.lexicon.read(text, limit)
        return reading.rows, {"words": len(reading.rows), "cut_short": reading.cut_short}

    def features(self, texts: Sequence[str]) -> np.ndarray:
        return self.encode([self.lexicon.read(text).rows for text in texts]).astype(np.float32)

    def certify(
        self, texts: Sequence[Rows], feature_radii: Sequence[float]
    ) -> list[TextCertificate]:
        movements = self.bound_movement(texts)
        norms = np.linalg.norm([features for features, _ in movements], axis=-1)
        errors = np.array([self.error(len(rows)) for rows in texts])
        allowed = after_rounding(np.array(feature_radii, np.float64), norms, errors)
        return [
            TextCertificate(int(np.count_nonzero(bounds < distance)), len(bounds))
            for (_, bounds), distance in zip(movements, allowed, strict=True)
        ]

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        lexicon = torch.frombuffer(bytearray(self.lexicon.to_bytes()), dtype=torch.uint8)
        return {**self.weights, LEXICON_TENSOR: lexicon}, {"architecture": self.architecture}


def worst_totals(harm: np.ndarray) -> np.ndarray:
    """Row r - 1 sums the r largest of each column: the most that r positions can add to it."""
    return np.sort(harm, axis=0)[::-1].cumsum(axis=0)


def box_radius(reach: np.ndarray) -> np.ndarray:
    """Algorithm 2's distance, from how far each feature can rise and then how far each can fall."""
    dimension = reach.shape[1] // 2
    return np.linalg.norm(np.maximum(reach[:, :dimension], reach[:, dimension:]), axis=1)


class Substitutions:
    """Every allowed replacement as a pair of rows, `source` to `target`, sorted by source."""

    def __init__(self, lexicon: Lexicon) -> None:
        rows = lexicon.rows
        pairs = [(rows[w], rows[s]) for w in rows for s in lexicon.synonyms_of(w)]
        self.source, self.target = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        self.counts = torch.bincount(self.source, minlength=len(lexicon))
        self._first = self.counts.cumsum(0) - self.counts

    def moves(self, vectors: Tensor) -> Tensor:
        """How each replacement changes its word's vector."""
        return vectors.index_select(0, self.target) - vectors.index_select(0, self.source)

    def worst(self, harm: Tensor) -> Tensor:
        """For each word, the most harm that one of its replacements does, and at least 0."""
        return largest_by_owner(harm, self.source, len(self.counts))

    def within(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Every replacement that a text allows: its position, and its index among the pairs."""
        return ranges(self._first[rows], self.counts[rows])


def ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """These ranges laid end to end: which of them each number is from, and the number."""
    owners = torch.repeat_interleave(lengths)
    offsets = starts - (lengths.cumsum(0) - lengths)
    return owners, offsets[owners] + torch.arange(len(owners))


def largest_by_owner(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """Row i is the elementwise maximum of 0 and the rows of `values` whose owner is i."""
    index = owners[:, None].expand_as(values)
    return values.new_zeros(count, values.shape[1]).scatter_reduce(0, index, values, "amax")
