import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.text.corpus import read_synonyms
from reaas.errors import DataError, InputError
from reaas.words import split_words
from reaas.words.lexicon import UNKNOWN, Lexicon
from reaas.words.tokeniser import TOKENISERS, find_words, fold, is_word
from tests.text.encoders import OTHER_WORDS, SYNONYMS

PIECES = [*"abrBR1é\u0301\u0345\u093f'\u2019<>/ _-\n\x00İßﬁ好😀\ufe0f\u200d\u00ad\u200b"]
PIECES += ["<br />", "<br>"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GOOD, Good... good!", ["good"] * 3),
        ("Straße STRASSE", ["strasse"] * 2),
        ("naïve nai\u0308ve NAÏVE naive", ["naïve"] * 3 + ["naive"]),
        ("Очень ХОРОШО", ["очень", "хорошо"]),
        ("हिन्दी फ़िल्म", ["हिन्दी", "फ\u093cिल्म"]),
        ("很好的电影。好", ["很好的电影", "好"]),
        ("good😀bad ❤\ufe0fnice 👍🏽", ["good", "bad", "nice"]),
        ("good<br />bad<BR>a<br/><br  />b", ["good", "bad", "a", "b"]),
        ("<b>good</b> br", ["b", "good", "b", "br"]),
        ("isn't isn\u2019t 'good' actors'", ["isn't", "isn't", "good", "actors"]),
        ("well-made snake_case 10/10", ["well", "made", "snake", "case", "10", "10"]),
        ("good\x00bad\ud800nice", ["good", "bad", "nice"]),
        ("won\u00adder\u2060ful is\u200en\u00ad'\u00adt", ["wonderful", "isn't"]),
        ("\ufeffgood\u00ad \u202bbad\u202c e\u00ad\u0301", ["good", "bad", "é"]),
        ("می\u200cخورم ශ්\u200dරී", ["میخورم", "ශ්රී"]),
        ("หนัง\u200bดี a👩\u200d🎨b", ["หนัง", "ดี", "a", "b"]),
        ("w0nderful wonderfull wondeRful", ["w0nderful", "wonderfull", "wonderful"]),
        ("", []),
        (" \n!?<br />😀", []),
    ],
)
def test_a_text_is_split_into_these_words(text, expected):
    assert split_words(text) == expected


def test_a_whole_text_is_split_however_long():
    assert len(split_words("a " * 30_000)) == 30_000


@pytest.mark.parametrize("tokeniser", TOKENISERS)
@given(texts, texts)
def test_a_replacement_never_changes_how_the_rest_is_split(tokeniser, text, source):
    def words_of(text):
        return [fold(word[0]) for word in find_words(text, tokeniser)]

    before = words_of(text)
    for synonym in (word[0] for word in find_words(source, tokeniser) if fold(word[0]) != "br"):
        for position, word in enumerate(find_words(text, tokeniser)):
            after = words_of(text[: word.start()] + synonym + text[word.end() :])
            assert after == [*before[:position], fold(synonym), *before[position + 1 :]]


@given(st.text() | texts)
def test_a_folded_word_is_a_word_that_folds_to_itself(text):
    for word in split_words(text[:20]):
        assert is_word(word)
        assert fold(word) == word


def test_an_unknown_word_keeps_its_position_and_a_listed_one_its_synonyms():
    lexicon = Lexicon(["plot"], {"sublime": ["superb"]}, max_words=9)
    rows = lexicon.read("Zzyzx SUBLIME plot").rows
    assert rows == [UNKNOWN, lexicon.rows["sublime"], lexicon.rows["plot"]]
    assert lexicon.synonyms_of("SUBLIME") == ["superb"]
    assert lexicon.synonyms_of("superb") == lexicon.synonyms_of("zzyzx") == []


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize(("count", "cut_short"), [(3, False), (4, True)])
def test_a_text_is_cut_short_only_when_words_are_lost(count, cut_short, limit):
    reading = Lexicon([], SYNONYMS, max_words=3).read("good, " * count + "!", limit)
    assert (len(reading.rows), reading.cut_short) == (3, cut_short)


@pytest.mark.parametrize(
    ("text", "cause"), [("a,b,c,d,e", "more than 4 words"), ("a'" * 101, "200 characters")]
)
def test_a_text_past_the_limit_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Lexicon([], SYNONYMS, max_words=3).read(text, limit=4)


def test_a_word_buried_in_accents_is_one_unknown_word():
    assert Lexicon([], SYNONYMS, 9).read("a" + "\u0301\u0323" * 100_000).rows == [UNKNOWN]


@pytest.mark.parametrize("entry", ["very good", "well-made", "good!", "", "😀", "x" * 101])
def test_a_table_entry_that_is_not_one_word_is_refused(entry):
    for table in ({"good": [entry]}, {entry: ["good"]}):
        with pytest.raises(DataError, match="not single words"):
            Lexicon([], table, 9)


def test_a_synonym_that_could_make_a_line_break_is_refused():
    with pytest.raises(DataError, match="line break"):
        Lexicon([], {"bra": ["BR"]}, 9)


def test_a_lexicon_survives_being_stored():
    lexicon = Lexicon(OTHER_WORDS, SYNONYMS, 7)
    stored = Lexicon.from_bytes(lexicon.to_bytes())
    assert (stored.rows, stored.synonyms, stored.max_words) == (lexicon.rows, SYNONYMS, 7)


def test_a_lexicon_of_another_tokeniser_is_refused():
    stored = json.loads(Lexicon([], SYNONYMS, 7).to_bytes()) | {"tokeniser": 3}
    with pytest.raises(DataError, match="no tokeniser 3"):
        Lexicon.from_bytes(json.dumps(stored).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_untidy_synonym_file_reads_like_a_clean_one(tmp_path, encoding):
    path = tmp_path / "synonyms.json"
    untidy = (
        '{"Good": [" nice", "GOOD"],\r\n"no!": [], "good": ["Fine"], "good": ["NAÏVE", "nice"]}'
    )
    path.write_text(untidy, encoding)
    assert Lexicon([], read_synonyms(path), 9).synonyms == {"good": ["nice", "fine", "naïve"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read"),
        ("good,nice", "is not JSON"),
        ('[["good", ["nice"]]]', "one JSON object"),
        ('{"good": "nice"}', "'good' must be a list of words"),
        ('{"good": [1]}', "'good' must be a list of words"),
        ('{"good": []}', "lists no synonyms"),
    ],
)
def test_a_bad_synonym_file_names_its_fault(tmp_path, content, cause):
    path = tmp_path / "synonyms.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(DataError, match=cause):
        read_synonyms(path)
