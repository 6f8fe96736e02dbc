"""What to say after a weak run."""

import numpy as np

from reaas.certification.methods.certifier import Certifier
from reaas.certification.outcome import Outcome
from reaas.sdk.client import Client

_WEAK_ACCURACY = 0.8
_LEAST_SIDE = 48  # on thumbnails, a pretrained encoder loses most of its lead to the noise
_READY_MADE = {"image": "photo-small", "text": "text-small"}


def better_encoder(client: Client, certifier: Certifier, outcome: Outcome) -> list[str]:
    """One line, if a small encoder did poorly and the run was not free to choose another."""
    used, sides = certifier.encoder, outcome.answers.column("width")
    is_weak = outcome.test.labels is not None and outcome.counted.mean() < _WEAK_ACCURACY
    if not is_weak or not used.methods or certifier.options.radius is not None:
        return []
    if np.count_nonzero(sides < _LEAST_SIDE) > len(sides) / 2:
        return []
    pretrained = [it for it in client.encoders() if it.modality == used.modality and not it.methods]
    if pretrained:
        name = max(pretrained, key=lambda it: it.noise is not None).name
        return [
            f"{name} is served, and may be far more accurate: try --radius R without --encoder."
        ]
    return [
        "A pretrained encoder may be far more accurate: have the provider run `reaas-server "
        f"encoders pull {_READY_MADE[used.modality]}`, and then add --radius R."
    ]
