"""What the pipeline asks of a certifier."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from reaas import schemas
from reaas.certification.methods.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.threats import Threat
from reaas.data import Dataset
from reaas.data.dataset import size_of
from reaas.schemas.classifiers import HEAD_FILE
from reaas.sdk.results import Results
from reaas.sdk.session import Session

if TYPE_CHECKING:
    from reaas.certification.heads import Head


@dataclass(frozen=True)
class Bill:
    """The greatest numbers of queries. Inputs that fail or abstain cost less."""

    training: int
    test: int
    seconds: float  # of the service's compute, estimated
    expected: int | None = None  # in all, where that is well below the greatest
    reused: int = 0  # of a trial's queries, those that training will not pay for again

    @property
    def queries(self) -> int:
        return self.training + self.test


@dataclass(frozen=True)
class Split:
    """A trial's part of the training data, as positions in it, in random order."""

    fitted: list[int]
    held_out: list[int]


class Certifier(ABC):
    """One certifier on one encoder, for one run. It may remember what it has bought."""

    names: ClassVar[tuple[str, ...]]  # for --certifier, and in the heads that it trains
    takes: Collection[str] = ()  # the options that it reads, beyond `options.COMMON`
    threat: Threat
    template: ClassVar[str]  # its sentences in the report
    journal: ClassVar[str] = "certify"  # an unfinished run is kept in OUT/JOURNAL.resume
    reused = 0  # of the queries of `rehearse`, those that `train` counts as its own

    def __init__(self, encoder: schemas.Encoder, options: CertifyOptions, name: str | None) -> None:
        self.encoder, self.options, self.name = encoder, options, name or self.names[0]

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why it cannot work with this encoder and these options, if so."""

    def drawback(self, train: Dataset | None) -> str | None:
        """Why it would be of no use, if so. It then runs only on an encoder that the user chose."""
        return None

    def prepare(self, train: Dataset | None, test: Dataset) -> list[str]:
        """Once it is a candidate, and before `bill`. Returns warnings about this data."""
        return []

    def plan_rows(self, train: Dataset | None, test: Dataset) -> list[tuple[str, str]]:
        """Its own rows of the table that --dry-run prints."""
        return []

    def check(self) -> None:  # noqa: B027
        """Last checks before spending. A dry run skips them, so they may load torch."""

    @abstractmethod
    def bill(self, train: Dataset | None, test: Dataset) -> Bill:
        """There is no `train` with a saved head."""

    def upload_bytes(self, train: Dataset | None, test: Dataset) -> int:
        return sum(size_of(raw) for dataset in (train, test) for raw in dataset or ())

    @abstractmethod
    def train(self, session: Session, data: Dataset) -> tuple["Head", Results]:
        """Return a head, and the `errors` and `queries` of its training inputs."""

    @abstractmethod
    def certify(self, session: Session, head: "Head", inputs: Dataset) -> Outcome:
        """The outcome's `answers.queries` is all that this cost."""

    def trial_bill(self, data: Dataset, split: Split) -> Bill:
        return self.bill(data.select(split.fitted), data.select(split.held_out))

    def rehearse(self, session: Session, data: Dataset, split: Split, best: float) -> Outcome:
        """A trial on training data. The outcome's `answers.queries` is all that it cost.

        It may stop short once it cannot reach `best`, the highest score of the trials before it.
        """
        head, training = self.train(session, data.select(split.fitted))
        outcome = self.certify(session, head, data.select(split.held_out))
        outcome.answers.queries += training.queries
        return outcome

    @abstractmethod
    def summary(self, head: "Head", outcome: Outcome) -> dict[str, Any]:
        """Its fields of summary.json, `queries` (the price of an input) among them."""

    def keep(self, out: Path, head: "Head") -> None:
        """Write what `--from` will need."""
        head.save(out / HEAD_FILE, encoder_digest=self.encoder.digest)

    def restore(self, folder: Path, head: "Head") -> None:
        """With `--from`, before `bill`: read what `keep` wrote beside the head."""
        self.adopt(head)

    def adopt(self, head: "Head") -> None:  # noqa: B027
        """Take the settings of a head that was trained earlier."""

    @property
    def method(self) -> str:
        """How a radius was found, as a hosted classifier's certificate names it."""
        return self.name

    def most_queries(self, size: int) -> int:
        """What a hosted classifier reserves for one input. A text's size is its characters."""
        raise NotImplementedError

    def charges(self, outcome: Outcome, position: int) -> int | list[str]:
        """What it bills for that input: its queries, or the things that a job buys only once."""
        raise NotImplementedError
