"""The service beside OpenVINO and onnxruntime: `python -m benchmarks.engines [WORK ...]`.

Ours is the CPU time of a whole job, summed over the API, the workers, the scheduler, PostgreSQL and
Redis. A peer runs the bare network on one thread, in blocks of our size, on tensors that are ready:
it resizes nothing, makes no noise and reads no text. Each ratio is the median of several rounds, in
which the sides take turns. onnxruntime has no bfloat16 on a processor.

It needs the `benchmarks` extra.
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.client_runs import print_row
from benchmarks.service_setup import cpu_seconds
from benchmarks.support.stack import running_stack
from benchmarks.support.tiny import random_images
from benchmarks.views import VIEWS
from models.bundled import bundled_encoders
from models.files import load_encoder
from models.image.draws import fresh_draws, noisy_copies, random_words
from models.pretrained.sessions import open_session
from models.ready import READY_MADE
from reaas import Client
from service.registration import register

SIGMA, DRAWS, BLOCK_TOKENS = 0.4, 32, 1024


@dataclass
class Work:
    count: int  # of images, draws, views or words
    precision: str
    job: Callable  # of a client and `encoder=`
    network: torch.nn.Module  # in float32
    blocks: list[torch.Tensor]  # the peers' inputs
    ours: Callable[[], np.ndarray]  # what our encoder gives for the first of those


class Bare(torch.nn.Module):
    def __init__(self, forward, *parts):
        super().__init__()
        self.run, self.parts = forward, torch.nn.ModuleList(parts)

    def forward(self, inputs):
        return self.run(inputs)


def plain(encoder):
    def forward(images):
        return encoder.read(encoder.network, encoder.normalised(images))[0]

    return Bare(forward, encoder.network)


def image_blocks(encoder, count):
    generator = torch.Generator().manual_seed(0)
    block = torch.rand(encoder.block_size, *encoder.input_shape, generator=generator)
    return [block] * (count // len(block))


def features(encoder, count):
    job = partial(Client.features, inputs=random_images(count, side=encoder.size))
    blocks = image_blocks(encoder, count)
    ours = partial(encoder.forward, encoder.normalised(blocks[0]))
    return Work(count, "float32", job, plain(encoder), blocks, ours)


def draws(encoder, count):
    encoder.adapter.merge_into(network := encoder.published.network(encoder.device))
    denoiser = encoder.adapter.denoiser(3)

    def forward(noisy):
        denoised = denoiser(noisy, torch.full((1, 1, 1, 1), SIGMA))
        return encoder.read(network, encoder.normalised(denoised))[0]

    images = random_images(count // DRAWS, side=encoder.size)
    job = partial(Client.samples, inputs=images, sigma=SIGMA, count=DRAWS)
    blocks = image_blocks(encoder, count)
    ours = partial(encoder.noisy_features, blocks[0], SIGMA)
    return Work(count, encoder.precision, job, Bare(forward, denoiser, network), blocks, ours)


def views(encoder, count):
    images = random_images(count // len(VIEWS), side=encoder.size)
    job, blocks = partial(Client.views, inputs=images, views=VIEWS), image_blocks(encoder, count)
    ours = partial(encoder.view_features, blocks[0])
    return Work(count, encoder.precision, job, plain(encoder), blocks, ours)


def words(encoder, count):
    def forward(ids):
        return F.normalize(encoder.network(input_ids=ids).last_hidden_state.mean(dim=1))

    known = list(load_encoder(dict(bundled_encoders())["sst2-pooled"]).lexicon.rows)
    chosen = np.random.default_rng(0).choice(known, count, replace=False).tolist()
    by_length = {}
    for tokens, _ in map(encoder.read, chosen):
        by_length.setdefault(len(tokens), []).append(tokens)
    blocks = [
        block
        for length, rows in sorted(by_length.items())
        for block in torch.tensor(rows).split(BLOCK_TOKENS // length)
    ]
    job, ours = partial(Client.features, inputs=chosen), partial(encoder.encode, blocks[0].tolist())
    return Work(count, "float32", job, Bare(forward, encoder.network), blocks, ours)


# Each one's encoder, and how much of it makes a job of two or three seconds.
WORKS = {
    "features": ("photo-small", features, 128),
    "features-224": ("photo-224", features, 32),
    "draws": ("photo-small", draws, 192),
    "views": ("photo-layers", views, 192),
    "words": ("text-small", words, 5000),
}


def peers_of(work, file):
    """Each peer, as a function from a block to its features."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO then takes a stub, and reports nothing
    import openvino

    shapes_vary = len({block.shape for block in work.blocks}) > 1
    axes = {"inputs": [0, 1]} if shapes_vary else None
    with warnings.catch_warnings(action="ignore"):
        arguments = work.network.eval(), (work.blocks[0],), file
        torch.onnx.export(*arguments, input_names=["inputs"], dynamic_axes=axes, dynamo=False)
    settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    settings["INFERENCE_PRECISION_HINT"] = {"float32": "f32", "bfloat16": "bf16"}[work.precision]
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    peers = {"OpenVINO": lambda block: compiled(block.numpy())[0]}
    if work.precision == "float32":
        session = open_session(file.read_bytes(), threads=1)
        peers["onnxruntime"] = lambda block: session.run(None, {"inputs": block.numpy()})[0]
    return peers


def seconds_of(action):
    started = time.process_time()
    action()
    return time.process_time() - started


def service_seconds(stack, client):
    """So far: of all parts, and of the runners alone, which is what is billed."""
    return np.array([cpu_seconds(stack).total(), client.account().quotas.seconds.used])


def compare(name, work, job, clock, folder, rounds):
    peers, ours = peers_of(work, folder / "network.onnx"), np.asarray(work.ours())
    differences = [np.linalg.norm(peer(work.blocks[0]) - ours) for peer in peers.values()]
    job()  # loads the encoder
    service, seconds = [], {side: [] for side in peers}
    for _ in range(rounds):
        before = clock()
        job()
        service.append(clock() - before)
        for side, peer in peers.items():
            seconds[side].append(seconds_of(partial(list, map(peer, work.blocks))))
    fastest = min(seconds.values(), key=median)
    seconds["ours"], billed = np.transpose(service)
    each = {side: f"{median(taken) / work.count * 1e3:.3g} ms" for side, taken in seconds.items()}
    print_row(
        name,
        work.precision,
        *(each.get(side, "") for side in ("ours", "OpenVINO", "onnxruntime")),
        *(spread(taken / fastest) for taken in (seconds["ours"], billed)),
        f"{max(differences) / np.linalg.norm(ours):.0e}",
    )


def spread(ratios):
    return f"{median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def noise_rates(count=512, shape=(3, 112, 112)):
    images = torch.zeros(8, *shape, dtype=torch.float64)
    blocks = [list(fresh_draws(len(images))) for _ in range(count // len(images))]
    random = np.random.default_rng()
    for name, make in {
        "NumPy's normal": lambda keys: [random.normal(0, SIGMA, shape) for _ in keys],
        "Our noisy copies": lambda keys: noisy_copies(images, keys, SIGMA),
        "The processor's part beside a GPU": lambda keys: random_words(keys, images[0].numel()),
    }.items():
        seconds = sum(seconds_of(partial(make, keys)) for keys in blocks)
        print(f"{name}: {count / seconds:,.0f} draws a second, on one thread")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(WORKS), help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    noise_rates()
    sides, ratios = ("Ours", "OpenVINO", "onnxruntime"), ("Ratio", "Of billed time")
    print_row("Work", "Precision", *sides, *ratios, "Features differ by")
    print_row(*["---"] * 8)
    with tempfile.TemporaryDirectory() as folder, running_stack(Path(folder), True) as stack:

        @cache
        def served(name):
            register(stack.database, name, prepared := READY_MADE[name].prepare())
            return prepared.content

        client = Client(stack.url, stack.key("alice"))
        clock = partial(service_seconds, stack, client)
        for name in arguments.works:
            encoder, make, count = WORKS[name]
            work = make(load_encoder(served(encoder)), count)
            job = partial(work.job, client, encoder=encoder)
            compare(name, work, job, clock, stack.home, arguments.rounds)


if __name__ == "__main__":
    main()
