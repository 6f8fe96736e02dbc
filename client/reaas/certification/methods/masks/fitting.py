"""A linear head whose vote depends little on which part of an image is hidden.

It is a logistic regression on each image's worst view and rival. Its penalty is w' S w, where S is
the scatter within a class, with extra weight on that among one image's views, and a ridge that is
lightest on the features that tell classes apart.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from reaas.bounds import Graph, Linear
from reaas.certification.ridge import class_weights
from reaas.certification.threads import one_thread
from reaas.errors import DataError
from reaas.progress import Counter

_STEADINESS, _RIDGE, _PENALTY = 3.0, 1.0, 0.01
_LEAST_RELEVANCE = 0.05  # of the mean
_STEPS = 25
# What a vote must win by, in deviations of the lead among one image's views. It is for workers on
# different kinds of processor: they sum in different orders, which moved a lead by up to 0.16.
_MARGIN = 0.25


@one_thread()
def steady_head(
    features: np.ndarray, targets: np.ndarray, steps: Counter = lambda done: None
) -> tuple[Graph, float]:
    """The head and its margin. `features` are images x views x dimension."""
    x, y = torch.from_numpy(features), torch.from_numpy(targets)
    mean, deviation = x.mean(dim=(0, 1)), x.std(dim=(0, 1))
    if not deviation.max() > 1e-7 * mean.abs().max():
        raise DataError("every training input has the same features, so nothing can be learnt")
    deviation += 1e-3 * deviation.mean()
    x = (x - mean).div_(deviation)
    root = torch.linalg.cholesky(_scatter(x, y).double()).float()
    weight, bias = _regression(x, y, root, steps)
    gaps = _gaps(x @ weight + bias, y)
    leads = -gaps.scatter(2, y[:, None, None].expand(-1, x.shape[1], 1), -torch.inf).amax(dim=2)
    margin = _MARGIN * float(leads.var(dim=1).mean().sqrt()) + 1e-9
    weight = (weight.double().T / deviation).contiguous()
    return Graph.chain(mean.shape, [Linear(weight, bias - weight @ mean.double())]), margin


def _scatter(x: Tensor, y: Tensor) -> Tensor:
    images = x.mean(dim=1)
    centres = torch.stack([images[y == label].mean(dim=0) for label in range(int(y.max()) + 1)])
    residuals = images - centres[y]
    across = residuals.T @ residuals / len(images)
    residuals = (x - images[:, None]).flatten(0, 1)
    within = residuals.T @ residuals / (len(residuals) - len(images))
    relevance = centres.var(dim=0) / (across.diagonal() + within.diagonal() + 1e-6) + 1e-12
    scatter = across.add_(within, alpha=_STEADINESS)
    scatter.diagonal().add_(_RIDGE / (relevance / relevance.mean() + _LEAST_RELEVANCE))
    return scatter


def _regression(x: Tensor, y: Tensor, root: Tensor, steps: Counter) -> tuple[Tensor, Tensor]:
    """With S = root root', it fits u = root' w: there the loss is well conditioned."""
    classes = int(y.max()) + 1
    weights = torch.from_numpy(class_weights(y.numpy(), classes)).float()[y]
    turned = torch.zeros(x.shape[2], classes, requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [turned, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def weight() -> Tensor:
        return torch.linalg.solve_triangular(root.T, turned, upper=True)

    done = itertools.count()

    def loss() -> Tensor:
        steps(next(done))
        optimizer.zero_grad()
        worst = _gaps(x @ weight() + bias, y).flatten(1).logsumexp(dim=1)
        total = worst @ weights / weights.sum() + _PENALTY * turned.square().sum() / 2
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return weight().detach(), bias.detach()


def _gaps(logits: Tensor, y: Tensor) -> Tensor:
    """Images x views x classes: each logit less that of the image's own class."""
    return logits - logits.take_along_dim(y[:, None, None], dim=2)
