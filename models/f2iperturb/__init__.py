"""F2IPerturb: an L2 radius in the client's pixels within which the features move less than R_F."""

from collections.abc import Callable

import numpy as np

from models.f2iperturb.crown import crown_radii
from models.f2iperturb.lipschitz import lipschitz_radii
from models.f2iperturb.queries import LARGEST, Certified, Queries

__all__ = ["METHODS", "Certified", "Queries", "f2iperturb"]

METHODS: dict[str, Callable[[Queries], Certified]] = {
    "lipschitz": lipschitz_radii,
    "crown": crown_radii,
}


def f2iperturb(queries: Queries, method: str) -> Certified:
    certified = METHODS[method](queries)
    radii = np.minimum(np.nan_to_num(certified.radii), LARGEST) * (1 - 1e-9)
    return Certified(radii, certified.failure_probability)
