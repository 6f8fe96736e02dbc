"""One spelling for the cases and look-alikes of a word's part, which no later Unicode changes."""

import hashlib
import json
import re
import unicodedata
from functools import cache
from itertools import groupby
from unicodedata import ucd_3_2_0

from reaas.errors import ReaasError
from reaas.words.tokeniser import with_plain_i

# Of the table that tokeniser 3 takes from the library. Another table needs another tokeniser.
LOOK_ALIKES_DIGEST = "6275870493d9bc783b13f993855cd403f8eb152cadd5c892fa983d9a744853ae"
_LIBRARY = "confusable-homoglyphs==3.3.1"
# Those that reports promise to be no change, and the plain letters that they stand for.
PROMISED_LOOK_ALIKES = {
    "Cyrillic": ("асԁеһіјорԛѕԝху АВСЕНІЈКМОРЅТХУ", "acdehijopqswxy ABCEHIJKMOPSTXY"),  # noqa: RUF001
    "Greek": ("αιορυν ΑΒΕΗΙΚΜΝΟΡΤΧΥΖ", "aiopuv ABEHIKMNOPTXYZ"),  # noqa: RUF001
}
_ASCII_LETTER = re.compile("[A-Za-z]")


def fold_part(part: str) -> str:
    """Look-alikes are folded only beside an ASCII letter, so Russian and Greek stay themselves."""
    if part.isascii():
        return part.lower()
    # Unicode promises that the normal forms and folded case of an assigned character never change.
    runs = [(is_old, "".join(run)) for is_old, run in groupby(part, _is_in_unicode_3_2)]
    runs = [(is_old, unicodedata.normalize("NFKC", run) if is_old else run) for is_old, run in runs]
    table = look_alikes() if any(_ASCII_LETTER.search(run) for _, run in runs) else {}
    folded = (
        _caseless(run.translate(table)) if is_old else run.translate(table) for is_old, run in runs
    )
    return "".join(folded).replace(" ", "").replace("\u2019", "'")


@cache
def look_alikes() -> dict[int, str]:
    """Unicode's confusables of single ASCII letters. ASCII, such as m or 1, is left alone."""
    from confusable_homoglyphs.confusables import confusables_data

    table = {}
    for character, entries in confusables_data.items():
        letters = [entry["c"] for entry in entries if _ASCII_LETTER.fullmatch(entry["c"])]
        if len(character) == 1 and not character.isascii() and letters:
            # Unicode files every upright stroke under l, capitals too.
            is_capital_i = letters[0] == "l" and ucd_3_2_0.category(character) == "Lu"
            table[ord(character)] = "i" if is_capital_i else letters[0].lower()
    digest = hashlib.sha256(json.dumps(sorted(table.items())).encode()).hexdigest()
    if digest != LOOK_ALIKES_DIGEST:
        raise ReaasError(
            f"the table of look-alike letters is not tokeniser 3's: install {_LIBRARY}"
        )
    return table


def _is_in_unicode_3_2(character: str) -> bool:
    return ucd_3_2_0.category(character) != "Cn"


def _caseless(run: str) -> str:
    return with_plain_i(unicodedata.normalize("NFC", unicodedata.normalize("NFD", run).casefold()))
