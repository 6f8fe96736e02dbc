"""Texts through real processes, from a request to a certificate that is then attacked."""

import csv
from heapq import nlargest
from itertools import islice

import pytest

import reaas
from models import load_encoder, save_encoder
from models.bundled import bundled_encoders
from reaas import load_head
from reaas.data import open_dataset
from reaas.words.tokeniser import find_words, fold
from tests.support.stack import running_stack
from tests.text.encoders import furthest_moves, random_encoder

BUNDLED = dict(bundled_encoders())["sst2-pooled"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    home = tmp_path_factory.mktemp("text")
    save_encoder(random_encoder("lstm", max_words=5), home / "lstm.safetensors")
    encoders = {"sst2-pooled": BUNDLED, "lstm": home / "lstm.safetensors"}
    with running_stack(home, encoders=encoders) as running:
        yield running


@pytest.fixture
def http(stack):
    with stack.http("reader") as client:
        yield client


def answered(http, route, texts, **fields):
    body = {"inputs": [{"text": text} for text in texts], **fields}
    response = http.post(f"/v1/{route}", json=body, headers={"Prefer": "wait=60"})
    assert response.status_code == 200, response.text
    return response.json()


def test_odd_texts_are_answered_and_only_one_past_the_limit_fails(http):
    texts = ["good film", "GOOD<br />😀\x00Film!", "", "很好", "good," * 20_001]
    job = answered(http, "features", texts, encoder="lstm")
    plain, odd, empty, unknown, long = job["results"]["data"]
    assert plain["features"] == odd["features"] != unknown["features"]
    assert (empty["features"], empty["words"], unknown["words"]) == ([0, 0, 0], 0, 1)
    assert "more than 20,000 words" in long["error"]
    assert job["queries"] == 4


def test_a_result_says_what_its_radius_covers(http):
    text = "a very good film, but bad"
    one, two, _ = furthest_moves(random_encoder("lstm", max_words=5), "a very good film, but")
    job = answered(http, "f2iperturb", [text] * 3, encoder="lstm", feature_radii=[one, two, 9.0])
    none, some, every = job["results"]["data"]
    assert (none["radius"], none["all_replaceable"]) == (0, False)
    assert some["radius"] < 2
    expected = {"radius": 3, "replaceable_words": 3, "all_replaceable": True, "method": "crown"}
    assert every.items() >= (expected | {"words": 5, "cut_short": True}).items()
    assert type(every["radius"]) is int


def test_a_word_and_a_text_can_be_looked_up_free_of_charge(stack):
    with stack.http("browser") as http:
        (word,) = http.get("/v1/synonyms", params={"word": "Good"}).json()["data"]
        assert word["synonyms"] == ["alright", "buena", "well", "nice", "decent", "best"]
        body = {"text": "😀 NAI\u0308VE<br>the a a a bad", "encoder": "lstm"}
        found = http.post("/v1/synonyms", json=body).json()
        assert found["data"][:2] == [
            {"word": "naïve", "start": 2, "end": 8, "synonyms": ["naive", "simple"]},
            {"word": "the", "start": 12, "end": 15, "synonyms": []},
        ]
        assert (len(found["data"]), found["cut_short"]) == (5, True)
        assert http.get("/v1/account").json()["quotas"]["queries"]["used"] == 0


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("synonyms", {"text": "a " * 20_001}, "text"),
        ("synonyms", {"text": "good", "encoder": "absent"}, "encoder"),
        (
            "f2iperturb",
            {"inputs": [{"text": "a"}], "feature_radii": [1.0], "attack": True},
            "attack",
        ),
        (
            "f2iperturb",
            {"inputs": [{"text": "a"}], "feature_radii": [1.0], "method": "crown"},
            "method",
        ),
    ],
)
def test_a_bad_request_names_its_field(http, route, body, field):
    response = http.post(f"/v1/{route}", json=body)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)


def worst_attack(lexicon, score, text, count):
    """The text after the `count` replacements that raise the sum of its words' scores the most."""
    options = []
    for word in find_words(text):
        if synonyms := lexicon.synonyms_of(word[0]):
            best = max(synonyms, key=score.get)
            if (gain := score[best] - score[fold(word[0])]) > 0:
                options.append((gain, word.start(), word.end(), best))
    for _, start, end, best in sorted(nlargest(count, options), key=lambda option: -option[1]):
        text = text[:start] + best + text[end:]
    return text


def test_the_bundled_encoder_meets_its_targets_on_imdb_and_no_attack_breaks_it(
    stack, shared_data, tmp_path
):
    train, test = shared_data("imdb-train"), shared_data("imdb-test")
    with reaas.Client(stack.url, stack.key("critic")) as client:
        summary = reaas.certify(train, test, tmp_path, client=client, head="linear")
    assert (summary["encoder"], summary["failed"]) == ("sst2-pooled", 0)
    assert summary["accuracy"] >= 0.78
    assert summary["acr_capped_at_10"] >= 5.0

    encoder, head = load_encoder(BUNDLED), load_head(tmp_path / "head.safetensors")
    # A word's evidence for the class that was not predicted.
    against = {
        prediction: dict(zip(encoder.lexicon.rows, evidence.tolist(), strict=True))
        for prediction, evidence in zip("10", encoder.vectors[1:].T, strict=True)
    }
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(islice(csv.DictReader(file), 300))

    def answers_changed(extra):
        attacks = [
            worst_attack(
                encoder.lexicon, against[row["prediction"]], text, int(row["radius"]) + extra
            )
            for row, text in zip(rows, open_dataset(test), strict=False)
        ]
        answers = head.predict(encoder.features(attacks))
        return sum(answer != row["prediction"] for answer, row in zip(answers, rows, strict=True))

    assert answers_changed(0) == 0
    # The bound allows for moves in either direction, so one more word does not always suffice.
    assert answers_changed(1) > 30
