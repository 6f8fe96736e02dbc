import math

import pytest
import torch

from models import load_encoder, save_encoder
from models.encoder import EncoderError
from models.files import encoder_bytes, encoder_digest
from models.registration import prepare_encoder
from reaas.words.lexicon import Lexicon
from tests.text.encoders import OTHER_WORDS, SYNONYMS, random_encoder


@pytest.mark.parametrize(("architecture", "method"), [("pooled", "direct"), ("lstm", "crown")])
def test_the_file_alone_holds_the_whole_encoder(tmp_path, architecture, method):
    encoder = random_encoder(architecture, max_words=3)
    save_encoder(encoder, tmp_path / "encoder.safetensors")
    prepared = prepare_encoder(tmp_path / "encoder.safetensors", terms="Research only")
    loaded = load_encoder(prepared.content)
    assert (loaded.features(["a naïve film, bad"]) == encoder.features(["a naïve film"])).all()
    assert (loaded.lexicon.synonyms, loaded.terms) == (SYNONYMS, "Research only")
    assert (prepared.modality, prepared.digest) == ("text", encoder_digest(encoder))
    assert (prepared.facts.methods, prepared.facts.max_words) == ([method], 3)


def test_another_synonym_table_is_another_encoder():
    encoder, other = random_encoder("pooled"), random_encoder("pooled")
    other.lexicon = Lexicon(OTHER_WORDS, SYNONYMS | {"awful": ["bad"]}, 64)
    assert other.lexicon.rows == encoder.lexicon.rows
    assert encoder_digest(other) != encoder_digest(encoder)


@pytest.mark.parametrize(
    ("name", "weight", "cause"),
    [
        ("bias", torch.full((16,), math.nan), "not numbers"),
        ("bias", torch.full((16,), 1e30), "too large"),
        ("bias", torch.zeros(1), "do not fit"),
        ("vectors", torch.zeros(3, 3), "one vector for each"),
    ],
)
def test_a_file_with_bad_weights_is_refused(name, weight, cause):
    encoder = random_encoder("lstm")
    encoder.weights[name] = weight
    with pytest.raises(EncoderError, match=cause):
        load_encoder(encoder_bytes(encoder))
