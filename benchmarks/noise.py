"""The noise certifier beside the Adversarial Robustness Toolbox's, and its draws beside bare ones.

    python -m benchmarks.certify flowers --encoders 'pull photo-small' --radius 0.5
    python -m benchmarks.noise out/certify/flowers

Both sides use that run's head, sigma and radius, on the first test images. The toolbox comes with
the `benchmarks` extra.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from joblib import cpu_count

import reaas
from benchmarks.datasets import data_file
from benchmarks.service_setup import seconds_of
from benchmarks.support.stack import running_stack
from models import load_encoder
from models.image.draws import rescaled
from models.precision import has_bfloat16
from models.ready import READY_MADE
from reaas.certification.head import read_head
from service.registration import register

ALPHA, PEER_DRAWS = 0.001, 1000


class NoisyClassifier(torch.nn.Module):
    """The adapted encoder and the head, in float32."""

    def __init__(self, encoder, head):
        super().__init__()
        self.encoder, self.head = replace(encoder, precision="float32"), head
        self(torch.zeros(1, *encoder.input_shape))  # builds the networks

    def forward(self, noisy):
        features = self.encoder.noisy_features(noisy, self.head.settings["sigma"])
        return self.head.graph.forward(features.double()).float()


def peer(encoder, head, pixels, batch):
    """Each image's class and radius, and the seconds that they took."""
    images, scale = rescaled(encoder, pixels)
    smoothed = PyTorchRandomizedSmoothing(
        NoisyClassifier(encoder, head),
        torch.nn.CrossEntropyLoss(),
        encoder.input_shape,
        len(head.classes),
        device_type="cpu",
        scale=head.settings["sigma"],
        alpha=ALPHA,
    )
    started = time.perf_counter()
    winners, radii = smoothed.certify(images.float().numpy(), PEER_DRAWS, batch)
    names = [head.classes[winner] if winner >= 0 else None for winner in winners]
    return np.array(names), radii * scale, time.perf_counter() - started


@torch.inference_mode()
def bare_rate(encoder, sigma, batch, draws=64):
    """Draws a second of the networks alone, on noise that is already drawn."""
    noisy = torch.rand(batch, *encoder.input_shape)
    encoder.noisy_features(noisy, sigma)
    blocks = range(draws // batch)
    return (
        len(blocks)
        * batch
        / seconds_of(lambda: [encoder.noisy_features(noisy, sigma) for _ in blocks])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="The --out of a run by noise on photo-small")
    parser.add_argument("--data", default="flowers")
    parser.add_argument("--images", type=int, default=36)
    arguments = parser.parse_args()
    torch.set_num_threads(cpu_count())
    head = read_head(arguments.run / "head.safetensors", ["noise"])
    sigma, radius = head.settings["sigma"], head.settings["radius"]
    with np.load(data_file(f"{arguments.data}-test")) as test:
        pixels, labels = (test[name][: arguments.images] for name in ("images", "labels"))
    prepared = READY_MADE["photo-small"].prepare()
    encoder = load_encoder(prepared.content)
    rates = {batch: bare_rate(encoder, sigma, batch) for batch in (1, 4, 8, 16, 32)}
    batch = max(rates, key=rates.get)
    print(f"{cpu_count()} cores, bfloat16: {has_bfloat16(encoder.device)}")
    print("Bare draws a second, by batch:", {size: round(rate, 1) for size, rate in rates.items()})

    defaults = dict.fromkeys(("worker_processes", "worker_threads"))
    with tempfile.TemporaryDirectory() as folder, running_stack(Path(folder), **defaults) as stack:
        register(stack.database, "photo-small", prepared)
        client = reaas.Client(stack.url, stack.key("bench"))
        for count in (16, 1):  # the workers of both queues load the model
            client.samples(pixels[:4], sigma, count)
        before = bare_rate(encoder, sigma, batch, 256)
        served = 32 * len(pixels) / seconds_of(client.samples, pixels, sigma, 32)
        bare = (before + bare_rate(encoder, sigma, batch, 256)) / 2
        print(f"Served: {served:.1f} a second, {served / bare:.0%} of the bare {bare:.1f}")
        started = time.perf_counter()
        options = {"client": client, "head_from": arguments.run, "alpha": ALPHA}
        summary = reaas.certify(
            None, (pixels, labels), Path(folder) / "out", radius=radius, **options
        )
        ours = time.perf_counter() - started
    certified = round(len(pixels) * next(iter(summary["certified_accuracy"].values())))
    draws = summary["draws"]["per_test_input"]
    print(
        f"Ours: {certified} of {len(pixels)} at {radius:g}, in {ours:.0f} s; {draws:.1f} draws",
        flush=True,
    )
    names, radii, theirs = peer(encoder, head, pixels, batch)
    certified = np.count_nonzero((names == labels.astype(str)) & (radii > radius))
    print(f"The toolbox: {certified}, in {theirs:.0f} s, {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
