"""By partitions: the training rows are dealt among small heads, and one row sways one head."""

from dataclasses import dataclass

from reaas.certification.options import MethodOptions, flag
from reaas.errors import OptionError

MAX_PARTITIONS = 1005


@dataclass(frozen=True)
class Options(MethodOptions):
    names, threats = ("partitions",), ("poison",)
    for_training = ("partitions",)

    partitions: int | None = flag(int, "How many heads vote; else set by R.", metavar="K")

    def __post_init__(self) -> None:
        if self.partitions is not None and not 3 <= self.partitions <= MAX_PARTITIONS:
            problem = f"must be from 3 to {MAX_PARTITIONS:,}, not {self.partitions}"
            raise OptionError("partitions", problem)
