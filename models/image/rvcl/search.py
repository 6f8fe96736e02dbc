"""How long a search may go on, and projected Adam for the free parameters of a bound.

Any values in those parameters' range are sound.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

_MOMENTUM, _MEMORY = 0.75, 0.95
_LAST_RATE = 0.05  # of the first
# The weight of a bound that is below 0 already, beside those that are not.
_PASSED = 0.1


class Exhausted(Exception):
    """The search has run out of time or would not fit in memory. What it proved so far stands."""


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf
    checkpoint: Callable[[], None] = lambda: None
    clock: Callable[[], float] = time.monotonic

    def within(self, seconds: float) -> "Budget":
        return replace(self, deadline=min(self.deadline, self.clock() + seconds))

    def share(self, parts: float) -> "Budget":
        """One of `parts` equal parts of what is left."""
        return self.within((self.deadline - self.clock()) / parts)

    @property
    def spent(self) -> bool:
        return self.clock() >= self.deadline

    def check(self) -> None:
        self.checkpoint()
        if self.spent:
            raise Exhausted


def proofs(
    bounds: Callable[[torch.dtype], Tensor],
    shares: Sequence[Tensor],
    steps: int,
    budget: Budget,
    rate: float = 0.25,
    patience: int = 1,
) -> set[int]:
    """Lower several bounds together while time lasts. Gives those that got below 0 in float64.

    Float64 is dear, so a bound that passes in float32 waits up to `patience` steps for the others.
    """
    proven: set[int] = set()
    waited = 0

    def excesses() -> Tensor:
        values = F.leaky_relu(bounds(torch.float32), _PASSED)
        return values.index_fill(0, values.new_tensor([*proven], dtype=torch.long), 0)

    def confirm() -> None:
        proven.update((bounds(torch.float64) < 0).nonzero()[:, 0].tolist())

    with suppress(Exhausted):
        for values in descend(excesses, shares, steps, budget, rate):
            passing = int((values < 0).sum())
            waited = waited + 1 if passing else 0
            if waited == patience or passing + len(proven) == len(values):
                confirm()
                waited = 0
            if len(proven) == len(values):
                break
    if waited:
        confirm()
    return proven


def descend(
    bound: Callable[[], Tensor],
    shares: Sequence[Tensor],
    steps: int,
    budget: Budget,
    rate: float = 0.25,
    weights: Sequence[Tensor] = (),
) -> Iterator[Tensor]:
    """Lower `bound()` by moving `shares` within [0, 1] and `weights` above 0, in place.

    Each value is yielded while the parameters that gave it are still in place.
    """
    parameters = [parameter.requires_grad_() for parameter in (*shares, *weights)]
    moments = [
        (torch.zeros_like(parameter), torch.zeros_like(parameter)) for parameter in parameters
    ]
    for step in range(1, steps + 1):
        budget.check()
        with torch.enable_grad():
            value = bound()
            total = value.sum()
        yield value.detach()
        if not total.requires_grad:
            return
        gradients = torch.autograd.grad(total, parameters, materialize_grads=True)
        size = rate * _LAST_RATE ** ((step - 1) / steps)
        size *= (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
        for index, (gradient, (mean, square)) in enumerate(zip(gradients, moments, strict=True)):
            mean.lerp_(gradient, 1 - _MOMENTUM)
            # The floor keeps the squares clear of denormal numbers, which are slow.
            square.mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY).clamp_(min=1e-30)
            moved = parameters[index].detach().addcdiv_(mean, square.sqrt(), value=-size)
            moved.nan_to_num_(0).clamp_(0, 1 if index < len(shares) else None)
