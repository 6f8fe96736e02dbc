"""A linear head whose vote depends little on which part of an image is hidden."""

import numpy as np
import torch

from reaas.bounds import Graph, Linear
from reaas.certification.threads import one_thread
from reaas.errors import DataError

_STEADINESS = 4.0
_RIDGE = 0.5


@one_thread()
def steady_head(features: np.ndarray, targets: np.ndarray) -> Graph:
    """A linear discriminant. `features` are images x views x dimension."""
    x, y = torch.from_numpy(features), torch.from_numpy(targets)
    mean, deviation = x.mean(dim=(0, 1)), x.std(dim=(0, 1))
    if not deviation.max() > 1e-7 * mean.abs().max():
        raise DataError("every training input has the same features, so nothing can be learnt")
    deviation += 1e-3 * deviation.mean()
    x = (x - mean) / deviation
    images = x.mean(dim=1)
    centres = torch.stack([images[y == label].mean(dim=0) for label in range(int(y.max()) + 1)])
    across, within = images - centres[y], (x - images[:, None]).flatten(0, 1)
    scatter = across.T @ across / len(across) + _STEADINESS * within.T @ within / len(within)
    scatter.diagonal().add_(_RIDGE)
    weight = torch.linalg.solve(scatter.double(), centres.double().T).T
    bias = -(weight * centres).sum(dim=1) / 2
    weight = weight / deviation
    return Graph.chain(mean.shape, [Linear(weight.contiguous(), bias - weight @ mean.double())])
