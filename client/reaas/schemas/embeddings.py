"""Embeddings and models, as in OpenAI's API."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictBool, StrictInt, field_validator

from reaas.schemas.base import Name, RequestBody

MAX_EMBEDDINGS = 2048


class EmbeddingsRequest(RequestBody):
    model: Name = Field(description="An encoder's name or digest.")
    input: str | Annotated[list[str], Field(min_length=1, max_length=MAX_EMBEDDINGS)] = Field(
        description="Texts, or images as base64 `data:` URIs."
    )
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: StrictInt | None = Field(None, description="Only the encoder's own is accepted.")
    modality: Literal["text", "image"] | None = Field(
        None, description="Must be the encoder's. With `text`, a `data:` URI is read as a text."
    )
    truncate: StrictBool = Field(
        False, description="Read only the start of a text that is too long, and do not refuse it."
    )
    user: str | None = Field(None, description="Ignored.")

    @field_validator("input", mode="before")
    @classmethod
    def _is_strings(cls, given: Any) -> Any:
        """Said here, since a failure of both sides of a union reads badly."""
        items = given if isinstance(given, list) else [given]
        if not 1 <= len(items) <= MAX_EMBEDDINGS:
            raise ValueError(f"give 1 to {MAX_EMBEDDINGS:,} inputs, and not {len(items):,}")
        if any(isinstance(item, int | list) for item in items):
            raise ValueError(
                "token arrays are not supported: send the texts themselves. "
                "In LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False"
            )
        if not all(item and isinstance(item, str) for item in items):
            raise ValueError("each input must be a string that is not empty")
        return items


class Embedding(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str = Field(description="In base64, little-endian float32.")


class EmbeddingUsage(BaseModel):
    """Both count queries, one per input. Tokens are not billed."""

    prompt_tokens: int
    total_tokens: int


class EmbeddingList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Embedding]
    model: str
    usage: EmbeddingUsage


class ModelEntry(BaseModel):
    object: Literal["model"] = "model"
    id: str
    created: int = Field(description="When it was registered, in Unix seconds.")
    owned_by: str = "reaas"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelEntry]


class OpenAIError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIFailure(BaseModel):
    error: OpenAIError
