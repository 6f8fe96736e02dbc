"""Smoothing at N = 100,000 against a plain sampling loop: `python -m benchmarks.smoothing`.

Both run the paper's head in float32, on one thread, on features of CIFAR-10. They take turns, and
are timed in CPU seconds. The plain loop is given the batch size at which it is fastest.
"""

import argparse
import time

import numpy as np
import torch

from benchmarks.datasets import data_file
from models.bundled import bundled_encoders
from models.files import load_encoder
from reaas.certification.heads import train_head
from reaas.certification.heads.smoothing import SELECTION_SAMPLES, smoothed_radii

SAMPLES, ALPHA, TRAINING_INPUTS = 100_000, 0.001, 5000
BATCHES = (250, 1000, 4000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=64, help="certified together")
    parser.add_argument("--plain-inputs", type=int, default=4, help="its cost is the same for each")
    parser.add_argument("--dimensions", type=int, nargs="+", default=[256, 512])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    encoder = load_encoder(dict(bundled_encoders())["lipschitz-v1"])
    with np.load(data_file("cifar10-train")) as file:
        count = TRAINING_INPUTS + arguments.inputs
        features, labels = encoder.features(file["images"][:count]), file["labels"]
    print("| Features | Plain, s an input | Ours | Ratio | Abstained | Radius, plain | Ours |")
    print("| ---: " * 7 + "|")
    for dimension in arguments.dimensions:
        training, rows = np.split(features[:, :dimension], [TRAINING_INPUTS])
        options = {"head": "mlp", "certifier": "smoothing", "tradeoff": 0.05}
        compare(train_head(training, labels[:TRAINING_INPUTS], **options), rows, arguments)


def compare(head, rows, arguments):
    graph, sigma = head.graph.to("cpu", torch.float32), head.settings["sigma"]
    sample = torch.tensor(rows[: arguments.plain_inputs])
    batch = min(BATCHES, key=lambda it: timed(plain_votes, graph, sample[0], sigma, 20_000, it)[1])

    def plain(part):
        return [timed(plain_radius, graph, row, sigma, batch) for row in part]

    before = plain(sample[: len(sample) // 2])
    found, seconds = timed(head.certify, rows)
    radii, plain_seconds = np.mean(before + plain(sample[len(sample) // 2 :]), axis=0)
    seconds /= len(rows)
    figures = [plain_seconds, seconds, plain_seconds / seconds]
    figures += [np.mean(found.feature_radii == 0), radii, found.feature_radii[: len(sample)].mean()]
    print(f"| {rows.shape[1]} | " + " | ".join(f"{it:.3g}" for it in figures) + " |", flush=True)


def plain_radius(graph, row, sigma, batch):
    chosen = plain_votes(graph, row, sigma, SELECTION_SAMPLES, batch).argmax()
    wins = plain_votes(graph, row, sigma, SAMPLES, batch)[chosen]
    return smoothed_radii(wins.numpy(), SAMPLES, sigma, ALPHA)


def plain_votes(graph, row, sigma, samples, batch):
    counts = torch.zeros(graph.sizes[-1], dtype=torch.long)
    for done in range(0, samples, batch):
        noisy = torch.add(row, torch.randn(min(batch, samples - done), len(row)), alpha=sigma)
        counts += graph.forward(noisy).argmax(dim=1).bincount(minlength=len(counts))
    return counts


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


if __name__ == "__main__":
    main()
