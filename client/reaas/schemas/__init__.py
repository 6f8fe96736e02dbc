"""What travels between a client and the service. The OpenAPI document is made from these."""

# ruff: noqa: F401
from reaas.schemas.accounts import Account, Limits, Quota, Quotas, Usage, UsageQuery, UsageRow
from reaas.schemas.base import Problem
from reaas.schemas.classifiers import (
    Classifier,
    ClassifierList,
    KeySet,
    PredictionsRequest,
    PublicKey,
)
from reaas.schemas.encoders import Encoder, EncoderList
from reaas.schemas.jobs import (
    Counts,
    Delivery,
    DeliveryList,
    Job,
    JobList,
    Result,
    ResultPage,
    Stage,
    Upload,
    UploadList,
    WebhookEvent,
    WebhookSecret,
)
from reaas.schemas.requests import (
    F2IPerturbRequest,
    FeaturesRequest,
    Input,
    JobRequest,
    SamplesRequest,
)
from reaas.schemas.trainings import Bill, TrainingRequest
from reaas.schemas.verifications import VerificationRequest
from reaas.schemas.views import ViewsRequest

JOB_KINDS: dict[str, type[JobRequest]] = {
    request.kind: request
    for request in (
        FeaturesRequest,
        F2IPerturbRequest,
        VerificationRequest,
        SamplesRequest,
        ViewsRequest,
        PredictionsRequest,
        TrainingRequest,
    )
}
