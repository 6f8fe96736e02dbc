"""A text encoder's vocabulary, synonym table and tokeniser settings."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from reaas.errors import DataError, InputError
from reaas.words.tokeniser import (
    LINE_BREAK_TAG,
    TOKENISER_VERSION,
    TOKENISERS,
    find_words,
    fold,
    is_word,
    with_plain_i,
)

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
    """Every word of the synonym table has a row, whether or not training ever saw it.

    Two Turkish words may differ only in the dot of an i, and look the same in capitals. Such twins
    keep their own rows, but stand together on both sides of every replacement.
    """

    def __init__(
        self,
        vocabulary: Iterable[str],
        synonyms: Mapping[str, Sequence[str]],
        max_words: int,
        tokeniser: int = TOKENISER_VERSION,
    ) -> None:
        if max_words < 1:
            raise DataError(f"an encoder must read at least one word, not {max_words}")
        self.max_words, self.tokeniser = max_words, tokeniser
        self.synonyms = _folded_table(synonyms)
        self._listed = set(self.synonyms).union(*self.synonyms.values())
        known = self._listed.union(filter(is_word, map(fold, vocabulary)))
        self.rows = {word: row for row, word in enumerate(sorted(known), start=UNKNOWN + 1)}
        self._twins: dict[str, list[str]] = {}
        for word in self.rows:
            self._twins.setdefault(with_plain_i(word), []).append(word)

    def __len__(self) -> int:
        return len(self.rows) + 1

    def split(self, text: str, limit: int | None = None) -> tuple[list[re.Match[str]], bool]:
        """The words that are read and whether more follow. A text of over `limit` is refused."""
        check_length(text, limit, self.tokeniser)
        words = list(islice(find_words(text, self.tokeniser), self.max_words + 1))
        return words[: self.max_words], len(words) > self.max_words

    def read(self, text: str, limit: int | None = None) -> Reading:
        words, cut_short = self.split(text, limit)
        folded = [fold(word[0]) for word in words]
        return Reading([self.rows.get(word) or self._twin_row(word) for word in folded], cut_short)

    def synonyms_of(self, word: str) -> list[str]:
        """Every word of the vocabulary that may replace this one: what a certificate covers."""
        word = fold(word)
        listed = (other for twin in self._twins_of(word) for other in self.synonyms.get(twin, ()))
        found = dict.fromkeys(twin for other in listed for twin in self._twins[with_plain_i(other)])
        found.pop(word, None)
        return list(found)

    def _twins_of(self, word: str) -> list[str]:
        return self._twins.get(with_plain_i(word), [])

    def _twin_row(self, word: str) -> int:
        twins = self._twins_of(word)
        return self.rows[twins[0]] if twins else UNKNOWN

    def to_bytes(self) -> bytes:
        stored = {
            "tokeniser": self.tokeniser,
            "max_words": self.max_words,
            "other_words": [word for word in self.rows if word not in self._listed],
            "synonyms": self.synonyms,
        }
        return json.dumps(stored, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Lexicon":
        try:
            stored = json.loads(data)
            if (tokeniser := stored["tokeniser"]) not in TOKENISERS:
                raise DataError(f"this release has no tokeniser {tokeniser!r}")
            return cls(
                stored["other_words"], stored["synonyms"], int(stored["max_words"]), tokeniser
            )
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


def check_length(text: str, limit: int | None, tokeniser: int = TOKENISER_VERSION) -> None:
    """Refuse a text of more than `limit` words, or of too many characters for that."""
    if limit is None or len(text) <= 2 * limit:  # a word and a gap take two characters
        return
    if len(text) > limit * CHARACTERS_PER_WORD:
        raise InputError(f"the text has more than {limit * CHARACTERS_PER_WORD:,} characters")
    if next(islice(find_words(text, tokeniser), limit, None), None):
        raise InputError(f"the text has more than {limit:,} words")
