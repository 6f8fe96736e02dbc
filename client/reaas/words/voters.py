"""The words that vote in a head for edits, and their parts, which the encoder reads.

In tokeniser 3 a word is a run of characters between spaces, or one character of a script without
spaces. Its parts depend on nothing outside it, so whatever is done within a word changes one vote.
In tokeniser 2 a word is a run of letters and digits, and is its own only part.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from reaas.errors import DataError
from reaas.words.characters import SPACES, characters
from reaas.words.folding import fold_part
from reaas.words.tokeniser import LINE_BREAK_TAG, TOKENISER_VERSION, find_words, fold

HEAD_TOKENISER = 3  # for new heads
HEAD_TOKENISERS = (2, 3)
# The rest of a word is not read, which bounds what it costs. It still casts one vote.
MOST_PARTS, MOST_CHARACTERS = 8, 400
# The characters that `count_new_parts` reads, and those of the distinct words that it splits.
_MOST_READ, _MOST_SPLIT = 2**25, 2**21
_CIRCLED_LETTERS = {
    code: unicodedata.normalize("NFKC", chr(code)) for code in range(0x24B6, 0x24EA)
}


class Voter(NamedTuple):
    written: re.Match[str]
    parts: list[str]  # folded; at least one


def split_words(text: str, tokeniser: int = TOKENISER_VERSION) -> list[str]:
    """Every word of a text, folded, however long the text is.

    With `tokeniser=3`, they are the words that vote in a new head, with spaces between their parts.
    """
    return [" ".join(voter.parts) for voter in find_voters(text, tokeniser)]


def find_voters(text: str, tokeniser: int) -> Iterator[Voter]:
    """A word without parts, such as a dash, casts no vote and is left out."""
    if tokeniser not in HEAD_TOKENISERS:
        raise DataError(f"this release has no tokeniser {tokeniser!r} for heads")
    if tokeniser == 2:
        return (Voter(word, [fold(word[0])]) for word in find_words(text, tokeniser))
    words = _patterns().word.finditer(text)
    return (Voter(word, parts) for word in words if (parts := _parts(word[0])))


def count_new_parts(texts: Iterable[object], tokeniser: int) -> Iterator[int]:
    """For each text, its parts that no earlier one has. It ends early, after some seconds' work."""
    words, parts, read, split = set[str](), set[str](), 0, 0
    for raw in texts:
        text = raw if isinstance(raw, str) else ""
        if (read := read + len(text)) > _MOST_READ:
            return
        if tokeniser == 2:
            new = {word[0] for word in find_words(text, tokeniser)} - words
        else:
            new = set(_patterns().word.findall(text)) - words
        if (split := split + sum(map(len, new))) > _MOST_SPLIT:
            return
        before = len(parts)
        words |= new
        for word in new:
            parts.update([fold(word)] if tokeniser == 2 else _parts(word))
        yield len(parts) - before


def _parts(word: str) -> list[str]:
    if word.isascii() and word.isalnum():
        return [word[:MOST_CHARACTERS].lower()]
    patterns = _patterns()
    visible = patterns.invisible.sub("", word)[:MOST_CHARACTERS].translate(_CIRCLED_LETTERS)
    # A line break's tag is known after folding, so that no look-alike letter makes or unmakes one.
    found = ((bracket, fold_part(part)) for bracket, part in patterns.part.findall(visible))
    parts = (part for bracket, part in found if (bracket, part) != ("<", LINE_BREAK_TAG))
    return list(islice(parts, MOST_PARTS))


class _Patterns(NamedTuple):
    word: re.Pattern[str]
    invisible: re.Pattern[str]
    part: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    kinds = characters()
    run = f"[{kinds.letters}{kinds.unspaced}][{kinds.letters}{kinds.marks}]*+"
    flag = "[\U0001f1e6-\U0001f1ff]{2}"
    skin_tone = "[\U0001f3fb-\U0001f3ff]"
    return _Patterns(
        word=re.compile(
            f"[{kinds.unspaced}][{kinds.marks}{kinds.invisible}]*+|[^{SPACES}{kinds.unspaced}]++"
        ),
        invisible=re.compile(f"[{kinds.invisible}]+"),
        part=re.compile(f"(<?)({run}(?:['\u2019]{run})*+|{flag}|(?!{skin_tone})[{kinds.signs}])"),
    )
