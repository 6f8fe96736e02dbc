"""The small-gain test: a bound on how far features move, given a range for each ReLU's slope.

A ReLU's change is `c dz + sqrt(h) p / t` for some p with |p| <= |q|, where `q = t sqrt(h) dz`.
M maps (input change, every p) to (g times the feature change, every q). docs/bounds.md has
the argument that turns a bound on |M| into one on the features.

|M| is proven by Lanczos steps from a random start. The k-th Lanczos vector is p_k(A) v for a known
polynomial p_k, and has length 1. So wherever p_k is huge, A can have an eigenvalue only if the
start v all but misses its eigenvector (van Dorsselaer, Hochstenbach and van der Vorst, 1999).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from models.image.f2iperturb.slopes import Slopes
from reaas.bounds import Add, AffineLayer, Graph, Shape
from reaas.bounds.norms import TINY, lengths

# From a ReLU and the vectors that reach it, what to add to them after the centres.
AtRelu = Callable[[int, Tensor], Tensor]

FAILURE_PROBABILITY = 1e-13
# What is proven is the top Ritz value over 1 - EPS.
EPS = 0.01
# Gaussian vectors that run as one. Two miss an eigenvector by far more than any rounding error.
STARTS = 2
# The chance that both together have less than this along one direction is below its square over 2.
LEAST_SHARE = math.sqrt(2 * FAILURE_PROBABILITY)
_CHECK_EVERY = 3

# Multiplies operators x vectors x size by each operator's M^T M.
Gram = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Multipliers:
    """Any positive values are sound. By ReLU, t is images x 1 x neurons; g is images x 1 x 1."""

    t: dict[int, Tensor]
    g: Tensor


@dataclass(frozen=True)
class Gains:
    """For each image and a change d: |dy| <= |d| / features, and every |q_k| <= |d| / layers."""

    features: np.ndarray
    layers: np.ndarray


class SmallGain:
    """An M for each image of the batch `like`. `stretch` is a symmetric map ahead of the graph.

    Vectors are images x vectors x neurons, channels last. No image's are mixed with another's.
    """

    def __init__(
        self,
        graph: Graph,
        slopes: dict[int, Slopes],
        like: Tensor,
        stretch: Callable[[Tensor], Tensor] = lambda x: x,
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        self.graph, self.like, self.stretch, self.checkpoint = graph, like, stretch, checkpoint
        self.centres = {at: self.flat(slope.centre).to(like) for at, slope in slopes.items()}
        self.half_widths = {
            at: self.flat(slope.half_width).to(like) for at, slope in slopes.items()
        }
        self.sizes = [graph.sizes[value] for value in (0, *slopes)]

    def flat(self, batch: Tensor) -> Tensor:
        return batch.movedim(1, -1).reshape(self.like.shape[0], -1, batch.shape[1:].numel())

    def forward(self, steps: Tensor, stray: AtRelu) -> Tensor:
        """The features' change, when each ReLU's is `c dz + stray(relu, dz)`."""
        self.checkpoint()
        changes = [self.stretch(shaped(steps, self.graph.input_shape))]
        for value, (layer, inputs) in self.graph.numbered():
            change = changes[inputs[0]]
            if isinstance(layer, AffineLayer):
                change = layer.linear(change)
            elif isinstance(layer, Add):
                change = change + changes[inputs[1]]
            else:
                change = self._across(value, change, stray)
            changes.append(change)
        return self.flat(changes[-1])

    def transpose(self, forms: Tensor, tap: AtRelu) -> Tensor:
        """Carry forms of the features to the input. `tap` adds a form of each ReLU's dz."""
        graph = self.graph
        pending = {graph.output: shaped(forms, graph.shapes[-1])}
        for value, (layer, inputs) in reversed(list(graph.numbered())):
            form = pending.pop(value)
            if isinstance(layer, AffineLayer):
                form = layer.transpose(form, graph.shapes[inputs[0]])
            elif not isinstance(layer, Add):
                form = self._across(value, form, tap)
            for source in inputs:
                pending[source] = pending[source] + form if source in pending else form
        return self.flat(self.stretch(pending[0]))

    def gram(self, multipliers: Multipliers) -> Gram:
        """M^T M."""
        t = {at: values.to(self.like) for at, values in multipliers.t.items()}
        into = {at: h.sqrt() / t[at] for at, h in self.half_widths.items()}
        out_and_back = {at: h * t[at] ** 2 for at, h in self.half_widths.items()}
        g = multipliers.g.to(self.like)

        def multiply(x: Tensor) -> Tensor:
            steps, *parts = x.split(self.sizes, dim=2)
            held = dict(zip(into, parts, strict=True))

            def stray(at: int, dz: Tensor) -> Tensor:
                p, held[at] = held[at], dz
                return p * into[at]

            def tap(at: int, form: Tensor) -> Tensor:
                dz, held[at] = held[at], form * into[at]
                return dz * out_and_back[at]

            first = self.transpose(self.forward(steps, stray) * g**2, tap)
            return torch.cat([first, *held.values()], dim=2)

        return multiply

    def proven_gains(self, multipliers: Multipliers) -> Gains:
        """The graph is in float64. Where M overflows, both gains are 0."""
        count, device = len(self.like), self.like.device
        norms = proven_norms(self.gram(multipliers), count, sum(self.sizes), device)
        # Above 1, the norm counts once for the input and once more for each ReLU layer.
        layers = np.maximum(norms, 1) ** -float(len(self.centres))
        g = multipliers.g.flatten().double().cpu().numpy()
        with np.errstate(invalid="ignore"):
            return Gains(np.nan_to_num(g * layers / np.maximum(norms, 1e-6)), layers)

    def _across(self, value: int, batch: Tensor, at_relu: AtRelu) -> Tensor:
        vectors = self.flat(batch)
        found = at_relu(value, vectors).addcmul_(self.centres[value], vectors)
        return shaped(found, self.graph.shapes[value])


def shaped(vectors: Tensor, shape: Shape) -> Tensor:
    """As a batch of the graph's own values."""
    return vectors.reshape(-1, *shape[1:], shape[0]).movedim(-1, 1)


def proven_norms(gram: Gram, count: int, size: int, device: torch.device) -> np.ndarray:
    """Each |M| is at most this, except with FAILURE_PROBABILITY. Infinite if M overflows."""
    # Fresh entropy, drawn after M is fixed. torch's CPU generator keeps only 32 bits of a seed.
    starts = np.random.default_rng().standard_normal((count, STARTS, size))
    return np.sqrt(eigenvalue_bounds(gram, torch.from_numpy(starts).to(device)))


def proof_steps(size: int) -> int:
    """About how many steps the hardest spectrum takes."""
    return math.ceil(math.log(4 * math.sqrt(STARTS * size) / LEAST_SHARE) / (2 * math.sqrt(EPS)))


def eigenvalue_bounds(gram: Gram, starts: Tensor) -> np.ndarray:
    """Bounds every eigenvalue whose eigenvector has LEAST_SHARE or more of its `starts`."""
    vector, bounds = starts.flatten(1), np.full(len(starts), np.inf)
    beta = lengths(vector)[:, None]
    # Half of the share is left for rounding errors.
    needed = (2 * beta[:, 0] / LEAST_SHARE).log().cpu().numpy()
    previous, alphas, betas = torch.zeros_like(vector), [], []
    for step in range(1, 3 * proof_steps(starts.shape[2])):
        current = vector / beta
        vector = gram(current.view_as(starts)).flatten(1).addcmul_(beta, previous, value=-1)
        alpha = torch.linalg.vecdot(vector, current)[:, None]
        beta = lengths(vector.addcmul_(alpha, current, value=-1))[:, None].clamp(min=TINY)
        previous = current
        alphas.append(alpha)
        betas.append(beta)
        if step % _CHECK_EVERY == 0:
            diagonals = torch.cat(alphas, dim=1).cpu().numpy()
            besides = torch.cat(betas, dim=1).cpu().numpy()
            running = np.isinf(bounds) & np.isfinite(diagonals + besides).all(axis=1)
            for run in np.flatnonzero(running):
                bounds[run] = _bound(diagonals[run], besides[run], needed[run])
            if np.isfinite(bounds[running]).all():
                break
    return bounds


def _bound(alphas: np.ndarray, betas: np.ndarray, needed: float) -> float:
    """A little above the top Ritz value, if the logarithm of p_k has reached `needed` there."""
    ritz_values = np.linalg.eigvalsh(np.diag(alphas) + np.diag(betas[:-1], -1))
    # Below the floor, products have lost their digits to underflow.
    bound = max(ritz_values[-1] / (1 - EPS), 1e-280)
    return bound if np.log(bound - ritz_values).sum() - np.log(betas).sum() > needed else math.inf
