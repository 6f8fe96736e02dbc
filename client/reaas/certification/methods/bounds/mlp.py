"""The paper's head: two hidden ReLU layers, trained plainly or under Gaussian noise."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reaas.bounds import Graph, Linear, ReLU
from reaas.certification.fitting import Fit, Task

WIDTH = 256
EPOCHS = 25
RATE = 0.06
BATCH = 512
LEAST_STEPS = 200  # 25 epochs of a small data set are too few
INPUT_SPREAD = 8.0  # what the first layer sees, which suits the paper's rate


def steps(task: Task) -> int:
    return max(LEAST_STEPS, EPOCHS * len(task.y) // BATCH)


def fit_mlp(fit: Fit, sigma: float | None) -> Graph:
    """`sigma` is a share of the features' spread. Every batch gets fresh noise."""
    sizes = (fit.task.x.shape[1], WIDTH, WIDTH, fit.task.class_count)
    weights = [
        nn.Parameter(fit.noise(torch.empty(after, before)) / math.sqrt(max(before, WIDTH)))
        for before, after in pairwise(sizes)
    ]
    biases = [nn.Parameter(torch.zeros(size)) for size in sizes[1:]]

    def layers() -> tuple[Linear, ReLU, Linear, ReLU, Linear]:
        first, second, last = map(Linear, [weights[0] * INPUT_SPREAD, *weights[1:]], biases)
        return first, ReLU(), second, ReLU(), last

    def loss(x: Tensor, y: Tensor) -> Tensor:
        noisy = x + sigma * fit.noise(x) if sigma else x
        return F.cross_entropy(
            Graph.chain(x.shape[1:], layers()).forward(noisy), y, fit.task.weights
        )

    optimizer = torch.optim.SGD([*weights, *biases], RATE, momentum=0.9, weight_decay=5e-4)
    fit.descend(loss, [optimizer], BATCH)
    first, *rest = layers()
    return fit.task.graph(first, rest)
