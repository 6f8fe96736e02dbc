"""One digest is one classifier: whatever the worker's processor, and whatever shares a batch."""

from dataclasses import asdict
from functools import partial
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from kinds.facts import EncoderFacts
from models import precision
from models.encoder import EncoderError
from models.files import load_encoder
from models.image.draws import fresh_draws, noisy_copies
from models.pretrained.published import Published
from models.pretrained.replay import Replayed
from models.pretrained.sessions import open_session
from models.pretrained.vision import VisionEncoder
from models.registration import prepare_encoder
from models.sources import open_source, with_settings
from tests.models.onnx_files import OnnxMaker
from tests.pretrained.folders import SIZE, image_folder, smooth_images, text_folder
from tests.support.tiny import save_tiny_encoder


def noisy_images(count):
    return torch.rand(count, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0)).double()


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_a_worker_without_bfloat16_instructions_rounds_as_one_with_them(
    kind, tmp_path, monkeypatch
):
    content, images = prepare_encoder(image_folder(tmp_path, kind)).content, noisy_images(64)
    drawn = {}
    for has_them in (True, False):
        monkeypatch.setattr(precision, "has_bfloat16", lambda _, answer=has_them: answer)
        drawn[has_them] = load_encoder(content).noisy_features(images, 0.3)
    wide = with_settings(load_encoder(content), precision="float32").noisy_features(images, 0.3)
    between_workers, between_precisions = drawn[True] - drawn[False], drawn[True] - wide
    assert between_workers.mean(dim=0).norm() < between_precisions.mean(dim=0).norm() / 2


def test_another_precision_is_another_digest(tmp_path):
    folder = image_folder(tmp_path)
    usual, narrow, wide = (
        prepare_encoder(folder, precision=name) for name in (None, "bfloat16", "float32")
    )
    assert usual.digest == narrow.digest != wide.digest
    for prepared, name in (usual, "bfloat16"), (wide, "float32"):
        assert prepared.facts.precision == load_encoder(prepared.content).precision == name
    with pytest.raises(EncoderError, match="--precision is float32 or bfloat16"):
        prepare_encoder(folder, precision="int8")


def test_facts_that_were_stored_without_a_precision_get_their_encoder_s(tmp_path):
    (maker := OnnxMaker(1, 4, 4)).Erf("x")
    sources = [image_folder(tmp_path / "images"), text_folder(tmp_path / "texts")]
    sources += [save_tiny_encoder(tmp_path / "graph"), maker.save(tmp_path / "a.onnx")]
    found = []
    for source in sources:
        stored = asdict(prepare_encoder(source).facts)
        found.append((stored.pop("precision"), EncoderFacts.from_json(stored).precision))
    assert found == [("bfloat16", "bfloat16"), *[("float32", "float32")] * 3]


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_a_draw_has_the_same_bits_in_any_batch_and_place(kind, name, tmp_path):
    encoder = with_settings(open_source(image_folder(tmp_path, kind)), precision=name)
    images = noisy_images(45)
    together = encoder.noisy_features(images, 0.3)
    for part in slice(0, 1), slice(3, 10), slice(30, 45):
        assert torch.equal(encoder.noisy_features(images[part], 0.3), together[part])
    other_layout = images.contiguous(memory_format=torch.channels_last)
    assert torch.equal(encoder.noisy_features(other_layout, 0.3), together)


def test_loading_a_text_encoder_turns_tf32_off(tmp_path):
    content = prepare_encoder(text_folder(tmp_path)).content
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    load_encoder(content)
    assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32


def test_onnxruntime_is_told_to_use_no_tf32(monkeypatch, caplog):
    def session(network, options, providers, **_):
        return SimpleNamespace(asked=providers, get_providers=lambda: ["CUDAExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    assert open_session(b"", 1, gpu=0).asked[0][1]["use_tf32"] == 0
    assert not caplog.text


@pytest.mark.parametrize("gpu", [None, 0])
def test_a_gpu_worker_says_so_when_onnxruntime_has_only_the_cpu(gpu, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    (maker := OnnxMaker(1, 4, 4)).Erf("x")
    open_session(maker.save(tmp_path / "a.onnx").read_bytes(), 1, gpu)
    assert ("runs on the CPU" in caplog.text) == (gpu == 0)


def wide_encoder(folder, **settings):
    """One block as wide as a real network's, since a library picks its kernels by shape."""
    import transformers as library

    torch.manual_seed(0)
    sides = {"image_size": 32, "patch_size": 4, "initializer_range": 0.05}
    sizes = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 6}
    library.Dinov2Model(library.Dinov2Config(**sides, **sizes)).save_pretrained(folder)
    return VisionEncoder(Published.read(folder), 32, "cls+mean", [0.5], [0.25], **settings)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("name", "instructions"), [("float32", False), ("bfloat16", False), ("bfloat16", True)]
)
def test_no_neighbour_or_place_in_a_block_moves_a_bit_of_a_wide_network_s_row(
    name, instructions, threads, tmp_path, monkeypatch, request
):
    if not instructions:
        monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(VisionEncoder, "block_size", 5)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    encoder, images = wide_encoder(tmp_path, precision=name), torch.rand(5, 3, 32, 32)
    together = encoder.view_features(images)
    assert torch.equal(encoder.view_features(images.roll(2, 0)), together.roll(2, 0))
    for neighbour in 1e30, torch.nan:
        crowd = torch.full_like(images, neighbour)
        crowd[4] = images[0]
        assert torch.equal(encoder.view_features(crowd)[4], together[0])


@pytest.mark.parametrize(
    ("channels", "settings"),
    [
        (3, {"kernel_size": (4, 2), "stride": (4, 2), "bias": False}),
        (3, {"kernel_size": 3, "padding": "same"}),
        (1, {"kernel_size": 3, "stride": 2, "padding": 1, "padding_mode": "reflect"}),
        (32, {"kernel_size": 3, "padding": (1, 2), "dilation": 2, "groups": 32}),
        (64, {"kernel_size": 1}),
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_quick_convolution_is_the_plain_one_in_any_place(channels, settings, layout):
    layer = torch.nn.Conv2d(channels, 64, **settings).requires_grad_(False)
    images = torch.rand(5, channels, 13, 11).contiguous(memory_format=layout)
    with precision.Kernels(torch.device("cpu")):
        found, moved = layer(images), layer(images.roll(2, 0).contiguous(memory_format=layout))
    torch.testing.assert_close(found, layer(images))
    assert torch.equal(moved, found.roll(2, 0))


def test_quick_kernels_give_the_plain_network_s_features_and_gradients(tmp_path):
    encoder, images = wide_encoder(tmp_path), torch.rand(3, 3, 32, 32, requires_grad=True)
    plain, _ = encoder.read(encoder.network, encoder.normalised(images))
    exact = encoder.forward(encoder.normalised(images.detach()))
    assert (exact - plain).norm() < 2e-6 * plain.norm()
    assert (encoder.view_features(images.detach()) - plain).norm() < 0.01 * plain.norm()
    [wanted] = torch.autograd.grad(plain[0, 0], images)
    with precision.Kernels(encoder.device):
        again, _ = encoder.read(encoder.network, encoder.normalised(images))
    [found] = torch.autograd.grad(again[0, 0], images)
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": 0.7}, {"is_causal": True}, {"attn_mask": torch.eye(9) > 0}, {"attn_mask": None}],
)
def test_attention_in_bfloat16_keeps_its_options_and_bears_a_large_common_key(options):
    query, key, value = torch.randn(3, 2, 2, 9, 16, generator=torch.Generator().manual_seed(0))
    narrow = [part.bfloat16() for part in (query, key + 30, value)]
    wanted = F.scaled_dot_product_attention(*(part.float() for part in narrow), **options)
    with precision.Kernels(torch.device("cpu")):
        found = F.scaled_dot_product_attention(*narrow, **options)
    assert found.dtype == torch.bfloat16 and (found - wanted).norm() < 0.015 * wanted.norm()


@pytest.mark.parametrize("tokens", [1, 3, 6])
def test_attention_among_the_tokens_of_many_words_is_the_usual_one(tokens):
    parts = torch.randn(3, 20, 2, tokens, 8, generator=torch.Generator().manual_seed(0))
    with precision.Kernels(torch.device("cpu"), for_texts=True):
        found = F.scaled_dot_product_attention(*parts)
    torch.testing.assert_close(found, F.scaled_dot_product_attention(*parts))


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_a_draw_needs_no_tensor_of_the_cpu_on_another_device(kind, tmp_path, monkeypatch):
    """Tensors on `meta` have no values, but refuse to mix with the CPU's as a GPU's do."""
    monkeypatch.setattr(Replayed, "__call__", Replayed.directly)
    published, meta = Published.read(image_folder(tmp_path, kind)), torch.device("meta")
    encoder = VisionEncoder(published, SIZE, "mean+max", [0.5], [0.25], device=meta)
    pixels = smooth_images(2, 20)
    images = encoder.rescaling_of(pixels).forward(pixels)
    features = encoder.noisy_features(noisy_copies(images, [*fresh_draws(2)], 0.3), 0.3)
    assert (features.device, features.shape) == (meta, (2, 32))
