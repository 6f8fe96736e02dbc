"""What a client may know of an encoder."""

from pydantic import BaseModel, Field


class Encoder(BaseModel):
    name: str
    digest: str
    modality: str = Field(examples=["image", "text"])
    default: bool = Field(description="Whether jobs of its modality use it unless told otherwise.")
    input_shape: list[int] | None = Field(description="Channels, height, width; null for text.")
    max_words: int | None = Field(None, description="How many of a text's words it reads.")
    dimension: int
    methods: list[str] = Field(description="Of F2IPerturb.")
    default_method: str
    verifiers: list[str] = Field([], description="Of RVCL.")
    default_verifier: str | None = None
    lipschitz_constant: float | None = Field(
        description="Proven: features move by at most this for a unit of L2 at `input_shape`."
    )
    seconds_per_input: dict[str, float] = Field(
        description="Estimates of compute, by kind or kind/method.",
        examples=[{"features": 0.0004, "f2iperturb/crown": 1.2}],
    )
    terms: str | None


class EncoderList(BaseModel):
    data: list[Encoder]
