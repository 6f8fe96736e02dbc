"""Tiny random encoders, and the exact least margin by mixed-integer programming."""

from itertools import count

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp

from models.image.encoder import ImageEncoder
from models.image.rvcl.answers import Wanted, certified_radii_of_each
from models.image.rvcl.attack import attack_radii_of_each
from models.image.rvcl.claims import Claims
from models.image.rvcl.search import Budget
from reaas.bounds import Add, Conv, Flatten, Graph, Linear, MaxMin, MaxPool, Node, ReLU, Shift


def steps(allowed):
    """A budget in steps of the search, so that a busy machine changes nothing."""
    return Budget(clock=count().__next__).within(allowed)


def random_weights(seed):
    generator = torch.Generator().manual_seed(seed)

    def weights(*shape):
        scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.2
        return torch.randn(*shape, generator=generator, dtype=torch.float64) * scale

    return weights


def tiny_encoder(kind, seed=0):
    """`dense` and `convolutional` are chains of ReLUs; `mixed` has every other kind of layer."""
    w = random_weights(seed)
    if kind == "dense":
        layers = [Flatten(), Linear(w(8, 4), w(8)), ReLU(), Linear(w(8, 8), w(8)), ReLU()]
        layers += [Linear(w(6, 8), w(6)), ReLU(), Linear(w(3, 6), w(3))]
        return ImageEncoder(Graph.chain((1, 2, 2), layers), (0.5,), (0.25,))
    if kind == "convolutional":
        layers = [Conv(w(2, 3, 3, 3), w(2), 2, (0, 1, 1, 0)), ReLU()]
        layers += [Conv(w(2, 2, 2, 2), w(2)), ReLU(), Flatten(), Linear(w(4, 8), w(4))]
        return ImageEncoder(Graph.chain((3, 6, 6), layers), (0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
    layers = [Conv(w(4, 3, 3, 3), w(4), padding=1), MaxMin(), Conv(w(4, 4, 3, 3), w(4), padding=1)]
    layers += [ReLU(), Add(), MaxPool(2, 2), Shift(((0, 1), (1, 0))), Flatten(), Linear(w(4, 64))]
    nodes = [
        Node(layer, (2, 4) if isinstance(layer, Add) else (i,)) for i, layer in enumerate(layers)
    ]
    return ImageEncoder(Graph((3, 8, 8), tuple(nodes)), (0.5,), (0.3,))


def random_pairs(encoder, seed=0, shape=None, negatives=1):
    """Some pixels lie at 0 or 1, so that the box is clipped."""
    channels, height, width = encoder.graph.input_shape
    shape = (1 + negatives, *(shape or (height, width, channels)))
    images = np.random.default_rng(seed).uniform(-0.1, 1.1, shape).clip(0, 1)
    return Claims.of_pairs(encoder, images[0], encoder.exact_features(images[1:]))


def exact_margin(claims, epsilon):
    """The least margin of the first claim on a chain of ReLUs, using none of the bound engine."""
    graph = claims.encoder.graph.after(claims.front.layers(), claims.front.source)
    pixels = claims.image.flatten().numpy()
    low, high = list((pixels - epsilon).clip(0, 1)), list((pixels + epsilon).clip(0, 1))
    relus = [value for value, node in graph.numbered() if isinstance(node.layer, ReLU)]
    size = len(pixels) + 2 * sum(graph.sizes[value] for value in relus)
    whole, rows, tops = np.zeros(size), [], []
    # Each value as an affine function of the program's variables.
    matrix, offset = np.eye(len(pixels), size), np.zeros(len(pixels))
    for value, (layer, _) in graph.numbered():
        if value not in relus:
            points = torch.tensor(np.vstack([matrix.T + offset, offset]))
            images = layer.forward(points.view(-1, *graph.shapes[value - 1])).flatten(1).numpy()
            matrix, offset = (images[:-1] - images[-1]).T, images[-1]
            continue
        outputs = []
        for z, bias in zip(matrix, offset, strict=True):
            big = np.abs(z[: len(low)]) @ np.maximum(np.abs(low), np.abs(high)) + abs(bias)
            output, on = np.eye(size)[len(low) : len(low) + 2]
            rows += [z - output, output - z + big * on, output - big * on]
            tops += [-bias, big + bias, 0]
            whole += on
            low, high = [*low, 0, 0], [*high, big, 1]
            outputs.append(output)
        matrix, offset = np.array(outputs), np.zeros(len(outputs))
    row = claims.rows[0].numpy()
    solution = milp(
        row @ matrix,
        constraints=LinearConstraint(np.array(rows), ub=tops),
        integrality=whole,
        bounds=Bounds(low, high),
        options={"mip_rel_gap": 1e-9},
    )
    assert solution.success
    return solution.fun + row @ offset + float(claims.offsets[0])


def shifted(claims, by):
    return Claims(claims.encoder, claims.pixels, claims.rows, claims.offsets + by)


def attack_radii(claims, budget):
    return attack_radii_of_each([claims], budget)[0]


def certified_radii(claims, groups, verifier, budget, ceilings=()):
    return certified_radii_of_each([Wanted(claims, groups, ceilings)], verifier, budget)[0]
