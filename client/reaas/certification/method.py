"""What the pipeline and the service ask of a method. Importing a method loads no torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from reaas import schemas
from reaas.certification.options import CertifyOptions, MethodOptions
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import TEST, Purchases
from reaas.certification.threats import THREATS, Threat
from reaas.costs import input_seconds
from reaas.data import Dataset, RawInput, image_shape
from reaas.data.dataset import size_of
from reaas.errors import InputError, OptionError
from reaas.schemas.classifiers import HEAD_FILE

if TYPE_CHECKING:
    from reaas.certification.head import Head
    from reaas.certification.head_file import HeadFacts, HeadFile

Options = TypeVar("Options", bound=MethodOptions)
_SIZED_INPUTS = 50


@dataclass(frozen=True)
class Estimate:
    """The greatest numbers of queries. Inputs that fail or abstain cost less."""

    training: int
    test: int
    seconds: float  # of the service's compute, as expected
    expected: int | None = None  # in all, where that is well below the greatest
    rows: Sequence[tuple[str, str]] = ()  # its own, in the table that --dry-run prints
    warnings: Sequence[str] = ()  # about this data, said before anything is spent
    forecasts: Sequence[str] = ()  # said then too, but left out of the report, which knows better

    @property
    def queries(self) -> int:
        return self.training + self.test


@dataclass(frozen=True)
class Split:
    """A trial's part of the training data, as positions in it, in random order."""

    fitted: list[int]
    held_out: list[int]


@dataclass(frozen=True)
class Fitted:
    head: "Head"
    errors: dict[int, str] = field(default_factory=dict)  # of the inputs that were left out


@dataclass(frozen=True)
class Price:
    """What the service sets aside for the inputs of a hosted prediction."""

    queries: np.ndarray  # the most for each input
    encoder_seconds: float = 0  # for an image, or for a text of 250 words
    head_seconds: float = 0  # for any input
    seconds_a_character: float = 0  # besides, where a text is read to its end
    # With `shares_charges`: how many queries each input adds to those before it, and one's time.
    count_new: Callable[[Iterable[RawInput]], Iterator[int]] = lambda inputs: iter(())
    seconds_a_query: float = 0
    field: str = "classifier"  # of the request: what to blame if an input would take too long


class Method(ABC, Generic[Options]):
    """One method on one encoder, for one run. Its sentences are in its `sentences.html`.

    The constructor raises `OptionError` for a flag that it cannot serve. With a head that was
    trained earlier, `saved` is that head's settings.
    """

    declared: ClassVar[type[MethodOptions]]
    # Without trials the training data has no say, and the first encoder that suits is taken.
    has_trials = True
    is_long_shot = False  # so slow that it is tried last, and only while it could win
    preferred_encoders: ClassVar[Sequence[str]] = ()  # ready-made ones, the best first
    plain_queries: ClassVar[int] = 1  # for an input's `plain_features`, beyond its own bill
    plain_work: ClassVar[str] = "features"  # the kind of those queries
    # Whether a hosted job pays once for what several of its inputs need, as for a word.
    shares_charges: ClassVar[bool] = False

    def __init__(
        self,
        encoder: schemas.Encoder,
        run: CertifyOptions,
        name: str | None = None,
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        self.encoder, self.run, self.saved = encoder, run, saved
        self.name = name or self.declared.names[0]
        self.proof = self.name  # how a radius is found, as a certificate's `method` names it
        self.threat, self._sizes = self.threat_on(encoder), np.zeros(0)
        self.threat.check_radius(run.radius)
        given = run.method_flags
        run.refuse_beside_saved_head({own: given.get(own) for own in self.declared.for_training})
        for foreign in given.keys() - {own.name for own in fields(self.declared)}:
            raise OptionError(foreign, f"has no meaning for the {self.name} certifier")
        self.options: Options = self.declared(**given)  # type: ignore[assignment]

    @property
    def sentences(self) -> str:
        return f"methods/{self.declared.__module__.rpartition('.')[2]}/sentences.html"

    @property
    def unknown(self) -> float:
        """The share of ordinary inputs that a new head may decline as unknown."""
        if self.run.unknown is not None:
            return float(self.run.unknown)
        is_pretrained = self.encoder.modality == "image" and not self.encoder.methods
        return self.threat.usual_unknown if is_pretrained else 0.0

    @classmethod
    def threat_on(cls, encoder: schemas.Encoder) -> Threat:
        threats = [THREATS[name] for name in cls.declared.threats]
        return next((own for own in threats if encoder.modality in own.modalities), threats[0])

    @classmethod
    def obstacle(cls, encoder: schemas.Encoder, name: str | None) -> str | None:
        """Why it cannot work on this encoder, if so. There is a `name` if it was asked for."""
        if encoder.modality in (modalities := cls.threat_on(encoder).modalities):
            return None
        called = name or cls.declared.names[0]
        return f"the {called} certifier takes {modalities[0]}s, not {encoder.modality}s"

    def drawback(self, train: Dataset | None) -> str | None:
        """Why it would be of no use, if so. It then runs only on an encoder that the user chose."""
        return None

    @abstractmethod
    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        """There is no `train` with a saved head."""

    def estimate_trial(self, data: Dataset, split: Split) -> Estimate:
        """Its `training` is what `fit` will not buy again."""
        whole = self.estimate(data.select(split.fitted), data.select(split.held_out))
        return Estimate(0, whole.queries, whole.seconds)

    def upload_bytes(self, train: Dataset | None, test: Dataset) -> int:
        return sum(size_of(raw) for dataset in (train, test) for raw in dataset or ())

    def probe(self, purchases: Purchases, data: Dataset, split: Split) -> Outcome | None:
        """Guesses without radii, if they cheaply show what a trial could reach."""
        return None

    def trial(self, purchases: Purchases, data: Dataset, split: Split, best: float) -> Outcome:
        """A rehearsal on training data. It may stop once it cannot reach the score `best`."""
        head = self.fit(purchases, data.select(split.fitted)).head
        return self.certify(purchases, head, data.select(split.held_out))

    @abstractmethod
    def fit(self, purchases: Purchases, data: Dataset) -> Fitted: ...

    @abstractmethod
    def certify(self, purchases: Purchases, head: Any, inputs: Dataset) -> Outcome:
        """`head` is what `fit` or `adopt` gave."""

    def plain_features(self, purchases: Purchases, inputs: Dataset) -> np.ndarray | None:
        """For the plain head: a row for each input as it is, or of NaN. None goes without it."""
        label = "Test features" if purchases.purpose == TEST else "Training features"
        return purchases.features(label, inputs).require_features()

    def keep(self, out: Path, head: "Head") -> None:
        """Write what `--from` will need."""
        head.save(out / HEAD_FILE, encoder_digest=self.encoder.digest)

    @classmethod
    def adopt(cls, head: "Head", *, hosted: bool = False) -> "Head":
        """Make a head from a file ready for `certify`. A `hosted` one is a stranger's."""
        head.check_outputs()
        return head

    @classmethod
    def examine(cls, file: "HeadFile") -> list[int]:
        """For hosting: check its settings and take its tensors, and return its layers' widths."""
        return file.take_graph()

    def price(self, head: "HeadFacts", sizes: np.ndarray) -> Price:
        """For hosting. The size of a text is its characters, and that of an image its values."""
        raise NotImplementedError

    def seconds(self, work: str) -> float:
        """The service's estimate for one query of a kind, or of a kind/method.

        It leaves out the pace, which moves, so that a resumed run plans the same purchases.
        """
        return self.encoder.seconds_per_input.get(work, 0.0)

    def expected_seconds(
        self, work: str, queries: float, like: Dataset, each: float = 1.0
    ) -> float:
        """The bill for `queries` about inputs `like` these, when a job asks for `each` of one."""
        if not len(self._sizes):
            self._sizes = _typical_sizes(like)
        an_input = input_seconds(self.encoder, each * self.seconds(work), self._sizes).mean()
        return float(self.encoder.pace.get(work, 1.0) * an_input * queries / each)


def _typical_sizes(data: Dataset) -> np.ndarray:
    if data.modality == "text":
        return np.array([*map(size_of, data.sample(_SIZED_INPUTS))] or [0])
    sizes = []
    for raw in data.first(_SIZED_INPUTS):  # a sample could unpack a whole archive
        with suppress(InputError):
            sizes.append(math.prod(image_shape(raw)))
    return np.array(sizes or [0])
