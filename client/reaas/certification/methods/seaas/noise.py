"""Gaussian noise on pixels: training a head under it, and smoothing a classifier with it.

The Feature-API takes only pixels in [0, 1], so a noisy image is clipped, and rounded to 8 bits.
Both count as steps of the base classifier, which may be any function, so the guarantee stands.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor

from reaas.bounds import Graph
from reaas.certification.fitting import Fit, Task
from reaas.certification.methods.bounds import mlp
from reaas.certification.methods.bounds.smoothing import certify_by_votes, clear_wins
from reaas.certification.methods.seaas import check_sigma
from reaas.errors import DataError

# From uint8 NHWC images to a row each, of features or of logits.
Network = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PixelNoise:
    """`block_values` is how many pixel values a network is given at once."""

    sigma: float
    random: np.random.Generator
    block_values: int
    device: torch.device | str = "cpu"

    def __post_init__(self) -> None:
        check_sigma(self.sigma)

    def certify(
        self, classifier: Network, pixels: np.ndarray, samples: int, alpha: float
    ) -> tuple[Tensor, Tensor]:
        return certify_by_votes(partial(self.votes, classifier, pixels), samples, self.sigma, alpha)

    def votes(self, classifier: Network, pixels: np.ndarray, samples: int) -> Tensor:
        """Images x classes. Images share their draws: each guarantee holds; failures correlate."""
        images, block = torch.tensor(pixels, device=self.device), self._block(pixels)
        counts = []
        for done in range(0, samples, block):
            draws = self._draws(min(block, samples - done), pixels)
            wins = []
            for group in images.split(block // len(draws)):
                logits = classifier(_eight_bits(group[:, None], draws).flatten(0, 1))
                wins.append(clear_wins(logits.T.unflatten(1, (len(group), -1))).T)
            counts.append(torch.cat(wins))
        return torch.stack(counts).sum(dim=0).cpu()

    def features(self, encoder: Network, stacks: Sequence[np.ndarray], noisy: bool) -> Tensor:
        """One query an image. Each gets a draw of its own."""
        rows = []
        for pixels in stacks:
            for block in torch.tensor(pixels, device=self.device).split(self._block(pixels)):
                draws = self._draws(len(block), pixels) if noisy else 0
                rows.append(encoder(_eight_bits(block, draws)).cpu())
        return torch.cat(rows)

    def _block(self, pixels: np.ndarray) -> int:
        return max(1, self.block_values // pixels[0].size)

    def _draws(self, count: int, pixels: np.ndarray) -> Tensor:
        draws = self.random.normal(0, 255 * self.sigma, (count, *pixels.shape[1:]))
        return torch.from_numpy(draws).to(self.device)


def train_under_noise(
    encoder: Network,
    stacks: Sequence[np.ndarray],
    labels: Sequence[str],
    noise: PixelNoise,
    copies: int = mlp.EPOCHS,
) -> tuple[Graph, list[str]]:
    """The paper's head and its classes, for `copies` queries an image; 0 trains on clean images.

    The default is a fresh noisy copy for every epoch. Only one copy's features are held at a time.
    """
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError("a head needs training inputs of at least two classes")
    task = Task.of(noise.features(encoder, stacks, noisy=copies > 0).numpy(), targets)
    steps, done = mlp.steps(task), count(1)
    renewals = {copy * steps // copies for copy in range(1, copies)}

    def renew_when_due() -> None:
        if next(done) in renewals:
            features = noise.features(encoder, stacks, noisy=True)
            task.x.copy_((features - task.mean) @ task.axes / task.spread)

    fit = Fit(task, steps, torch.Generator().manual_seed(0), renew_when_due)
    return mlp.fit_mlp(fit, None), classes.tolist()


def _eight_bits(images: Tensor, draws: Tensor | int) -> Tensor:
    levels = images.double() if images.dtype == torch.uint8 else 255 * images.double()
    return (levels + draws).round_().clamp_(0, 255).byte()
