"""Texts as numbered words."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reaas.data import RawInput
from reaas.words.tokeniser import split_words


@dataclass(frozen=True)
class Corpus:
    """Every word of every text. Nothing is cut, or an insertion could push other words out."""

    words: list[str]  # each once
    tokens: np.ndarray  # positions in `words`, text after text
    starts: np.ndarray  # where each text's tokens begin, and then where the last one's end
    errors: dict[int, str]  # the texts that could not be read, which have no tokens

    @classmethod
    def of(cls, texts: Iterable[RawInput]) -> "Corpus":
        numbers: dict[str, int] = {}
        tokens, starts, errors = array("i"), [0], {}
        for position, text in enumerate(texts):
            if isinstance(text, str):
                tokens.extend(numbers.setdefault(it, len(numbers)) for it in split_words(text))
            else:
                errors[position] = str(text)
            starts.append(len(tokens))
        return cls(list(numbers), np.asarray(tokens), np.array(starts), errors)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def text(self, position: int) -> np.ndarray:
        return self.tokens[self.starts[position] : self.starts[position + 1]]
