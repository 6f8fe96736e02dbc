"""Text models in the forms that are published, their limits on tokens, and prompts."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as library
from safetensors.torch import load_file

from models.encoder import EncoderError
from models.files import encoder_bytes, encoder_digest, load_encoder
from models.registration import examined, prepare_encoder
from models.sources import open_source
from tests.pretrained.folders import (
    add_dense,
    change_json,
    edit_modules,
    image_folder,
    move_network,
    text_folder,
)

TEXTS = ["a good film", "bad", "the cats sat on a mat " * 5, "the cat sat badly"]
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
BERT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
BERT |= {"num_attention_heads": 2, "max_position_embeddings": 12}


def with_network(folder, model, settings):
    text_folder(folder, normalised=False)
    model = getattr(library, model)
    network = model(model.config_class(vocab_size=20, **settings)).eval()
    network.save_pretrained(folder)
    return network


def mean_tokens(network, folder, limit=12, texts=TEXTS):
    tokeniser = library.AutoTokenizer.from_pretrained(folder)
    rows = tokeniser(texts, truncation=True, max_length=limit).input_ids
    with torch.no_grad():
        return torch.cat([network(torch.tensor([row]))[0].mean(dim=1) for row in rows])


def assert_serves(prepared, wanted):
    encoder = load_encoder(prepared.content)
    np.testing.assert_allclose(encoder.features(TEXTS), wanted, atol=1e-5)
    assert (encoder_digest(encoder), prepared.facts.dimension) == (prepared.digest, wanted.shape[1])


@pytest.mark.parametrize(
    ("model", "settings", "limit"),
    [
        ("T5EncoderModel", T5, 12),
        ("T5ForConditionalGeneration", T5, 12),
        ("MT5EncoderModel", T5, 12),
        ("BertModel", BERT, 12),
        ("RobertaModel", BERT, 10),
        ("XLMRobertaModel", BERT | {"pad_token_id": 0}, 11),
        ("MPNetModel", BERT, 10),
    ],
)
def test_a_network_gives_its_library_s_tokens_up_to_its_true_limit(
    model, settings, limit, tmp_path
):
    network, prepared = with_network(tmp_path, model, settings), prepare_encoder(tmp_path)
    network = network.encoder if settings is T5 else network
    assert_serves(prepared, mean_tokens(network, tmp_path, limit))
    assert prepared.facts.max_words == limit


def test_a_stored_limit_that_is_too_high_keeps_its_digest_and_no_longer_crashes(tmp_path):
    network = with_network(tmp_path, "RobertaModel", BERT)
    stored = load_encoder(encoder_bytes(replace(open_source(tmp_path), max_tokens=12)))
    refreshed = examined(stored)
    assert_serves(refreshed, mean_tokens(network, tmp_path, 10))
    _, header = load_encoder(refreshed.content).to_file()
    del header["config"]
    settings = {"pooling": "mean", "normalised": False, "prompt": "", "lower_case": False}
    assert header == {"backend": "sentences", "max_tokens": 12, **settings}
    assert [stored.read("cat " * count)[1]["cut_short"] for count in (8, 9)] == [False, True]


def test_dense_modules_follow_the_pooling_wherever_the_network_lies(tmp_path):
    folder = text_folder(tmp_path)
    wanted = mean_tokens(library.AutoModel.from_pretrained(folder), folder)
    plain = prepare_encoder(folder).digest
    assert prepare_encoder(move_network(folder)).digest == plain
    first = load_file(add_dense(folder, 16, 8) / "model.safetensors")
    second = load_file(add_dense(folder, 8, 5, "linear.Identity", False) / "model.safetensors")
    wanted = torch.tanh(wanted @ first["linear.weight"].T + first["linear.bias"])
    wanted = wanted @ second["linear.weight"].T
    assert_serves(prepare_encoder(folder), wanted / wanted.norm(dim=1, keepdim=True))


def dense_with(**changes):
    return lambda folder: change_json(folder / "2_Dense/config.json", **changes)


def first_module_with(**changes):
    return lambda folder: edit_modules(folder, lambda modules: modules[0].update(changes))


def of_type(kind):
    return lambda folder: (folder / "config.json").write_text(json.dumps({"model_type": kind}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "2_Dense/model.safetensors").unlink(), "2_Dense. Pickled"),
        (dense_with(activation_function="own.Tanh"), "activation 'own.Tanh'"),
        (dense_with(use_residual=True), "no residual"),
        (dense_with(module_input_name="token_embeddings"), "the pooled vector"),
        (lambda folder: edit_modules(folder, lambda modules: modules.pop(1)), "only in the order"),
        (first_module_with(type="models.StaticEmbedding"), "StaticEmbedding module"),
        (first_module_with(path="../other"), "outside the model's folder"),
        (image_folder, "only after a text model"),
        (of_type("whisper"), "takes input_features"),
        (of_type("yoso"), "fetches code from the hub"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_with_the_cause(spoil, message, tmp_path):
    add_dense(text_folder(tmp_path), 16, 8)
    spoil(tmp_path)
    with pytest.raises(EncoderError, match=message):
        prepare_encoder(tmp_path)


def test_a_prompt_goes_before_every_text_and_takes_from_its_limit(tmp_path):
    folder, prompt = text_folder(tmp_path, normalised=False), "we sat on "
    plain, prepared = prepare_encoder(folder), prepare_encoder(folder, prompt=prompt)
    network = library.AutoModel.from_pretrained(folder)
    assert_serves(prepared, mean_tokens(network, folder, texts=[prompt + text for text in TEXTS]))
    assert (plain.facts.max_words, prepared.facts.max_words) == (12, 9)
    read = [load_encoder(prepared.content).read("cat " * count)[1] for count in (7, 8)]
    assert read == [{"words": 7, "cut_short": False}, {"words": 7, "cut_short": True}]
    a_word = [each.facts.input_seconds(1.0, np.array(3)) for each in (plain, prepared)]
    assert a_word[1] == pytest.approx(4 * a_word[0])

    own = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(own))
    assert prepare_encoder(folder).digest == prepared.digest != plain.digest
    assert prepare_encoder(folder, prompt="").digest == plain.digest


def test_a_prompt_that_cannot_be_served_is_refused(tmp_path):
    images, texts = image_folder(tmp_path / "images"), text_folder(tmp_path / "texts")
    with pytest.raises(EncoderError, match="--prompt is for text models"):
        prepare_encoder(images, prompt="a ")
    with pytest.raises(EncoderError, match="the prompt fills the 12 tokens"):
        prepare_encoder(texts, prompt="cat " * 10)
    change_json(texts / "1_Pooling/config.json", include_prompt=False)
    assert prepare_encoder(texts).facts.max_words == 12
    with pytest.raises(EncoderError, match="leaves out the prompt"):
        prepare_encoder(texts, prompt="a ")
