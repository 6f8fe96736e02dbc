"""Texts as words, and words as numbered parts."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reaas.data import RawInput
from reaas.words.voters import find_voters


@dataclass(frozen=True)
class Corpus:
    """Every word of every text. Nothing is cut, or an insertion could push other words out."""

    tokeniser: int
    parts: list[str]  # each once, and sorted, so that their order tells nothing of any text
    tokens: np.ndarray  # positions in `parts`, text after text
    sizes: np.ndarray  # how many tokens each word has, text after text
    starts: np.ndarray  # where each text's tokens and sizes begin, and where the last one's end
    errors: dict[int, str]  # the texts that could not be read, which have no words

    @classmethod
    def of(cls, texts: Iterable[RawInput], tokeniser: int) -> "Corpus":
        numbers: dict[str, int] = {}
        tokens, sizes, starts, errors = array("i"), array("b"), [(0, 0)], {}
        for position, text in enumerate(texts):
            if isinstance(text, str):
                for _, parts in find_voters(text, tokeniser):
                    tokens.extend([numbers.setdefault(part, len(numbers)) for part in parts])
                    sizes.append(len(parts))
            else:
                errors[position] = str(text)
            starts.append((len(tokens), len(sizes)))
        parts = sorted(numbers)
        places = np.argsort([numbers[part] for part in parts]).astype(np.int32)
        return cls(tokeniser, parts, places[tokens], np.asarray(sizes), np.array(starts), errors)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        """In words."""
        return np.diff(self.starts[:, 1])

    def text(self, position: int) -> np.ndarray:
        return self.tokens[self.starts[position, 0] : self.starts[position + 1, 0]]

    def word_sizes(self, position: int) -> np.ndarray:
        return self.sizes[self.starts[position, 1] : self.starts[position + 1, 1]]

    def shares(self, position: int) -> np.ndarray:
        """Each token's share of its word's vote."""
        sizes = self.word_sizes(position)
        return np.repeat(1 / sizes, sizes)


def word_means(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From a row for each token to a row for each word."""
    return np.add.reduceat(values, np.cumsum(sizes) - sizes) / sizes[:, None]
