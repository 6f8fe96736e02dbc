"""Job requests, and the look-up of synonyms, as they go over the wire."""

import json
import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    StrictFloat,
    StrictInt,
    field_validator,
    model_validator,
)

from reaas.schemas.base import Name, RequestBody

MAX_METADATA_BYTES, MAX_METADATA_DEPTH = 16_384, 32
MAX_DRAWS, MAX_SIGMA = 1000, 16

Draws = Annotated[StrictInt, Field(ge=1, le=MAX_DRAWS)]


def _depth(value: JsonValue) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


class Input(RequestBody):
    """Exactly one of `image`, `pixels` and `text`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Name | None = Field(None, description="Unique within the job; the index by default.")
    image: str | None = Field(None, description="Base64 of a PNG, JPEG or the like.")
    pixels: list[Any] | None = Field(None, description="Height x width x channels, in [0, 1].")
    text: str | None = None

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if sum(value is not None for value in (self.image, self.pixels, self.text)) != 1:
            raise ValueError("give exactly one of image, pixels and text")
        return self

    @property
    def modality(self) -> Literal["image", "text"]:
        return "image" if self.text is None else "text"


class JobRequest(RequestBody):
    kind: ClassVar[str]
    route: ClassVar[str]
    arguments_field: ClassVar[str | None] = None  # the field with one entry an input

    encoder: Name | None = Field(None, description="A name or a digest; else the default.")
    inputs: Annotated[list[Input], Field(min_length=1)] | None = None
    upload: Name | None = Field(None, description="An upload's id, in place of `inputs`.")
    webhook_url: Annotated[str, Field(max_length=2048)] | None = None
    metadata: dict[str, JsonValue] = Field({}, description="Yours; returned with the job.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.inputs is None) == (self.upload is None):
            raise ValueError("give either inputs or upload")
        return self

    @field_validator("metadata")
    @classmethod
    def _is_small_plain_json(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        size = len(json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode())
        if size > MAX_METADATA_BYTES:
            raise ValueError(f"it takes {size:,} bytes; the limit is {MAX_METADATA_BYTES:,}")
        if _depth(metadata) > MAX_METADATA_DEPTH:
            raise ValueError(f"it is nested more than {MAX_METADATA_DEPTH} deep")
        return metadata

    @staticmethod
    def argument_error(argument: Any) -> str | None:
        """Why an input with this argument cannot be answered."""
        return None


class FeaturesRequest(JobRequest):
    """The encoder's features of each input."""

    kind = "features"
    route = "features"


class F2IPerturbRequest(JobRequest):
    """For each input, a radius within which its features move by less than its feature radius."""

    kind = "f2iperturb"
    route = "f2iperturb"
    arguments_field = "feature_radii"

    feature_radii: list[StrictFloat | None] = Field(
        description="One an input. null skips an input, free of charge."
    )
    method: Name | None = Field(None, description="One of the encoder's `methods`.")
    attack: StrictBool = Field(False, description="Also return `attack_radius`.")
    sign: StrictBool = Field(False, description="Also return a signed `certificate`.")

    @staticmethod
    def argument_error(argument: Any) -> str | None:
        if math.isfinite(argument) and argument >= 0:
            return None
        return f"the feature radius must be finite and not negative, but is {argument}"


class SamplesRequest(JobRequest):
    """The features of noisy copies of each image. Each draw is one query, with noise of its own."""

    kind = "samples"
    route = "samples"
    arguments_field = "counts"

    sigma: StrictFloat = Field(
        gt=0,
        le=MAX_SIGMA,
        allow_inf_nan=False,
        description="The noise's deviation, on pixels in [0, 1] at the encoder's `input_shape`.",
    )
    count: Draws | None = Field(None, description="Draws per input.")
    counts: list[Draws | None] | None = Field(
        None, description="In place of `count`, one per input. null skips an input, free of charge."
    )

    @model_validator(mode="after")
    def _has_one_count(self) -> Self:
        if (self.count is None) == (self.counts is None):
            raise ValueError("give either count or counts")
        return self


class SynonymsRequest(RequestBody):
    text: str = Field(examples=["A good film"])
    encoder: Name | None = Field(None, description="A name or a digest; else the text default.")


class Word(BaseModel):
    word: str = Field(description="As it is looked up: case folded, accents composed.")
    start: int = Field(description="Where it starts in the text, in code points from 0.")
    end: int = Field(description="One past where it ends.")
    synonyms: list[str] = Field(description="Every word that may replace it.")


class Synonyms(BaseModel):
    data: list[Word] = Field(description="Each word that the encoder reads, in order.")
    cut_short: bool = Field(description="Whether more words follow, which it does not read.")
