"""The tokeniser: how a text is split into words, and when two spellings are one word.

A word starts with a letter or digit of any script, and runs on through letters, digits, combining
marks and inner apostrophes. All else only separates words. A word's edges depend only on the kind
of its characters, so putting one word in place of another leaves the rest split as it was.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator
from functools import cache

# Encoder files record this. Any change to the rules below needs a new number.
TOKENISER_VERSION = 1
LONGEST_WORD = 100
# Written in place of the "bra" in "<bra>", it would make a line break, and a word would vanish.
LINE_BREAK_TAG = "br"


@cache
def _pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and so would cut Hindi, or a decomposed accent, mid-word.
    characters = map(chr, range(sys.maxunicode + 1))
    marks = "".join(c for c in characters if unicodedata.category(c)[0] == "M")
    letter = r"[^\W_]"
    word = rf"{letter}+(?:['\u2019]{letter}+|(?=[^\x00-\u02ff])[{marks}]{letter}*)*"
    return re.compile(rf"<[bB][rR]\s*/?>|({word})")


def find_words(text: str) -> Iterator[re.Match[str]]:
    """Each word as it is written, with its place in the text."""
    return (match for match in _pattern().finditer(text) if match.lastindex)


def fold(word: str) -> str:
    """The spelling that is looked up: one letter case, one apostrophe, accents composed."""
    if word.isascii():
        return word.lower()
    # Normalising a long run of marks takes quadratic time, and no vocabulary holds such a word.
    if len(word) > 4 * LONGEST_WORD:
        return word
    caseless = unicodedata.normalize("NFD", word).casefold()
    return unicodedata.normalize("NFC", caseless).replace("\u2019", "'")


def is_word(text: str) -> bool:
    """Whether the text is exactly one word, short enough for a vocabulary."""
    match = _pattern().match(text) if len(text) <= LONGEST_WORD else None
    return match is not None and match[1] == text
