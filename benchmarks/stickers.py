"""A sticker head of `photo-layers` under attack, and beside PatchCleanser as it was published.

With REAAS_URL and REAAS_API_KEY of a service that has pulled `photo-layers`, and in RUN the --out
of `reaas certify --threat sticker` on that data:

    python -m benchmarks.stickers attack signs RUN --count 200
    python -m benchmarks.stickers published flowers RUN --count 6

`published` takes a run of `double-masks`. Its times are those of one thread of this process.
"""

import argparse
import csv
import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import reaas
from benchmarks.client_runs import print_row
from benchmarks.datasets import data_file
from models.files import load_encoder
from models.precision import Kernels
from models.ready import READY_MADE
from models.runners import ChunkRequest, run_chunk
from reaas.certification.head import parse_head
from reaas.certification.methods.masks import DOUBLE, MOST_MASKS
from reaas.certification.methods.masks.fitting import steady_head
from reaas.certification.methods.masks.grid import Grid
from reaas.certification.methods.masks.proof import by_double_masks
from reaas.certification.methods.masks.training import votes
from reaas.data import open_dataset, to_pixels
from reaas.schemas.classifiers import HEAD_FILE
from reaas.schemas.views import hidden_pixels

BATCH = 8
FIRST_STEP, LAST_STEP = 0.5, 0.1  # of a pixel's range


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["attack", "published"])
    parser.add_argument("dataset", help="flowers or signs")
    parser.add_argument("run", type=Path)
    parser.add_argument("--count", type=int, default=200, help="Test images, drawn at random")
    parser.add_argument("--steps", type=int, default=10, help="Of the attack")
    parser.add_argument("--training", type=int, default=200, help="Images, for `published`")
    parser.add_argument("--encoder-file", type=Path, help="Spares preparing photo-layers")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    encoder = load_encoder(arguments.encoder_file or READY_MADE["photo-layers"].prepare().content)
    head = parse_head((arguments.run / HEAD_FILE).read_bytes())
    grid = Grid(head.settings["radius"], head.settings["masks"], head.certifier == DOUBLE)
    {"attack": attack, "published": published}[arguments.what](arguments, encoder, head, grid)


def sample(name, count, among=None):
    """Some images, and their labels."""
    data = open_dataset(data_file(name))
    drawn = np.random.default_rng(0).permutation(among or len(data))[:count]
    chosen = data.select(sorted(drawn.tolist()))
    return np.stack([to_pixels(raw) for raw in chosen]), chosen.labels


def attack(arguments, encoder, head, grid):
    with (arguments.run / "results.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    proven = [i for i, row in enumerate(rows) if row["prediction"] == row["label"]]
    proven = [i for i in proven if float(rows[i]["radius"])]
    images, labels = sample(f"{arguments.dataset}-test", arguments.count, proven)
    targets = torch.tensor([head.classes.index(label) for label in labels])
    attacker, client = Attacker(encoder, grid.radius, arguments.steps), reaas.Client()

    def plain_labels(pixels):
        features = np.vstack(client.views(pixels, [[]], encoder=head.encoder_digest).views)
        return np.array(head.classes)[head.plain.logits(features).argmax(axis=1)]

    print_row("Head", "Right without a sticker", "Turned by one", "Declined", "Kept")
    plain = map(torch.tensor, (head.plain.weight, head.plain.bias))
    was_right = plain_labels(images) == labels
    kept = plain_labels(attacker.stickered(images, targets, *plain, [[]])) == labels
    print_row("plain", was_right.sum(), (was_right & ~kept).sum(), 0, (was_right & kept).sum())

    own = head.graph.nodes[0].layer
    stickered = attacker.stickered(images, targets, own.weight, own.bias, grid.masks)
    client.add_classifier("attacked", arguments.run)
    served = client.predict("attacked", stickered)
    assert not served.errors, served.failures()
    endings = Counter(
        "declined" if found is None else "kept" if found == label else "turned"
        for found, label in zip(served.labels, labels, strict=True)
    )
    print_row(
        head.certifier, len(images), *map(endings.__getitem__, ("turned", "declined", "kept"))
    )


class Attacker:
    """Knows the weights and the head. Takes signed gradient steps on the true class's lead."""

    def __init__(self, encoder, radius, steps):
        self._encoder, self._radius, self._steps = encoder, radius, steps
        self._network = encoder.published.network(encoder.device).bfloat16().requires_grad_(False)

    def stickered(self, images, targets, weight, bias, masks):
        """Each step is taken under one of the `masks`, drawn at random. An empty one hides none."""
        linear = weight.float(), bias.float()
        pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
        batches = zip(pixels.split(BATCH), targets.split(BATCH), strict=True)
        found = torch.cat([self._optimised(*batch, linear, masks) for batch in batches])
        return (255 * found).round().byte().permute(0, 2, 3, 1).numpy()

    def _optimised(self, images, targets, linear, masks):
        inside = self._places(images, self._gradient(images, targets, linear, [[]])[0])
        pattern, best = images.clone(), images.clone()
        least = torch.full((len(images),), math.inf)
        momentum = torch.zeros_like(images)
        for step in np.geomspace(FIRST_STEP, LAST_STEP, self._steps):
            gradient, leads = self._gradient(pattern, targets, linear, masks)
            best[leads < least], least = pattern[leads < least], least.minimum(leads)
            gradient = gradient * inside
            momentum = momentum / 2 + F.normalize(gradient.flatten(1)).view_as(gradient)
            pattern = (pattern - step * momentum.sign()).clamp(0, 1)
        return best.where((least < 0)[:, None, None, None], pattern)

    def _places(self, images, gradient):
        """Of every place, the one where a sticker takes most from the lead, to first order."""
        sides = [int(self._radius * length) for length in images.shape[2:]]
        gains = (gradient * (images - (gradient < 0).float())).sum(dim=1, keepdim=True)
        sums = F.avg_pool2d(gains, sides, stride=1)
        inside = torch.zeros_like(gains)
        for own, place in zip(inside, sums.flatten(1).argmax(dim=1).tolist(), strict=True):
            top, left = divmod(place, sums.shape[3])
            own[:, top : top + sides[0], left : left + sides[1]] = 1
        return inside

    def _gradient(self, images, targets, linear, masks):
        encoder, images = self._encoder, images.clone().requires_grad_()
        shown = torch.ones_like(images, dtype=torch.bool)
        for own, number in zip(shown, torch.randint(len(masks), (len(images),)), strict=True):
            if box := masks[number]:
                left, top, right, bottom = hidden_pixels(box, *images.shape[:1:-1])
                own[:, top:bottom, left:right] = False
        views = F.interpolate(
            images.where(shown, 0.5), encoder.input_shape[1:], mode="bilinear", antialias=True
        )
        with Kernels(encoder.device):
            features = encoder.read(self._network, encoder.normalised(views).bfloat16())[0]
        logits = F.linear(features, *linear)
        rivals = logits.scatter(1, targets[:, None], -math.inf).amax(dim=1)
        leads = logits.gather(1, targets[:, None])[:, 0] - rivals
        return torch.autograd.grad(leads.sum(), images)[0], leads.detach()


def published(arguments, encoder, head, grid):
    """Its head is trained as ours is, on two views of each of fewer images."""
    plain = replace(encoder, size=224, layers=None, pooling="cls", precision="float32")
    full, random = Grid(grid.radius, MOST_MASKS, True), np.random.default_rng(0)
    images, labels = sample(f"{arguments.dataset}-train", arguments.training)
    classes, targets = np.unique(labels, return_inverse=True)
    drawn = random.choice(len(full.views), (len(images), 2))
    features = [
        view_features(plain, full, image, [full.views[number] for number in numbers])
        for image, numbers in zip(images, drawn, strict=True)
    ]
    graph, margin = steady_head(np.stack(features), targets)
    theirs = replace(head, classes=classes.tolist(), graph=graph, settings={"margin": margin})
    images, labels = sample(f"{arguments.dataset}-test", arguments.count)
    single = replace(grid, has_pairs=False)
    view_features(encoder, single, images[0], single.views)  # loads the network
    print_row("Procedure", "Images", "Views of each", "Seconds for each", "Right", "Certified")
    for name, network, own_head, own_grid in (
        ("masks, every view", encoder, head, single),
        ("double-masks, every view", encoder, head, grid),
        ("published", plain, theirs, full),
    ):
        started = time.process_time()
        found = [view_features(network, own_grid, image, own_grid.views) for image in images]
        seconds = (time.process_time() - started) / len(images)
        scores = scored(own_head, own_grid, found, labels) if own_grid.has_pairs else ("", "")
        print_row(name, len(images), len(own_grid.views), f"{seconds:.2f}", *scores)


def view_features(encoder, grid, image, views):
    options = {"views": [grid.boxes(view) for view in views]}
    return run_chunk("views", encoder, ChunkRequest([image], [0], options)).features


def scored(head, grid, features, labels):
    """How many are right, and how many of those are certified."""
    right = []
    for rows, label in zip(features, labels, strict=True):
        table = dict(zip(grid.views, votes(head, rows), strict=True))
        verdict = by_double_masks(table, len(grid.masks))
        right += [verdict] if head.classes[verdict.label] == label else []
    return len(right), sum(verdict.is_certified for verdict in right)


if __name__ == "__main__":
    main()
