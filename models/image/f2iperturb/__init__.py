"""F2IPerturb: an L2 radius in the client's pixels within which the features move less than R_F."""

from collections.abc import Callable

import numpy as np

from models.image.f2iperturb.attack import attack_radii
from models.image.f2iperturb.costs import method_seconds
from models.image.f2iperturb.crown import at_least_crown, crown_radii
from models.image.f2iperturb.lipschitz import lipschitz_radii, local_radii
from models.image.f2iperturb.lirpa import lirpa_radii
from models.image.f2iperturb.queries import LARGEST, Certified, Queries

__all__ = ["METHODS", "Certified", "Queries", "attack_radii", "f2iperturb"]


def best_radii(queries: Queries) -> Certified:
    """The largest of our own methods that the encoder offers. `local` includes `lipschitz`."""
    offered = method_seconds(queries.encoder)
    found = local_radii(queries) if "local" in offered else lipschitz_radii(queries)
    if "crown" not in offered:
        return found
    return Certified(at_least_crown(queries, found.radii), found.failure_probability)


METHODS: dict[str, Callable[[Queries], Certified]] = {
    "lipschitz": lipschitz_radii,
    "local": local_radii,
    "crown": crown_radii,
    "best": best_radii,
    "auto_lirpa": lirpa_radii,
}


def f2iperturb(queries: Queries, method: str) -> Certified:
    certified = METHODS[method](queries)
    # An infinite radius may be an overflow, so it proves nothing.
    radii = np.minimum(np.nan_to_num(certified.radii, posinf=0), LARGEST) * (1 - 1e-9)
    return Certified(radii, certified.failure_probability)
