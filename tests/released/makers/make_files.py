"""Data, encoder files and heads."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from reaas.heads import mlp
from reaas.heads.training import PAIRS
from saving import record

import reaas
from models import ImageEncoder, save_encoder
from reaas import bounds
from reaas.bounds.storage import LAYERS
from tests.text.encoders import random_encoder

rng = np.random.default_rng(0)


def weights(*shape, dtype=torch.float32):
    return (torch.from_numpy(rng.normal(size=shape)) / 3).to(dtype).double()


def image_encoder():
    """Every kind of layer, and weights of every width."""
    layers = [
        bounds.Resample(weights(6, 8), weights(6, 8)),
        bounds.Conv(weights(4, 3, 2, 2), weights(4), stride=2, padding=(1, 1, 1, 1)),
        bounds.MaxMin(),
        bounds.Shift(((0, 1), (1, 0))),
        bounds.Mix(weights(2, 2, dtype=torch.float16)),
        bounds.Scale(1 + weights(4, 1, 1), weights(4, 1, 1)),
        bounds.ReLU(),
        bounds.Add(),
        bounds.MaxPool(2, 2),
        bounds.Transpose((1, 2, 0)),
        bounds.Reshape((4, 4)),
        bounds.Flatten(),
        bounds.Linear(weights(6, 16, dtype=torch.float64), weights(6)),
    ]
    assert set(map(type, layers)) == set(LAYERS.values())
    nodes = [bounds.Node(it, (i, 3) if it.arity == 2 else (i,)) for i, it in enumerate(layers)]
    graph = bounds.Graph((3, 8, 8), tuple(nodes))
    return ImageEncoder(graph, mean=(0.4, 0.5, 0.6), std=(0.2, 0.25, 0.3), terms="For tests")


def save_data(split, count):
    labels = np.arange(count) % 2
    images = rng.integers(0, 100, (count, 10, 10, 3)) + 150 * labels[:, None, None, None]
    np.savez_compressed(f"data/{split}.npz", images=images.astype(np.uint8), labels=labels)
    openings = ["A very good, nice film", "The bad plot isn't naïve"]
    others = ["хорошо", "simple", "but", "not", "very", "film", "unheard"]
    rows = [(f"{openings[it]} {' '.join(rng.choice(others, 2))}", it) for it in labels]
    with Path(f"data/{split}.csv").open("w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([("text", "label"), *rows])


def save_heads():
    mlp.WIDTH = 12  # at 256, each of the two would take 270 KB
    labels = np.arange(90) % 3
    features = (rng.normal(size=(90, 6)) + 3 * np.eye(6)[labels]).astype(np.float32)
    names, answers = np.array(["cat", "dög", "3"])[labels], {}
    for kind, certifier in PAIRS:
        head = reaas.train_head(features[9:], names[9:], head=kind, certifier=certifier)
        head.save(f"heads/{kind}-{certifier}.safetensors", encoder_digest="0" * 64)
        found = head.certify(features[:9], samples=20_000, seed=0)
        answers[f"{kind}-{certifier}"] = {
            "predictions": found.predictions,
            "feature_radii": found.feature_radii.tolist(),
            "failure_probability": found.failure_probability,
        }
    record("heads", {"features": features[:9].tolist(), "heads": answers})


for folder in ("data", "encoders", "heads"):
    Path(folder).mkdir()
save_data("train", 24)
save_data("test", 4)
save_encoder(image_encoder(), "encoders/image.safetensors")
for architecture in ("pooled", "lstm"):
    encoder = replace(random_encoder(architecture, max_words=8), provenance={"seed": 0})
    save_encoder(encoder, f"encoders/{architecture}.safetensors")
save_heads()
