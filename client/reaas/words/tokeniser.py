"""Tokenisers 1 and 2: how a text is split into words, and when two spellings are one word.

A word starts with a letter or digit of any script, and runs on through letters, digits, combining
marks, inner apostrophes and inner invisible characters. All else only separates words. A word's
edges depend only on the kind of its characters, so putting one word in place of another leaves the
rest split as it was.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator
from functools import cache

# Encoder files record this. A change that alters the words of a stored vocabulary needs a new one.
TOKENISER_VERSION = 2
TOKENISERS = (1, 2)
LONGEST_WORD = 100
# Written in place of the "bra" in "<bra>", it would make a line break, and a word would vanish.
LINE_BREAK_TAG = "br"

# The soft hyphen, the word joiners and the marks of direction only guide the layout of a line.
_LAYOUT = "\u00ad\u2060\ufeff\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_ZERO_WIDTH_SPACE = "\u200b"  # what Thai and Khmer put between words
_ACCENTED_I_OR_J = re.compile("[ij][\u0300-\u036f]+")


def find_words(text: str, tokeniser: int = TOKENISER_VERSION) -> Iterator[re.Match[str]]:
    """Each word as it is written, with its place in the text."""
    return (match for match in _pattern(tokeniser).finditer(text) if match.lastindex)


def fold(word: str) -> str:
    """The spelling looked up: one case, one apostrophe, composed accents, nothing invisible."""
    if word.isascii():
        return word.lower()
    word = word.translate(_invisible())
    # Normalising a long run of marks takes quadratic time, and no vocabulary holds such a word.
    if len(word) > 4 * LONGEST_WORD:
        return word
    caseless = unicodedata.normalize("NFD", word).casefold()
    return unicodedata.normalize("NFC", caseless).replace("\u2019", "'")


def with_plain_i(folded: str) -> str:
    """What a word's letter cases all have in common, in every language.

    Folding leaves them apart in one letter. A capital I may stand for Turkish's dotless i or for
    the dotted one, and Turkish and Lithuanian add or drop a dot above when they change case.
    """
    if folded.isascii() or len(folded) > 4 * LONGEST_WORD:
        return folded
    parts = unicodedata.normalize("NFD", folded).replace("\u0131", "i")
    plain = _ACCENTED_I_OR_J.sub(lambda letter: letter[0].replace("\u0307", ""), parts)
    return unicodedata.normalize("NFC", plain)


def is_word(text: str) -> bool:
    """Whether the text is exactly one word, short enough for a vocabulary."""
    match = _pattern(TOKENISER_VERSION).match(text) if len(text) <= LONGEST_WORD else None
    return match is not None and match[1] == text


@cache
def _pattern(tokeniser: int) -> re.Pattern[str]:
    # Persian and the Indic scripts spell with joiners, and the vocabularies of tokeniser 1 hold
    # the pieces between them. Joined, those words would be unknown.
    unseen = _LAYOUT if tokeniser == 1 else "".join(map(chr, _invisible()))
    # `\w` leaves out combining marks, and so would cut Hindi, or a decomposed accent, mid-word.
    marks = _marks_and_formats()[0]
    letter, gap = r"[^\W_]", f"[{unseen}]*+"
    going_on = rf"(?:['\u2019]{gap})?{letter}+|(?=[^\x00-\u02ff])[{marks}]{letter}*"
    ends = r"[\x00-&(-\x7f]"  # any ASCII but the apostrophe: tried first, for speed
    word = rf"{letter}+(?:(?!{ends}){gap}(?:{going_on}))*"
    return re.compile(rf"<[bB][rR]\s*/?>|({word})")


@cache
def _invisible() -> dict[int, None]:
    """Unicode's format characters, which its own rules for words also pass over (UAX 29, WB4)."""
    return dict.fromkeys(map(ord, _marks_and_formats()[1].replace(_ZERO_WIDTH_SPACE, "")))


@cache
def _marks_and_formats() -> tuple[str, str]:
    kinds = ("Mn", "Mc", "Me", "Cf")
    every = map(chr, range(sys.maxunicode + 1))
    found = [character for character in every if unicodedata.category(character) in kinds]
    formats = "".join(character for character in found if unicodedata.category(character) == "Cf")
    return "".join(character for character in found if character not in formats), formats
