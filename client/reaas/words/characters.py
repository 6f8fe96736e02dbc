"""The kinds of character that tokeniser 3 knows, as the insides of a pattern's brackets.

A stored head must read a text alike under every Python. So kinds come from Unicode 3.2, whose table
Python keeps frozen, and from fixed ranges for what came later. All else that is later is a letter.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from unicodedata import ucd_3_2_0

# Whatever shows as a gap, with the blank Braille cell and the wide Hangul fillers. The hair space
# and those of no width are left out: a reader sees one word on both sides of them.
SPACES = "\t-\r \x85\xa0\u1680\u2000-\u2009\u2028\u2029\u202f\u205f\u2800\u3000\u3164\uffa0"
_INVISIBLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200a-\u200f\u2060-\u206f\ufe00-\ufe0f"
    "\ufff0-\ufffb\U0001bca0-\U0001bca3\U000e0000-\U000e0fff"
)
# Thai, Lao, Burmese, Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\u3400-\u4dbf"
    "\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9d\U0001b000-\U0001b16f\U00020000-\U0003ffff"
)
_MORE_MARKS = "\u0eba\u102b-\u103e\u17dd\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\uff9e\uff9f"
_LATER_SIGNS = "\u20a0-\u20cf\u2100-\u2bff\U0001f000-\U0001faff"
_LATER_PUNCTUATION = "\u2000-\u206f\u2e00-\u2e7f\ufe10-\ufe1f"
_PLANES = 0x20000  # beyond, all is Han, invisible, private or unassigned


@dataclass(frozen=True)
class Characters:
    invisible: str
    marks: str
    signs: str  # emoji, currency signs and other pictures
    letters: str  # with digits; of the scripts that have spaces
    unspaced: str  # the letters and digits of those that have none


@cache
def characters() -> Characters:
    categories = [ucd_3_2_0.category(chr(code)) for code in range(_PLANES)]
    every = "".join(map(chr, range(_PLANES)))

    def relabel(ranges: str, label: str, only: tuple[str, ...] = ("",)) -> None:
        for match in re.finditer(f"[{ranges}]", every):
            if categories[match.start()].startswith(only):
                categories[match.start()] = label

    relabel(_LATER_SIGNS, "So", only=("Cn",))
    relabel(_LATER_PUNCTUATION, "Po", only=("Cn",))
    relabel(_MORE_MARKS, "Mn")
    relabel(_INVISIBLE, "Cf")
    relabel(SPACES, "Zs")
    relabel(_UNSPACED, "unspaced", only=("L", "N", "Cn"))

    found: dict[str, str] = defaultdict(str)
    start = 0
    for category, run in groupby(categories):
        stop = start + len(list(run))
        found[category] += f"{re.escape(chr(start))}-{re.escape(chr(stop - 1))}"
        start = stop

    def of(*prefixes: str) -> str:
        return "".join(ranges for name, ranges in found.items() if name.startswith(prefixes))

    return Characters(
        invisible=of("Cf", "Cc") + "\U000e0000-\U000e0fff",
        marks=of("M"),
        signs=of("Sc", "So"),
        letters=of("L", "N", "Cn"),
        unspaced=of("unspaced") + "\U00020000-\U0003ffff",
    )
