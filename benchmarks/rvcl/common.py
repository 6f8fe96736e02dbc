"""Samples and clocks that these benchmarks share."""

import time

import numpy as np
import torch

from benchmarks.datasets import data_file
from benchmarks.rvcl.networks import certified_radii
from models.image.encoder import ImageEncoder
from models.image.rvcl.claims import Claims, unit_pixels
from models.image.rvcl.runner import other_inputs
from models.image.rvcl.search import Budget
from models.image.rvcl.verifiers import VERIFIERS

torch.set_num_threads(1)
clock = time.process_time
UNLIMITED = Budget(clock=clock)


def balanced_images(data: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first test images of each class in turn, so that any prefix is balanced; and labels."""
    with np.load(data_file(f"{data}-test")) as file:
        images, labels = file["images"], file["labels"]
    classes = [np.flatnonzero(labels == label)[:count] for label in np.unique(labels)]
    order = np.stack(classes, axis=1).flatten()[:count]
    return unit_pixels(images[order].reshape(count, *images.shape[1:3], -1)), labels[order]


def drawn_pairs(encoder: ImageEncoder, images: np.ndarray, index: int, negatives: int) -> Claims:
    drawn = list(other_inputs(index, len(images), seed=0))[:negatives]
    return Claims.of_pairs(encoder, images[index], encoder.exact_features(images[drawn]))


def crown_radii(pairs: Claims) -> list[float]:
    groups = [[pair] for pair in range(len(pairs))]
    return certified_radii(pairs, groups, VERIFIERS["crown"], UNLIMITED)
