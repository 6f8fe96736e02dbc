"""What a client may know of an encoder."""

from typing import Literal

from pydantic import BaseModel, Field

from reaas.errors import USELESS_RADII, ReaasError

Precision = Literal["float32", "bfloat16"]


class Encoder(BaseModel):
    name: str
    digest: str
    modality: str = Field(examples=["image", "text"])
    default: bool = Field(description="Whether jobs of its modality use it unless told otherwise.")
    input_shape: list[int] | None = Field(description="Channels, height, width; null for text.")
    max_words: int | None = Field(None, description="How many of a text's words it reads.")
    prompt_tokens: int = Field(0, description="Run with every text, and billed.")
    dimension: int
    kinds: list[str] = Field(description="The kinds of job that it answers.")
    methods: list[str] = Field(description="Of F2IPerturb; empty for an encoder without it.")
    default_method: str
    verifiers: list[str] = Field([], description="Of RVCL.")
    default_verifier: str | None = None
    lipschitz_constant: float | None = Field(
        description="Proven: features move by at most this for a unit of L2 at `input_shape`."
    )
    seconds_per_input: dict[str, float] = Field(
        description="Estimates of compute, by kind or kind/method. Per input, draw or view.",
        examples=[{"features": 0.0004, "f2iperturb/crown": 1.2}],
    )
    pace: dict[str, float] = Field(
        {}, description="By the same keys: your recent work's billed seconds over its estimates."
    )
    terms: str | None
    restricted: bool = Field(
        False, description="Whether `terms` limit its use: any but a known open licence do."
    )
    noise: tuple[float, float] | None = Field(
        None, description="The least and the greatest `sigma` that it was adapted for."
    )
    precision: Precision = Field(
        "float32", description="Of its draws and views, on every worker. float32 may be wider."
    )
    warnings: list[str] = Field([], description="What to know before paying for it.")

    @property
    def useless_radii(self) -> str | None:
        """The warning that F2IPerturb is offered to no purpose, if there is one."""
        found = (warning for warning in self.warnings if warning.startswith(USELESS_RADII))
        return next((f"on {self.name}, {warning}" for warning in found), None)


class EncoderList(BaseModel):
    data: list[Encoder]


def find_encoder(served: list[Encoder], name: str | None, modality: str) -> Encoder:
    """By name or digest, or else the modality's default."""
    for encoder in served:
        is_default = name is None and encoder.default and encoder.modality == modality
        if is_default or name in (encoder.name, encoder.digest):
            if encoder.modality != modality:
                raise ReaasError(f"{encoder.name} encodes {encoder.modality}s, not {modality}s")
            return encoder
    wanted = f"default {modality} encoder" if name is None else f"encoder {name!r}"
    names = ", ".join(encoder.name for encoder in served) or "none"
    raise ReaasError(f"the service has no {wanted}; it has {names}")
