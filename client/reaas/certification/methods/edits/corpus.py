"""Texts as words and numbered parts, and warnings for those on which word votes do badly."""

import re
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from reaas.data import RawInput
from reaas.words.voters import find_voters

_NEGATION = re.compile(r"not|no|never|nor|neither|cannot|without|hardly|.+n't")
# Thai, Lao, Burmese, Khmer, kana and Han. Only tokeniser 2 leaves runs of them whole.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{7}")
_LEAST_SHARE = 0.2  # of the texts
_WORDS_PER_EDIT = 10  # with fewer, most answers cannot be certified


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


def is_short(corpus: Corpus, radius: int) -> bool:
    return bool(np.median(corpus.lengths) < _WORDS_PER_EDIT * radius)


def forecasts(corpus: Corpus, radius: int) -> list[str]:
    if not is_short(corpus, radius):
        return []
    median, edits = np.median(corpus.lengths), "1 edit" if radius == 1 else f"{radius:,} edits"
    return [
        f"The test texts are short for {edits}: their median is {median:,.0f} words, and an "
        f"answer needs a lead of about {2 * radius:,} full votes. Only one-sided texts have it."
    ]


def cautions(corpus: Corpus) -> list[str]:
    notes = []
    if (share := _share_with(corpus, _UNSPACED.search)) >= _LEAST_SHARE:
        notes.append(
            f"{share:.0%} of the test texts are in a script without spaces, so a whole phrase "
            "counts as one word for this head. A newly trained one reads each character."
        )
    if (share := _share_with(corpus, _NEGATION.fullmatch)) >= _LEAST_SHARE:
        notes.append(
            f"{share:.0%} of the test texts have a negation. Each word votes alone, so "
            '"not good" counts as "not" plus "good". Where that decides the class, it errs.'
        )
    return notes


def _share_with(corpus: Corpus, matches: Callable[[str], object]) -> float:
    marked = np.array([bool(matches(part)) for part in corpus.parts], bool)
    return float(np.mean([marked[corpus.text(position)].any() for position in range(len(corpus))]))
