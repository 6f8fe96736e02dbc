"""How ACR_CL by `crown` varies with the training epsilon, the negatives and the feature dimension.

    python -m benchmarks.rvcl.trends [--images 10] [--parts epsilon negatives dimension]

Negatives are drawn from 100 class-balanced test images. A mean comes with its standard error over
the images. The last part trains four small MNIST encoders with `rocl`.
"""

import argparse

import numpy as np

from benchmarks.datasets import data_file
from benchmarks.rvcl.common import UNLIMITED, balanced_images, crown_radii, drawn_pairs
from benchmarks.rvcl.networks import attack_radii
from benchmarks.rvcl.references import authors_encoder
from models.image.encoder import ImageEncoder
from models.recipes import pretrain
from reaas.data import open_dataset

FAMILIES = {"mnist-base": (0, 1, 3), "cifar10-cnn-b": (0, 2, 4, 8)}
NEGATIVES, DIMENSIONS, TRAINING_IMAGES = (1, 3, 9, 20, 50), (10, 30, 100, 300), 6400


def mean(radii: np.ndarray) -> str:
    means = radii.mean(axis=1)
    return f"{means.mean():.4f} ± {means.std(ddof=1) / len(means) ** 0.5:.4f}"


def print_row(name: object, encoder: ImageEncoder, data: str, count: int) -> None:
    images = balanced_images(data, 100)[0]
    claims = [drawn_pairs(encoder, images, index, 9) for index in range(count)]
    certified = np.array([crown_radii(pairs) for pairs in claims])
    attacked = np.array([attack_radii(pairs, UNLIMITED) for pairs in claims], dtype=float)
    assert not (attacked < certified).any()
    print(f"| {name} | {mean(certified)} | {mean(np.nan_to_num(attacked, nan=1))} |", flush=True)


def by_epsilon(count: int) -> None:
    print("| Encoder | ACR_CL | Attacked radius |\n| --- | --- | --- |")
    for family, steps in FAMILIES.items():
        for name in (f"{family}-adv{step}" for step in steps):
            print_row(f"`{name}`", authors_encoder(name), family.split("-")[0], count)


def by_negatives(count: int) -> None:
    print("| Negatives |", " | ".join(map(str, NEGATIVES)), "|\n" + "| --- " * 6 + "|")
    for name in ("mnist-base-adv1", "cifar10-base-adv4"):
        encoder, images = authors_encoder(name), balanced_images(name.split("-")[0], 100)[0]
        claims = (drawn_pairs(encoder, images, index, max(NEGATIVES)) for index in range(count))
        radii = np.array([crown_radii(pairs) for pairs in claims])
        print(f"| `{name}` |", " | ".join(mean(radii[:, :k]) for k in NEGATIVES), "|", flush=True)


def by_dimension(count: int) -> None:
    print("| Dimension | ACR_CL | Attacked radius |\n| --- | --- | --- |")
    data = open_dataset(data_file("mnist-train")).first(TRAINING_IMAGES)
    settings = {"architecture": "base", "size": 28, "flip": False, "epsilon": 0.1, "batch": 64}
    for dimension in DIMENSIONS:
        encoder = pretrain("rocl", data, dimension=dimension, epochs=2, **settings)
        assert isinstance(encoder, ImageEncoder)
        print_row(dimension, encoder, "mnist", count)


def main() -> None:
    parts = {"epsilon": by_epsilon, "negatives": by_negatives, "dimension": by_dimension}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.images)
        print()


if __name__ == "__main__":
    main()
