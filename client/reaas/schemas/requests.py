"""Job requests. A subclass of `JobRequest` tells the queue all it needs about a kind of job."""

import json
import math
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    StrictFloat,
    field_validator,
    model_validator,
)

from reaas.schemas.accounts import Limits
from reaas.schemas.base import Name, Request

MAX_METADATA_BYTES, MAX_METADATA_DEPTH = 16_384, 32
_INPUT_COLUMNS: dict[str, dict[str, type]] = {
    "image": {"width": int, "height": int},
    "text": {"words": int, "cut_short": bool},
}


def _depth(value: JsonValue) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


class Input(Request):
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


class JobRequest(Request):
    kind: ClassVar[str]
    route: ClassVar[str]
    columns: ClassVar[dict[str, dict[str, type]]]  # by modality: a result's values in CSV and npz
    has_features: ClassVar[bool] = False
    method_field: ClassVar[str | None] = None  # the field that chooses the method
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

    def problem(self, count: int, facts: dict[str, Any], limits: Limits) -> tuple[str, str] | None:
        """A field and what is wrong with it, given the count of inputs and the encoder's facts."""
        return None

    def default_method(self, facts: dict[str, Any], offered: list[str]) -> str:
        """For a request whose `method_field` is null."""
        return facts["default_method"]

    def options(self) -> dict[str, Any]:
        """What the runner is told of the job as a whole."""
        others = {*JobRequest.model_fields, self.arguments_field or ""}
        return self.model_dump(mode="json", exclude=others)

    def arguments(self) -> list[Any] | None:
        """What the runner is told of each input. An entry of None skips its input."""
        return getattr(self, self.arguments_field) if self.arguments_field else None

    def extra_inputs(self) -> list[Input]:
        """Inputs stored after `inputs`, which the runner may fetch but does not answer."""
        return []

    def seconds_per_input(self, costs: dict[str, float], method_cost: float) -> float:
        """An estimate from the encoder's measured costs; it sizes chunks and reserves quota."""
        return method_cost

    @staticmethod
    def argument_error(argument: Any) -> str | None:
        """Why an input with this argument cannot be answered."""
        return None

    @staticmethod
    def summarize(options: dict[str, Any], results: Iterable[dict[str, Any]]) -> dict | None:
        """The job's `summary`, from the values of the inputs answered."""
        return None


class FeaturesRequest(JobRequest):
    """The encoder's features of each input."""

    kind = "features"
    route = "features"
    columns = _INPUT_COLUMNS
    has_features = True


class F2IPerturbRequest(JobRequest):
    """For each input, a radius within which its features move by less than its feature radius."""

    kind = "f2iperturb"
    route = "f2iperturb"
    columns: ClassVar[dict[str, dict[str, type]]] = {
        "image": {
            **dict.fromkeys(("radius", "radius_l1", "radius_linf", "attack_radius"), float),
            "method": str,
            "failure_probability": float,
            **_INPUT_COLUMNS["image"],
        },
        "text": {
            "radius": int,
            "method": str,
            "failure_probability": float,
            "replaceable_words": int,
            "all_replaceable": bool,
            **_INPUT_COLUMNS["text"],
        },
    }
    method_field = "method"
    arguments_field = "feature_radii"

    feature_radii: list[StrictFloat | None] = Field(
        description="One an input. null skips an input, free of charge."
    )
    method: Name | None = Field(None, description="One of the encoder's `methods`.")
    attack: StrictBool = Field(False, description="Also return `attack_radius`.")

    def problem(self, count: int, facts: dict[str, Any], limits: Limits) -> tuple[str, str] | None:
        if self.attack and "f2iperturb/attack" not in facts["costs"]:
            return "attack", "there is no attack on this encoder"
        return None

    def seconds_per_input(self, costs: dict[str, float], method_cost: float) -> float:
        return method_cost + (costs["f2iperturb/attack"] if self.attack else 0.0)

    @staticmethod
    def argument_error(argument: Any) -> str | None:
        if math.isfinite(argument) and argument >= 0:
            return None
        return f"the feature radius must be finite and not negative, but is {argument}"
