"""The Feature-API."""

from kinds.base import INPUT_COLUMNS, JobKind
from reaas.schemas import FeaturesRequest


class FeaturesKind(JobKind[FeaturesRequest]):
    schema = FeaturesRequest
    columns = INPUT_COLUMNS
    vectors = "features"
