"""Which encoder would do better, and what to say after a weak run."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from reaas.certification.method import Method
from reaas.certification.methods import bounds
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Provider
from reaas.certification.threats import THREATS
from reaas.data import Dataset

if TYPE_CHECKING:
    from reaas.certification.head import Head

_WEAK_ACCURACY = 0.8
_LEAST_SIDE = 48  # on thumbnails, a pretrained encoder loses most of its lead to the noise
_READY_MADE = {"image": "photo-small", "text": "text-small"}
_READY_MADE_PREFIX = {"image": "photo-", "text": "text-"}
_LEAST_INPUTS = 20
_LEAST_GAIN = 0.25  # the share of a constant answer's errors that a useful head avoids


def first_choice(methods: Sequence[type[Method]], modality: str) -> str | None:
    """The ready-made encoder that suits these methods best. None has bounds."""
    for method in methods:
        takes_them = any(modality in THREATS[name].modalities for name in method.declared.threats)
        if takes_them and method.declared is not bounds.Options:
            names = [*method.preferred_encoders, _READY_MADE[modality]]
            return next(name for name in names if name.startswith(_READY_MADE_PREFIX[modality]))
    return None


def encoder_to_pull(client: Provider, method: Method) -> list[str]:
    """One line, if a new head must do without its method's first choice of encoder."""
    is_choosy = bool(method.preferred_encoders)
    first = first_choice([type(method)], method.encoder.modality) if is_choosy else None
    if first is None or method.saved or first in {encoder.name for encoder in client.encoders()}:
        return []
    return [
        f"Against {method.threat.name}, the first choice is {first}, which is not served: have "
        f"the provider run `reaas-server encoders pull {first}`."
    ]


def better_encoder(client: Provider, method: Method, outcome: Outcome) -> list[str]:
    """One line, if the best encoder is missing, or a small one did poorly and was tried alone."""
    if method.preferred_encoders:
        return encoder_to_pull(client, method)
    used, sides = method.encoder, outcome.answers.column("width")
    is_weak = outcome.test.labels is not None and outcome.counted.mean() < _WEAK_ACCURACY
    if not is_weak or not used.methods or np.count_nonzero(sides < _LEAST_SIDE) > len(sides) / 2:
        return []
    alike = (encoder for encoder in client.encoders() if encoder.modality == used.modality)
    if not (pretrained := [encoder for encoder in alike if not encoder.methods]):
        return [
            "A pretrained encoder may be far more accurate: have the provider run `reaas-server "
            f"encoders pull {_READY_MADE[used.modality]}`, and then add --radius R."
        ]
    if method.run.radius is not None:
        return []
    name = max(pretrained, key=lambda encoder: encoder.noise is not None).name
    return [f"{name} is served, and may be far more accurate: try --radius R without --encoder."]


def chance_notes(outcome: Outcome, head: "Head", train: Dataset | None) -> list[str]:
    """A warning for an encoder that says next to nothing about the user's classes.

    Judged on the test inputs or, if they have no labels, on held-out training inputs.
    """
    labels, accuracy = outcome.test.labels, float(outcome.counted.mean())
    count, advice = len(outcome.test), outcome.threat.advice_near_chance
    if labels is None and train is not None and head.validation:
        labels, accuracy = train.labels, head.validation["accuracy"]
        count = int(head.validation["count"])
    if advice is None or labels is None or count < _LEAST_INPUTS:
        return []
    # Test inputs that are all of one class say nothing of how often guessing is right.
    commonest = max(Counter(labels).values()) / len(labels)
    chance = commonest if commonest < 1 else 1 / len(head.classes)
    if accuracy - chance >= _LEAST_GAIN * (1 - chance):
        return []
    return [f"The accuracy, {accuracy:.1%}, is near chance: guessing scores {chance:.1%}. {advice}"]
