"""The `lipschitz` and `linear` heads, trained on the very radii that `margin` certifies."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reaas.bounds import Graph, Layer, Linear, MaxMin
from reaas.certification.fitting import Fit, Task
from reaas.certification.methods.bounds.orthogonal import OrthogonalDescent, OrthogonalStack, turn

DEPTH = 3
WIDTHS = (32, 256)  # the least and the most
BATCH = 512
ROW_RATE = 0.01
LOGIT_MARGIN = 2.0
# These suit this many training inputs. With more, a head overfits less, so it gets a higher rate
# and less noise, by up to `MOST_BOLDNESS` times. The noise is a share of the features' spread.
FEW_INPUTS, TURN_RATE, NOISE, MOST_BOLDNESS = 4000, 0.04, 0.3, 3
# What the layers see. Rates were tuned at this spread.
INPUT_SPREAD = 10.0
LEAST_SPREAD = 1e-6  # of the whole, along one axis. Less is rounding.


def steps(task: Task) -> int:
    return min(1200, 100 + len(task.y) // 25)


class _LastLayer(nn.Module):
    def __init__(self, fit: Fit, width: int) -> None:
        super().__init__()
        rows = fit.noise(torch.empty(fit.task.class_count, width))
        self.rows = nn.Parameter(F.normalize(rows))
        self.bias = nn.Parameter(torch.zeros(len(rows)))
        self._weights = fit.task.weights

    def loss(self, hidden: Tensor, y: Tensor, temperature: float) -> Tensor:
        """Cross-entropy on each other class's signed distance, so that no scaling can lower it."""
        logits = F.linear(hidden, self.rows, self.bias)
        gram = self.rows @ self.rows.T
        distances = (gram.diagonal()[:, None] + gram.diagonal() - 2 * gram).clamp(min=1e-6).sqrt()
        true = F.one_hot(y, len(self.rows))
        radii = (logits.gather(1, y[:, None]) - logits) / distances[y] * (1 - true)
        scores = -radii / (temperature * INPUT_SPREAD) - LOGIT_MARGIN * true
        return F.cross_entropy(scores, y, self._weights)


def fit_linear(fit: Fit, temperature: float | None) -> Graph:
    assert temperature
    last = _LastLayer(fit, fit.task.x.shape[1])
    # From the nearest-mean classifier, since a row cannot turn through its neighbour.
    members = F.one_hot(fit.task.y, fit.task.class_count).float()
    means = members.T @ fit.task.x * INPUT_SPREAD / members.sum(dim=0).clamp(min=1)[:, None]
    size = float(means.norm(dim=1).mean()) + 1e-6
    last.rows.data, last.bias.data = means / size, -means.square().sum(dim=1) / (2 * size)
    # Weight where no input varies would shrink every radius, which the loss may like.
    varies = fit.task.x.std(dim=0) > LEAST_SPREAD
    last.rows.register_hook(lambda gradient: gradient * varies)
    optimizer = torch.optim.Adam(last.parameters(), 3 * ROW_RATE, (0.9, 0.99))
    fit.descend(lambda x, y: last.loss(x * INPUT_SPREAD, y, temperature), [optimizer], 4 * BATCH)
    return fit.task.graph(Linear(last.rows * INPUT_SPREAD, last.bias))


def fit_lipschitz(fit: Fit, temperature: float | None) -> Graph:
    assert temperature
    dimension = fit.task.x.shape[1]
    width = min(max(dimension + dimension % 2, WIDTHS[0]), WIDTHS[1])
    stack, last = OrthogonalStack(dimension, width, DEPTH, fit.generator), _LastLayer(fit, width)
    # The leading principal axes start on the channels that the fold leaves alone.
    stack.entry.data[0] = torch.eye(width, dimension)
    boldness = min(max(1, len(fit.task.y) / FEW_INPUTS) ** 0.5, MOST_BOLDNESS)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        noisy = x + NOISE / boldness / dimension**0.5 * fit.noise(x)
        return last.loss(stack(noisy * INPUT_SPREAD), y, temperature)

    adam = torch.optim.Adam([stack.biases, *last.parameters()], ROW_RATE, (0.9, 0.99))
    fit.descend(loss, [OrthogonalDescent(stack.matrices(), TURN_RATE * boldness), adam], BATCH)
    (weight, bias), *hidden = stack.export()
    rest: list[Layer] = [MaxMin()]
    for layer in hidden:
        rest += [Linear(*layer), MaxMin()]
    rest.append(Linear(turn(last.rows.double()), last.bias))
    return fit.task.graph(Linear(weight * INPUT_SPREAD, bias), rest)
