"""Training on the service: the request, and what it would cost."""

from typing import Annotated, Self

from pydantic import (
    BaseModel,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    field_validator,
    model_validator,
)

from reaas.schemas.base import Name
from reaas.schemas.classifiers import name_error
from reaas.schemas.requests import Input, JobRequest

Finite = Annotated[StrictFloat, Field(allow_inf_nan=False)]
Several = Field(max_length=100)


class LabelledInput(Input):
    label: Name


class TrainingRequest(JobRequest):
    """Train a classifier, certify it on test inputs, and host it. The provider sees the labels.

    This is `reaas certify --publish`, run on the service, and the fields are that command's flags.
    The job's inputs are the test inputs. Its `summary` and its results come when it ends.
    """

    kind = "trainings"
    route = "trainings"

    upload: Name | None = Field(None, description="A labelled upload's id, in place of `inputs`.")
    inputs: Annotated[list[LabelledInput], Field(min_length=1)] | None = None  # type: ignore[assignment]
    classifier: Name = Field(description="The name to host it under.")
    test_upload: Name | None = Field(None, description="Else a part of each class is held out.")
    split: Finite | None = Field(None, description="That part; 0.2 by default.")
    threat: Name | None = Field(None, description="What you fear, such as `sticker` or `edits`.")
    radius: Finite | Name | None = Field(
        None, description="How much of it to rule out, such as 0.5, `36/255` or `14%`."
    )
    encoder: Name | None = Field(
        None, description="A name or a digest. Else it is chosen for the threat and the radius."
    )
    allow_restricted: StrictBool = Field(
        False, description="Let that choice fall on an encoder whose terms restrict its use."
    )
    certifier: Name | None = Field(None, description="The proof, such as `double-masks`.")
    guard: Name | None = Field(
        None, description="For texts in two classes: the one that added words cannot change."
    )
    require: Annotated[list[Name], Several] | Annotated[dict[Name, Finite], Several] | Name = Field(
        [],
        description='Such as `["accuracy=0.9", "certified:stop=0.8"]`. After a miss the job fails '
        "and hosts nothing, but has its summary, results and report.",
    )
    limit: StrictInt | None = Field(None, description="The most test inputs to certify.")
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] | None = None
    dry_run: StrictBool = Field(
        False, description="The job ends at once, free of charge, with the bill as its `summary`."
    )

    @field_validator("classifier")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if error := name_error(name):
            raise ValueError(error)
        return name

    @model_validator(mode="after")
    def _has_one_test(self) -> Self:
        if self.test_upload is not None and self.split is not None:
            raise ValueError("give either test_upload or split")
        return self


class Candidate(BaseModel):
    encoder: str
    certifier: str


class Bill(BaseModel):
    """What a training would cost: the `summary` of a dry run."""

    queries: int = Field(description="The most. This much of the quota is reserved.")
    expected_queries: int
    compute_seconds: float = Field(description="The encoder's; fitting the head comes on top.")
    remaining_queries: float | None = Field(description="Of this month's quota, if there is one.")
    fits_quota: bool
    threat: str
    radius: float | None
    candidates: list[Candidate] = Field(description="Of several, a trial chooses one.")
    training_count: int
    test_count: int
    classes: dict[str, int] = Field(description="Each one's number of training inputs.")
    notes: list[str] = Field(description="Warnings, which the report repeats.")
    remarks: list[str] = Field(description="On the choice of encoder.")
