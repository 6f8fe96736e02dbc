"""SEaaS, the paper's baseline: noise on the pixels, with every noisy image a query.

`reaas certify` does not offer it: its bill is so large that its own command asks first.
"""

import math
from dataclasses import dataclass

from reaas.certification.methods.bounds import check_sampling
from reaas.certification.options import MethodOptions, flag
from reaas.errors import OptionError


@dataclass(frozen=True)
class Options(MethodOptions):
    names, threats = ("seaas",), ("l2",)

    sigma: float = flag(float, "Of the noise, on pixels in [0, 1].", 0.25)
    samples: int = flag(int, "Noisy copies of a test input, a query each.", 100_000)
    alpha: float = flag(float, "The chance that a radius is wrong.", 0.001)
    training_noise: bool = flag(bool, "25 queries a training input, or else 1.", True)

    def __post_init__(self) -> None:
        check_sigma(self.sigma)
        check_sampling(self.samples, self.alpha)


def check_sigma(sigma: float) -> None:
    if not 0 < sigma < math.inf:
        raise OptionError("sigma", f"must be above 0, not {sigma}")
