"""The threats in a customer's words, and which of them the served encoders can rule out."""

from collections.abc import Sequence
from dataclasses import dataclass

from reaas.certification.advice import first_choice
from reaas.certification.choosing import find_candidates, methods_asked_for
from reaas.certification.methods import offered_methods
from reaas.certification.options import CertifyOptions
from reaas.certification.threats import THREATS
from reaas.errors import ReaasError
from reaas.schemas import Encoder


@dataclass(frozen=True)
class Fear:
    threat: str
    name: str
    title: str
    promise: str
    measure: str  # what its radius counts
    usual_radius: str


_FEARS = (
    Fear(
        "sticker",
        "stickers",
        "A sticker, a stain, something in the way",
        "Nothing inside one rectangle, anywhere, can turn a proven answer into another.",
        "Its side, as a share of the image's",
        "14%",
    ),
    Fear(
        "l2",
        "changes to pixels",
        "Invisible changes to pixels",
        "On a colour image of 100 x 100 pixels, a size of 0.5 moves every value by less than one "
        "of its 255 levels.",
        "The size of the change (L2)",
        "0.5",
    ),
    Fear(
        "edits",
        "edits of any words",
        "Reworded or misspelt text",
        "A proven answer stays, whichever words are inserted, deleted or replaced.",
        "Words edited",
        "2",
    ),
    Fear(
        "synonyms",
        "listed synonyms",
        "Words swapped for synonyms",
        "It covers only the synonyms that the encoder lists, and no typo or added word.",
        "Words swapped",
        "2",
    ),
    Fear(
        "poison",
        "bad training data",
        "Bad rows in the training data",
        "A proven answer is the same with that many rows added, removed or relabelled. Each class "
        "needs several times as many.",
        "Bad rows",
        "5",
    ),
)
FEARS = {fear.threat: fear for fear in _FEARS}


@dataclass(frozen=True)
class Offer:
    fear: Fear
    is_served: bool
    to_pull: str | None  # the encoder that suits it best, unless that is served


def offers(encoders: Sequence[Encoder], modality: str) -> list[Offer]:
    """One for each fear that this modality knows."""
    own = [encoder for encoder in encoders if encoder.modality == modality]
    known = (fear for fear in _FEARS if modality in THREATS[fear.threat].modalities)
    return [_offer(fear, own, modality) for fear in known]


def _offer(fear: Fear, encoders: Sequence[Encoder], modality: str) -> Offer:
    options = CertifyOptions.of(threat=fear.threat, radius=fear.usual_radius, allow_restricted=True)
    methods = methods_asked_for(offered_methods(), options)
    try:
        is_served = bool(encoders and find_candidates(encoders, methods, options, None))
    except ReaasError:
        is_served = False
    best = first_choice(methods, modality)
    is_missing = all(encoder.name != best for encoder in encoders)
    return Offer(fear, is_served, best if is_missing else None)
