"""Models of transformers and ONNX networks, against the libraries that they came from."""

import shutil

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from models import load_encoder
from models.encoder import EncoderError
from models.files import encoder_digest
from models.registration import prepare_encoder
from models.runners import ChunkRequest, run_chunk
from reaas.data import ReaderLimits
from tests.models.onnx_files import OnnxMaker, run_onnx
from tests.pretrained.folders import (
    SIZE,
    change_json,
    image_folder,
    library_output,
    smooth_images,
    text_folder,
)


def served(source, **settings):
    """The encoder as a worker has it: from the stored bytes."""
    return load_encoder(prepare_encoder(source, **settings).content)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet"])
def test_an_image_model_gives_the_library_s_features_without_its_folder(kind, tmp_path):
    pixels, folder = smooth_images(5), image_folder(tmp_path / kind, kind)
    output, prepared = library_output(folder, pixels), prepare_encoder(folder)
    shutil.rmtree(folder)
    own = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)
    encoder = load_encoder(prepared.content)
    np.testing.assert_allclose(encoder.features(pixels), own, atol=1e-5)
    assert encoder_digest(encoder) == prepared.digest
    assert (prepared.facts.kinds, prepared.facts.methods) == (
        ["features", "predictions", "samples", "trainings", "views"],
        [],
    )
    assert prepared.facts.input_shape == (3, SIZE, SIZE)


def test_size_and_pooling_change_the_features_and_the_digest(tmp_path):
    pixels, folder = smooth_images(2, 24), image_folder(tmp_path, "vit")
    tokens = library_output(folder, pixels, interpolate_pos_encoding=True).last_hidden_state
    encoder = served(folder, size=24, pooling="cls+mean")
    expected = torch.cat([tokens[:, 0], tokens.mean(dim=1)], dim=1)
    np.testing.assert_allclose(encoder.features(pixels), expected, atol=1e-5)
    others = [served(folder, size=24), served(folder, pooling="cls+mean")]
    assert len({encoder_digest(it) for it in [encoder, *others]}) == 3


def test_weights_in_bfloat16_and_in_shards_are_served(tmp_path):
    from transformers import AutoModel

    network = AutoModel.from_pretrained(image_folder(tmp_path / "whole")).bfloat16()
    network.save_pretrained(tmp_path / "shards", max_shard_size="5KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 1
    pixels = smooth_images(2)
    expected = network.float()(torch.from_numpy(pixels / 255).permute(0, 3, 1, 2)).pooler_output
    features = served(tmp_path / "shards").features(pixels)
    np.testing.assert_allclose(features, expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "normalised", "pooled"),
    [
        ("mean_tokens", True, lambda it: it.mean(dim=0) / it.mean(dim=0).norm()),
        ("cls_token", False, lambda it: it[0]),
        ("max_tokens", False, lambda it: it.amax(dim=0)),
        ("lasttoken", False, lambda it: it[-1]),
    ],
)
def test_a_text_model_keeps_its_own_pooling_whatever_else_is_in_the_batch(
    pooling, normalised, pooled, tmp_path
):
    from transformers import AutoModel, AutoTokenizer

    folder = text_folder(tmp_path, pooling, normalised)
    texts = ["A good film", "bad", "the cats sat on a mat " * 5, "", "the cat sat badly"]
    network, tokeniser = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for text, features in zip(texts, served(folder).features(texts), strict=True):
        alone = tokeniser(text, truncation=True, max_length=12, return_tensors="pt")
        expected = pooled(network(**alone).last_hidden_state[0]).detach()
        np.testing.assert_allclose(features, expected, atol=1e-5)


def test_a_text_says_how_much_was_read_and_a_bad_one_fails_alone(tmp_path):
    texts = ["a good film", "cats " * 8, "cat " * 21, "\ud800"]
    request = ChunkRequest(texts, range(4), limits=ReaderLimits(max_words=20))
    result = run_chunk("features", served(text_folder(tmp_path)), request)
    assert result.values[:2] == [{"words": 3, "cut_short": False}, {"words": 5, "cut_short": True}]
    assert result.errors[2:] == ["the text has more than 20 words", "the text is not valid Unicode"]


def drop_a_tensor(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["layernorm.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def cut_short(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def configured(**changes):
    return lambda folder: change_json(folder / "config.json", **changes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda it: (it / "model.safetensors").rename(it / "pytorch_model.bin"), "Pickled weights"),
        (lambda it: (it / "config.json").unlink(), "no config.json"),
        (lambda it: (it / "config.json").write_text("{"), "config.json is not JSON"),
        (lambda it: (it / "config.json").write_text("[]"), "malformed"),
        (cut_short, "cut short"),
        (drop_a_tensor, "lack 1 tensors"),
        (configured(auto_map={"AutoModel": "own.Model"}), "remote code"),
        (configured(model_type="unheard-of"), "no model of the type 'unheard-of'"),
        (configured(model_type=None, pretrained_cfg={}), "a checkpoint of timm"),
        (configured(model_type="timm_wrapper"), "a checkpoint of timm"),
        (configured(hidden_size=32), "does not run"),
        (configured(hidden_size="wide"), "config.json is malformed"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_with_the_cause(spoil, message, tmp_path):
    spoil(image_folder(tmp_path))
    with pytest.raises(EncoderError, match=message):
        prepare_encoder(tmp_path)


def test_a_config_cannot_ask_for_a_kernel_from_elsewhere(tmp_path):
    names = ("_attn_implementation_internal", "_attn_implementation", "attn_implementation")
    configured(**dict.fromkeys(names, "no such kernel"))(image_folder(tmp_path))
    assert served(tmp_path).network.config._attn_implementation == "sdpa"


def test_settings_that_do_not_fit_a_model_are_refused(tmp_path):
    images, texts = image_folder(tmp_path / "images"), text_folder(tmp_path / "texts")
    for folder, settings, message in [
        (texts, {"size": 32}, "--size is for image models"),
        (texts, {"mean": [0.5]}, "--mean is for image encoders"),
        (images, {"pooling": "first"}, "the pooling is one of cls"),
        (images, {"size": 5000}, "at most 1024"),
        (images, {"size": 2}, "does not run"),
        (images, {"output": "x"}, "for ONNX files"),
        (images, {"adapter": images / "model.safetensors"}, "not a file from `reaas-server adapt`"),
    ]:
        with pytest.raises(EncoderError, match=message):
            prepare_encoder(folder, **settings)
    (texts / "tokenizer.json").unlink()
    with pytest.raises(EncoderError, match="token"):
        prepare_encoder(texts)


@pytest.mark.parametrize(("shape", "batch"), [((3, 4, 4), "n"), ((4, 4, 3), 2), ((16,), 1)])
def test_onnx_that_cannot_be_bounded_is_served_and_says_why(shape, batch, tmp_path):
    maker = OnnxMaker(*shape, batch=batch)
    hidden = maker.Erf(maker.MatMul(maker.Flatten("x"), maker.weights(np.prod(shape), 7)))
    maker.Softmax(hidden)
    prepared = prepare_encoder(maker.save(tmp_path / "a.onnx"), output=hidden, std=[0.5])
    assert (prepared.facts.methods, prepared.facts.default_method) == ([], "")
    assert "F2IPerturb and RVCL are not offered, because of Erf" in prepared.facts.warnings[0]
    pixels = np.random.default_rng(0).random((3, 4, 4, 1 if shape == (16,) else 3))
    laid_out = pixels.transpose(0, 3, 1, 2) if shape == (3, 4, 4) else pixels.reshape(3, *shape)
    maker.nodes.pop()
    maker.batch = "n"
    expected = [run_onnx(maker.save(tmp_path / "b.onnx"), 2 * it[None]) for it in laid_out]
    np.testing.assert_allclose(load_encoder(prepared.content).features(pixels), expected, atol=1e-6)


def test_an_onnx_network_cannot_mix_the_images_of_a_batch(tmp_path):
    maker = OnnxMaker(1, 4, 4)
    maker.Div("x", maker.ReduceMax("x"))
    encoder, pixels = served(maker.save(tmp_path / "a.onnx")), smooth_images(2, 4)[..., :1]
    dim = pixels[:1] // 4
    assert np.array_equal(encoder.features(np.vstack([dim, pixels]))[:1], encoder.features(dim))


def outside(maker):
    tensor = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.FLOAT, dims=[1])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="outside.bin")
    maker.Add(maker.Erf("x"), maker.Constant(value=tensor))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.Add("x", m.RandomNormalLike("x")), "the network is random"),
        (lambda m: m.Add(m.Erf("x"), m.ConstantOfShape([10**6] * 2)), "Nor can onnxruntime"),
        (outside, "points at another file"),
    ],
)
def test_onnx_that_onnxruntime_cannot_serve_either_is_refused(build, message, tmp_path):
    build(maker := OnnxMaker(1, 4, 4))
    with pytest.raises(EncoderError, match=message):
        prepare_encoder(maker.save(tmp_path / "a.onnx"))
