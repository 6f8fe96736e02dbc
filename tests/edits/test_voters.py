"""The words of tokeniser 3."""

import hashlib
import random
import sys
from string import ascii_letters

import pytest
from confusable_homoglyphs import confusables

from reaas.errors import ReaasError
from reaas.words import folding, split_words
from reaas.words.voters import MOST_PARTS, find_voters

WITHIN_A_WORD = [
    *"aZ9'\u2019.,-!$\u20ac<>/br_\u0131\u0130\u0435\u0301\u0e49\ufdfa\xbd\u24d5\U0001f44d\U0001f1eb",
    *"\x00\x1c\xad\u180e\u200a\u200b\u200d\u202e\u2060\ufe0f\ufeff\U000e0041\ud800\u3002",
    "<br>",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FR\u20acE b!ll\u20acd s.p.a.m", ["fr \u20ac e", "b ll \u20ac d", "s p a m"]),
        ("isn\u2019t - it", ["isn't", "it"]),
        (
            "ch\u0435ap \u0406TEM \uff26\uff32\uff25\uff25 \u24d5ree",
            ["cheap", "item", "free", "free"],
        ),
        ("modern rn 1l I0", ["modern", "rn", "1l", "i0"]),
        ("Хорошо сор", ["хорошо", "сор"]),  # noqa: RUF001
        ("\u015e\u0131k \u015eIK \u0130Y\u0130", ["\u015fik", "\u015fik", "iyi"]),
        ("sp\u200bam sp\u200aam sp\xadam", ["spam"] * 3),
        ("a\xa0b\u2009c\u3000d\u2800e\u3164f\ng", list("abcdefg")),
        ("很好。iPadです", ["很", "好", "ipad", "で", "す"]),
        ("ไม่ดี", ["ไ", "ม่", "ดี"]),
        ("👍🏽🎉 ❤️ 🇫🇷 ₹5", ["👍 🎉", "❤", "🇫🇷", "₹ 5"]),
        ("good.<br /><br />Next", ["good", "next"]),
    ],
)
def test_words_and_their_parts(text, expected):
    assert split_words(text, tokeniser=3) == expected


def test_whatever_is_put_in_a_word_changes_only_that_word():
    chance = random.Random(0)
    for _ in range(2000):
        word = "".join(chance.choices(WITHIN_A_WORD, k=chance.randint(1, 12)))
        first, *middle, last = split_words(f"one {word} two", tokeniser=3)
        assert (first, last) == ("one", "two") and len(middle) <= 1
        assert middle == split_words(word, tokeniser=3)
        parts = {part for voter in find_voters(word, 3) for part in voter.parts}
        assert all(part.split() == [part] and part.encode() for part in parts)
        assert len(parts) <= len(word)  # which is what a hosted job reserves


@pytest.mark.parametrize("word", ["{}x", "X{}", "isn'{}", "5{}x!", "<b{}>", "<br{}nd", "\xe9{}x"])
def test_the_promised_look_alikes_are_no_change_beside_a_plain_letter(word):
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in ascii_letters)
    for others, letters in [*folding.PROMISED_LOOK_ALIKES.values(), (wide, ascii_letters)]:
        for other, letter in zip(others.replace(" ", ""), letters.replace(" ", ""), strict=True):
            assert not other.isascii()
            assert split_words(word.format(other), 3) == split_words(word.format(letter), 3)


def test_a_word_wholly_of_look_alikes_is_one_other_word():
    assert split_words("\u0441\u0430\u0455\u04bb", 3) == ["\u0441\u0430\u0455\u04bb"]


def test_a_word_of_very_many_parts_costs_a_few():
    (word,) = find_voters(",".join(map(str, range(200_000))), 3)
    assert word.parts == [*map(str, range(MOST_PARTS))]


def test_characters_are_read_as_stored_heads_expect():
    """If this fails under a new Python or library, stored heads would answer otherwise."""
    codes = [*range(0x3500), *range(0x3500, sys.maxunicode, 61)]
    words = split_words(" ".join(f"{chr(code)} A{chr(code)}" for code in codes), tokeniser=3)
    assert hashlib.sha256("\n".join(words).encode()).hexdigest()[:16] == "b8868f428a680447"


def test_another_table_of_look_alikes_is_refused(monkeypatch):
    monkeypatch.setitem(confusables.confusables_data, "\u0436", [{"c": "x"}])
    with pytest.raises(ReaasError, match="not tokeniser 3's"):
        folding.look_alikes.__wrapped__()
