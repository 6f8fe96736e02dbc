"""A text encoder's vocabulary, synonym table and tokeniser settings."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from reaas.errors import DataError, InputError
from reaas.words import LINE_BREAK_TAG, TOKENISER_VERSION, find_words, fold, is_word

# The tensor of an encoder file that holds `Lexicon.to_bytes()`.
LEXICON_TENSOR = "lexicon"
UNKNOWN = 0
CHARACTERS_PER_WORD = 50


@dataclass(frozen=True)
class Reading:
    """The words of a text that an encoder reads, as rows of its table of vectors."""

    rows: list[int]
    cut_short: bool


class Lexicon:
    """Every word of the synonym table has a row, whether or not training ever saw it."""

    def __init__(
        self, vocabulary: Iterable[str], synonyms: Mapping[str, Sequence[str]], max_words: int
    ) -> None:
        if max_words < 1:
            raise DataError(f"an encoder must read at least one word, not {max_words}")
        self.max_words = max_words
        self.synonyms = _folded_table(synonyms)
        self._listed = set(self.synonyms).union(*self.synonyms.values())
        known = self._listed.union(filter(is_word, map(fold, vocabulary)))
        self.rows = {word: row for row, word in enumerate(sorted(known), start=UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self.rows) + 1

    def split(self, text: str, limit: int | None = None) -> tuple[list[re.Match[str]], bool]:
        """The words that are read and whether more follow. A text of over `limit` is refused."""
        if limit is not None and len(text) > limit * CHARACTERS_PER_WORD:
            raise InputError(f"the text has more than {limit * CHARACTERS_PER_WORD:,} characters")
        words = list(islice(find_words(text), (limit or self.max_words) + 1))
        if limit is not None and len(words) > limit:
            raise InputError(f"the text has more than {limit:,} words")
        return words[: self.max_words], len(words) > self.max_words

    def read(self, text: str, limit: int | None = None) -> Reading:
        words, cut_short = self.split(text, limit)
        return Reading([self.rows.get(fold(word[0]), UNKNOWN) for word in words], cut_short)

    def synonyms_of(self, word: str) -> list[str]:
        return self.synonyms.get(fold(word), [])

    def to_bytes(self) -> bytes:
        stored = {
            "tokeniser": TOKENISER_VERSION,
            "max_words": self.max_words,
            "other_words": [word for word in self.rows if word not in self._listed],
            "synonyms": self.synonyms,
        }
        return json.dumps(stored, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Lexicon":
        try:
            stored = json.loads(data)
            if stored["tokeniser"] != TOKENISER_VERSION:
                raise DataError(f"this release has no tokeniser {stored['tokeniser']!r}")
            return cls(stored["other_words"], stored["synonyms"], int(stored["max_words"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError("the encoder's vocabulary is damaged") from error


def _folded_table(synonyms: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Spellings of one word pool their synonyms. A word that has none is left out."""
    table: dict[str, dict[str, None]] = {}
    for written, replacements in synonyms.items():
        word = fold(written.strip())
        for replacement in (fold(each.strip()) for each in replacements):
            if replacement != word:
                table.setdefault(word, {})[replacement] = None
    if faulty := sorted(word for word in set(table).union(*table.values()) if not is_word(word)):
        raise DataError(
            f"a replacement swaps one word for one word, but {len(faulty)} of the synonym "
            f"table's entries are not single words, such as {faulty[0][:40]!r}"
        )
    if any(LINE_BREAK_TAG in replacements for replacements in table.values()):
        raise DataError(f"{LINE_BREAK_TAG!r} cannot be a synonym: <br> is read as a line break")
    return {word: list(replacements) for word, replacements in table.items()}
