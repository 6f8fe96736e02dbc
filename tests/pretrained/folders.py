"""Tiny random models of the real classes, saved in the hub's layout."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

SIZE = 16
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
WORDS = ["the", "a", "good", "bad", "film", "cat", "sat", "on", "mat", "we", "old", "##s", "##ly"]
_TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def _network(kind):
    import transformers as library

    patches = {"image_size": SIZE, "patch_size": 4, "initializer_range": 0.2, **_TRANSFORMER}
    if kind == "dinov2":
        return library.Dinov2Model(library.Dinov2Config(**patches))
    if kind == "vit":  # as a classifier, whose weights have a prefix and no pooler
        return library.ViTForImageClassification(library.ViTConfig(intermediate_size=32, **patches))
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    return library.ResNetModel(library.ResNetConfig(**stages))


def image_folder(folder, kind="dinov2", seed=0):
    torch.manual_seed(seed)
    _network(kind).save_pretrained(folder)
    processor = {"size": {"height": SIZE, "width": SIZE}, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def text_folder(folder, pooling="mean_tokens", normalised=True, max_tokens=12, words=WORDS):
    import transformers as library

    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    config = library.BertConfig(
        vocab_size=len(tokens), intermediate_size=32, initializer_range=0.3, **_TRANSFORMER
    )
    library.BertModel(config).save_pretrained(folder)
    library.BertTokenizer({it: row for row, it in enumerate(tokens)}).save_pretrained(folder)
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    modules |= {"2_Normalize": "Normalize"} if normalised else {}
    (folder / "1_Pooling").mkdir()
    for name, content in {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for path, kind in modules.items()
        ],
        "1_Pooling/config.json": {f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": max_tokens},
    }.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def edit_modules(folder, edit):
    edit(modules := json.loads((folder / "modules.json").read_text()))
    (folder / "modules.json").write_text(json.dumps(modules))


def add_dense(folder, inputs, outputs, activation="activation.Tanh", bias=True):
    """Put a Dense module before a text folder's Normalize, and return its own folder."""
    (own := folder / f"{2 + len(list(folder.glob('*_Dense')))}_Dense").mkdir()
    weights = torch.nn.Linear(inputs, outputs, bias).state_dict(prefix="linear.")
    save_file(weights, own / "model.safetensors")
    config = {"in_features": inputs, "out_features": outputs, "bias": bias}
    config["activation_function"] = f"torch.nn.modules.{activation}"
    (own / "config.json").write_text(json.dumps(config))
    module = {"path": own.name, "type": "sentence_transformers.models.Dense"}
    edit_modules(folder, lambda modules: modules.insert(-1, module))
    return own


def move_network(folder):
    """Lay a text folder out as early releases of sentence-transformers did."""
    (inner := folder / "0_Transformer").mkdir()
    for path in list(folder.iterdir()):
        if path.is_file() and path.name != "modules.json":
            path.rename(inner / path.name)
    (folder / "config.json").write_text(json.dumps({"__version__": "0.3.8"}))
    edit_modules(folder, lambda modules: modules[0].update(path=inner.name))
    return folder


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def library_output(source, pixels, mean=MEAN, std=STD, **options):
    """What transformers itself gives for uint8 NHWC pixels."""
    from transformers import AutoModel

    inputs = torch.from_numpy((pixels / 255 - mean) / std).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        return AutoModel.from_pretrained(source).eval()(inputs, **options)


def smooth_images(count, side=SIZE, seed=0):
    coarse = torch.rand(count, 3, 3, 3, generator=torch.Generator().manual_seed(seed))
    images = torch.nn.functional.interpolate(coarse, side, mode="bilinear")
    return (255 * images).permute(0, 2, 3, 1).numpy().astype(np.uint8)
