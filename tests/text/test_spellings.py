"""A word is the same word in any letter case, and with invisible characters inside it."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from models import bundled
from models.files import encoder_digest, load_encoder
from models.text.pooled import PooledEncoder
from reaas.words.lexicon import UNKNOWN, Lexicon
from reaas.words.tokeniser import is_word

DOTLESS = "\u0131"
SHIK, KIR = f"ş{DOTLESS}k", f"k{DOTLESS}r"


def stored(tokeniser, words, synonyms):
    """A lexicon as an encoder file holds it."""
    content = {"tokeniser": tokeniser, "max_words": 9, "other_words": words, "synonyms": synonyms}
    return json.dumps(content, separators=(",", ":")).encode()


def letter_cases(word):
    turkish = word.replace("i", "İ").upper()
    return {word.upper(), word.lower(), word.title(), word.swapcase(), turkish, turkish.lower()}


def test_every_letter_of_unicode_is_read_the_same_in_each_of_its_cases():
    letters = [c for c in map(chr, range(sys.maxunicode + 1)) if c.upper() + c.lower() != 2 * c]
    words = [word for c in letters for word in (c, f"a{c}", f"{c}a", f"a{c}a") if is_word(word)]
    assert len(words) > 10_000
    for word in words:
        lexicon = Lexicon([word], {}, 9)
        for written in letter_cases(word):
            assert lexicon.read(written).rows == [UNKNOWN + 1], (word, written)


def test_lithuanian_keeps_the_dot_under_an_accent_and_polish_keeps_its_dotted_z():
    assert Lexicon(["ti\u0307\u0300k"], {}, 9).read("TÌK").rows == [UNKNOWN + 1]
    assert Lexicon(["że"], {}, 9).read("ZE").rows == [UNKNOWN]


@pytest.mark.parametrize("tokeniser", [1, 2])
@pytest.mark.parametrize("twins", [[], ["şik", "i\u0307yi\u0307", "kir"]], ids=["alone", "twins"])
@pytest.mark.parametrize(("word", "synonym"), [("güzel", SHIK), ("hoş", "iyi"), (KIR, "ova")])
def test_a_certificate_holds_for_turkish_capitals(tokeniser, twins, word, synonym):
    lexicon = Lexicon.from_bytes(stored(tokeniser, twins, {word: [synonym]}))
    vectors = torch.zeros(len(lexicon), 1)  # to be read as any other word is a long move
    vectors[lexicon.rows[word]], vectors[lexicon.rows[synonym]] = 5.0, 5.1
    encoder = PooledEncoder(lexicon, {"vectors": vectors})
    for text in letter_cases(word):
        attacks = encoder.features(sorted(letter_cases(synonym)))
        furthest = np.abs(attacks - encoder.features([text])).max()
        rows = [lexicon.read(text).rows] * 2
        short, ample = encoder.certify(rows, [0.99 * furthest, 1.01 * furthest])
        assert (short.radius, ample.radius) == (0, 1)


def test_words_that_differ_in_the_dot_keep_their_rows_and_share_their_synonyms():
    lexicon = Lexicon(["kir"], {KIR: ["ova"], "çay": [KIR]}, 9)
    assert lexicon.read(f"{KIR} kir").rows == [lexicon.rows[KIR], lexicon.rows["kir"]]
    assert lexicon.synonyms_of("KIR") == ["ova"]
    assert lexicon.synonyms_of("çay") == ["kir", KIR]


def test_a_stored_vocabulary_keeps_its_bytes_and_the_pieces_between_its_joiners():
    content = stored(1, ["خورم", "می"], {})
    lexicon = Lexicon.from_bytes(content)
    assert lexicon.to_bytes() == content
    assert lexicon.read("می\u200cخورم").rows == [2, 1]


def test_a_new_vocabulary_holds_a_word_with_a_joiner_whole():
    lexicon = Lexicon.from_bytes(Lexicon(["می\u200cخورم"], {}, 9).to_bytes())
    assert lexicon.read("می\u200cخورم میخورم").rows == [1, 1]


def test_the_bundled_encoder_reads_through_a_soft_hyphen_and_keeps_its_digest():
    encoder = load_encoder(Path(bundled.__file__).with_name("sst2-pooled.safetensors"))
    clean, *others = encoder.features(
        ["a wonderful film", "a won\u00adderful film", "A WONDERFUL FİLM"]
    )
    np.testing.assert_array_equal(others, [clean, clean])
    assert encoder_digest(encoder) == (
        "4d29e4c55afd74fc7c0a553bc185233e97fbf428d1f86913656291f0acd273bf"
    )
