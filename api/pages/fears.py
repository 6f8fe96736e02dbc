"""The threats in a customer's words, and which of them the served encoders can rule out."""

from collections.abc import Sequence
from dataclasses import dataclass

from reaas.certification.advice import first_choice
from reaas.certification.choosing import find_candidates, methods_asked_for
from reaas.certification.methods import offered_methods
from reaas.certification.options import CertifyOptions
from reaas.certification.threats import THREATS
from reaas.certification.threats.threat import Fear
from reaas.errors import ReaasError
from reaas.schemas import Encoder

FEARS = {name: threat.fear for name, threat in THREATS.items()}


@dataclass(frozen=True)
class Offer:
    threat: str
    fear: Fear
    is_served: bool
    to_pull: str | None  # the encoder that suits it best, unless that is served


def offers(encoders: Sequence[Encoder], modality: str) -> list[Offer]:
    """One for each fear that this modality knows."""
    own = [encoder for encoder in encoders if encoder.modality == modality]
    known = (name for name, threat in THREATS.items() if modality in threat.modalities)
    return [_offer(name, own, modality) for name in known]


def _offer(threat: str, encoders: Sequence[Encoder], modality: str) -> Offer:
    fear = FEARS[threat]
    options = CertifyOptions.of(threat=threat, radius=fear.usual_radius, allow_restricted=True)
    methods = methods_asked_for(offered_methods(), options)
    try:
        is_served = bool(encoders and find_candidates(encoders, methods, options, None))
    except ReaasError:
        is_served = False
    best = first_choice(methods, modality)
    is_missing = all(encoder.name != best for encoder in encoders)
    return Offer(threat, fear, is_served, best if is_missing else None)
