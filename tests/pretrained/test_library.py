"""Image models get the pixels, and give the output, that transformers itself has for them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as library

from models.encoder import EncoderError
from models.files import encoder_bytes, encoder_digest, load_encoder
from models.pretrained.published import Published
from models.pretrained.vision import VisionEncoder
from models.registration import examined, prepare_encoder
from tests.pretrained.folders import (
    MEAN,
    SIZE,
    STD,
    change_json,
    image_folder,
    library_output,
    smooth_images,
)

SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2}
TOWER = SMALL | {"image_size": 32, "patch_size": 8}
TEXT = SMALL | {"vocab_size": 20, "bos_token_id": 1, "eos_token_id": 2}
TOWERS = {"vision_config": TOWER, "text_config": TEXT}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
MOBILE = {"image_size": 32, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}
DECODER = {f"decoder_{name}": value for name, value in SMALL.items()}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}


def pooled(network, inputs):
    return network(**inputs).pooler_output.flatten(1)


def class_token(network, inputs):
    return network(**inputs).last_hidden_state[:, 0]


def unmasked_class_token(network, inputs):
    network.config.mask_ratio = 0.0
    return class_token(network.vit, inputs)


def of_image_tower(network, inputs):
    return network.get_image_features(**inputs).pooler_output


def projected(network, inputs):
    return network(**inputs).image_embeds


# The model's class and settings, its processor's settings, and its published output.
MODELS = {
    "nested": ("ViTModel", TOWER, SQUARE | {"image_mean": MEAN, "image_std": STD}, class_token),
    "no mean": ("ViTModel", TOWER, SQUARE, class_token),
    "oblong": (
        "ViTModel",
        TOWER | {"image_size": [32, 8]},
        {"size": {"height": 32, "width": 8}},
        class_token,
    ),
    "mobilevit": ("MobileViTModel", MOBILE, CROPPED, pooled),
    "efficientnet": ("EfficientNetModel", EFFICIENT, SQUARE | {"image_std": STD}, pooled),
    "convnext": (
        "ConvNextModel",
        {"num_stages": 2, "hidden_sizes": [8, 8], "depths": [1, 1]},
        {"size": {"shortest_edge": 32}},
        pooled,
    ),
    "beit": ("BeitModel", TOWER | {"use_relative_position_bias": True}, SQUARE, pooled),
    "mae": ("ViTMAEForPreTraining", TOWER | DECODER, SQUARE, unmasked_class_token),
    "clip": ("CLIPModel", TOWERS, CROPPED, of_image_tower),
    "siglip": ("SiglipModel", TOWERS, SQUARE, of_image_tower),
    "clip tower": ("CLIPVisionModelWithProjection", TOWER, CROPPED, projected),
    "siglip tower": ("SiglipVisionModel", TOWER, SQUARE, pooled),
}


def saved(name, folder):
    model, settings, processor, _ = MODELS[name]
    torch.manual_seed(0)
    network = getattr(library, model)(getattr(library, model).config_class(**settings))
    for layer in network.modules():  # as they are made, convolutions give features of nearly zero
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
    network.eval().save_pretrained(folder)
    if name == "nested":
        (folder / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    else:
        tower = {"clip tower": "CLIP", "siglip tower": "Siglip"}.get(name)
        named = {"image_processor_type": f"{tower}ImageProcessor"} if tower else {}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor | named))
    return network


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_library_s_features(name, tmp_path, monkeypatch):
    network, prepared = saved(name, tmp_path), prepare_encoder(tmp_path)
    pixels = smooth_images(3, 32)[:, :, : 8 if name == "oblong" else 32]
    processor = library.AutoImageProcessor.from_pretrained(tmp_path)
    with torch.no_grad():
        inputs = processor(list(pixels), do_resize=False, return_tensors="pt")
        wanted = MODELS[name][3](network, inputs).numpy()
    encoder, scale = load_encoder(prepared.content), abs(wanted).max()
    assert encoder.input_shape == (3, *pixels.shape[1:3]) and prepared.facts.warnings == []
    np.testing.assert_allclose(encoder.features(pixels), wanted, atol=1e-4 * scale)
    images = torch.from_numpy(pixels / 255).permute(0, 3, 1, 2)
    drawing = replace(encoder, precision="float32")
    drawing.noisy_features(1 - images, 0.1)  # what is recorded now must do for other images
    monkeypatch.delattr(VisionEncoder, "read")
    np.testing.assert_allclose(drawing.noisy_features(images, 0.1), wanted, atol=1e-4 * scale)


@pytest.mark.parametrize("name", ["beit", "mae"])
def test_a_draw_has_the_same_bits_each_time_and_at_another_size(name, tmp_path):
    saved(name, tmp_path)
    encoder = load_encoder(prepare_encoder(tmp_path, size=48, pooling="mean").content)
    images = torch.rand(2, 3, 48, 48)
    first, again = (replace(encoder, precision="float32").forward(images) for _ in range(2))
    assert torch.equal(first, again)
    assert np.array_equal(*(encoder.noisy_features(images, 0.1) for _ in range(2)))


def test_no_kernel_comes_from_the_hub_even_if_a_tower_asks(tmp_path):
    from transformers.integrations.hub_kernels import register_kernel_mapping_transformers

    saved("clip", tmp_path)
    asking = {"attn_implementation": "no such kernel", "experts_implementation": "no such kernel"}
    change_json(tmp_path / "config.json", vision_config=TOWER | asking)
    config = load_encoder(prepare_encoder(tmp_path).content).network.config
    assert config.vision_config._attn_implementation == "sdpa"
    with pytest.raises(ValueError, match="Hub kernels are disabled"):
        register_kernel_mapping_transformers()


def test_a_model_whose_processor_does_more_than_ours_is_refused(tmp_path):
    image_folder(tmp_path, "vit")
    # This one maps each pixel to the nearest of some colours, and gives no plain image.
    clusters = {"image_processor_type": "ImageGPTImageProcessor", "clusters": np.eye(3).tolist()}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(clusters))
    with pytest.raises(EncoderError, match="does not give plain images"):
        prepare_encoder(tmp_path)


def test_a_model_whose_features_differ_from_the_library_s_is_refused(tmp_path, monkeypatch):
    def by_its_own_range(self, image, *_, **__):
        return image / max(image.max(), 1e-6)

    monkeypatch.setattr(library.ViTImageProcessorPil, "normalize", by_its_own_range)
    with pytest.raises(EncoderError, match="differ from those of transformers"):
        prepare_encoder(image_folder(tmp_path, "vit"))


@pytest.mark.parametrize(
    ("name", "pooling", "mean", "named"),
    [
        ("nested", "cls", 0, "not normalised"),
        ("oblong", "cls", 0.5, "made square"),
        ("mobilevit", "mean", 0, "not BGR"),
        ("efficientnet", "mean", 0.5, "a step of scaling"),
        ("clip tower", "mean", 0.5, "not the model's published embedding"),
        ("no mean", "cls", 0.5, None),
    ],
)
def test_a_stored_encoder_keeps_its_features_and_is_named(name, pooling, mean, named, tmp_path):
    saved(name, tmp_path)
    old = VisionEncoder(Published.read(tmp_path), 32, pooling, [mean], [1 - mean])
    refreshed, pixels = examined(load_encoder(encoder_bytes(old))), smooth_images(2)
    assert refreshed.digest == encoder_digest(old)
    kept, before = load_encoder(refreshed.content).features(pixels), old.features(pixels)
    np.testing.assert_allclose(kept, before, atol=1e-5 * abs(before).max())
    assert [named in warning for warning in refreshed.facts.warnings] == ([True] if named else [])


def test_a_model_that_was_served_rightly_keeps_the_header_that_its_digest_covers(tmp_path):
    _, header = load_encoder(prepare_encoder(image_folder(tmp_path)).content).to_file()
    del header["config"]
    settings = {"size": SIZE, "pooling": "cls", "mean": tuple(MEAN), "std": tuple(STD)}
    assert header == {"backend": "vision", "adapter": None, **settings}


def test_layers_put_the_pooled_tokens_of_several_blocks_side_by_side(tmp_path, monkeypatch):
    pixels, folder = smooth_images(2), image_folder(tmp_path)
    _, first, second = library_output(folder, pixels, output_hidden_states=True).hidden_states
    parts = [first[:, 0], first.amax(dim=1), second[:, 0], second.amax(dim=1)]
    wanted = torch.cat([part / part.norm(dim=1, keepdim=True) for part in parts], dim=1)
    prepared = prepare_encoder(folder, pooling="cls+max", layers=[1, 2])
    np.testing.assert_allclose(load_encoder(prepared.content).features(pixels), wanted, atol=1e-5)
    assert prepared.digest != prepare_encoder(folder, pooling="cls+max", layers=[2, 1]).digest
    encoder, images = load_encoder(prepared.content), torch.rand(1, 3, SIZE, SIZE)
    recorded = encoder.view_features(images)
    with monkeypatch.context() as without_the_library:
        without_the_library.delattr(VisionEncoder, "read")
        assert torch.equal(encoder.view_features(images), recorded)
    for layers in [0], [3], [1, 1]:
        with pytest.raises(EncoderError, match="--layers takes different numbers from 1 to 2"):
            prepare_encoder(folder, layers=layers)
