"""Hosted classifiers, and the request that puts one to work."""

import re
from datetime import datetime

from pydantic import BaseModel, Field, StrictFloat, StrictInt

from reaas.schemas.base import Name
from reaas.schemas.requests import JobRequest

HEAD_FILE = "head.safetensors"
MAX_PREDICTION_DRAWS = 10_000
# The `version` claim. A certificate without one has no size, sigma, precision or tokeniser.
CERTIFICATE_VERSION = 1


def name_error(name: str) -> str | None:
    """Why a classifier cannot have this name, if so. A digest is too long to be one."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        return None
    return "a classifier's name is a letter or digit, and up to 62 more letters, digits or ._-"


class Classifier(BaseModel):
    """One version of a hosted head."""

    name: str
    digest: str = Field(description="The SHA-256 of its file.")
    encoder: str = Field(description="The encoder's name when this version was put.")
    encoder_digest: str
    modality: str = Field(examples=["image", "text"])
    certifier: str = Field(examples=["margin", "crown", "smoothing", "noise", "edits"])
    threat: str = Field(examples=["l2", "synonyms", "edits"], description="What a radius means.")
    classes: list[str]
    radius: float | None = Field(description="That it was trained for, by noise or masks.")
    guard: str | None = Field(
        None,
        description="A text with this label keeps it whatever words are added, and a radius then "
        "counts only words changed or removed. Past the limit on a text's size it gets an error.",
    )
    bytes: int = Field(description="What it takes of the account's storage.")
    created_at: datetime
    versions: list[str] = Field(description="The digests under this name, the current one first.")


class ClassifierList(BaseModel):
    data: list[Classifier]


class PredictionsRequest(JobRequest):
    """A hosted classifier's label for each input, with a radius and a signed certificate."""

    kind = "predictions"
    route = "predictions"
    arguments_field = "stated_labels"

    classifier: Name = Field(description="A name, the digest of one version, or NAME@DIGEST.")
    encoder: Name | None = Field(None, description="If given, it must be the classifier's own.")
    radius: StrictFloat | None = Field(
        None,
        gt=0,
        allow_inf_nan=False,
        description="The radius that you need. By noise, drawing stops once it is proven or out "
        "of reach. The other certifiers always prove all that they can.",
    )
    max_draws: StrictInt | None = Field(
        None, ge=1, le=MAX_PREDICTION_DRAWS, description="By noise: the most for one input."
    )
    method: Name | None = Field(None, description="By bounds: one of the encoder's `methods`.")
    reference: Name | None = Field(None, description="Yours; signed into every certificate.")
    stated_labels: list[Name] | None = Field(
        None,
        description="One an input: its true label, by your word. It is signed as `stated_label`, "
        "and has no say in the answer.",
    )


class PublicKey(BaseModel):
    """An Ed25519 key, as in RFC 8037."""

    kty: str = "OKP"
    crv: str = "Ed25519"
    alg: str = "EdDSA"
    use: str = "sig"
    kid: str = Field(description="Its thumbprint (RFC 7638), which each certificate names.")
    x: str


class KeySet(BaseModel):
    keys: list[PublicKey]
