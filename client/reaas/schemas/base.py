"""Pieces that the other schemas share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

LONGEST_NAME = 255
# PostgreSQL cannot store or compare a NUL, and no name needs a control character.
Name = Annotated[
    str, StringConstraints(min_length=1, max_length=LONGEST_NAME, pattern=r"^[^\x00-\x1f]*$")
]


class RequestBody(BaseModel):
    """A misspelt field is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid")


class FieldProblem(BaseModel):
    field: str = Field(examples=["inputs.3.image"])
    message: str


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="One line that names the cause.")
    code: str = Field(examples=["quota_exceeded"], description="For programs to branch on.")
    errors: list[FieldProblem] = []
