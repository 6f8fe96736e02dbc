"""What a method buys from the service, and what that has cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from reaas import schemas
from reaas.data import Dataset
from reaas.progress import Progress
from reaas.schemas.requests import Synonyms
from reaas.sdk.journal import Journal
from reaas.sdk.results import Results

if TYPE_CHECKING:
    from reaas.sdk.client import Client
    from reaas.sdk.session import Session

# What queries are spent on. These are the keys of `queries_spent` in summary.json.
TRAINING, TEST, CHOOSING = "training", "test", "choosing_encoder"


class Provider(Protocol):
    """What a run looks up free of charge: a `Client` at home."""

    progress: Progress

    def encoders(self) -> list[schemas.Encoder]: ...

    def encoder(self, name: str | None, modality: str) -> schemas.Encoder: ...

    def synonyms(self, text: str, *, encoder: str) -> Synonyms: ...


class Service(Protocol):
    """A session over HTTP at home; the runners themselves inside a worker."""

    progress: Progress
    journal: Journal

    def run(
        self,
        label: str,
        kind: str,
        dataset: Dataset,
        encoder: schemas.Encoder,
        arguments: Sequence[Any] | None = None,
        **fields: Any,
    ) -> Results:
        """Answer a kind of job. `arguments` has an entry for each input; None skips that input."""

    def blocks(self, count: int, size: int) -> list[list[int]]:
        """Cut positions into blocks for separate requests, in a way that hides their classes."""


def buying_session(client: "Client", resume: Path | None = None) -> "Session":
    """One that clears its draws and views from the service when it ends, since they are large."""
    session = client.session(resume)
    for kind in ("samples", "views"):
        session.discard_jobs(kind)
    return session


@dataclass
class Purchases:
    """One method's account on one encoder. The pipeline says what the `purpose` is for now."""

    service: Service
    encoder: schemas.Encoder
    purpose: str = TRAINING
    spent: Counter[str] = field(default_factory=Counter)
    # When hosted, the secret that any noise of the method's own follows from.
    noise_key: bytes | None = field(default=None, repr=False)
    # Positions of the test inputs that will be declined as unknown. A method may skip their proofs.
    unwanted: set[int] = field(default_factory=set)
    # Those of training inputs, and those of test inputs, whose ids may be the same.
    _features: tuple[list[Results], list[Results]] = field(default_factory=lambda: ([], []))

    def buy(
        self,
        label: str,
        kind: str,
        inputs: Dataset,
        arguments: Sequence[Any] | None = None,
        *,
        for_training: bool = False,
        **fields: Any,
    ) -> Results:
        """What a trial buys `for_training` is no cost of choosing, if its method wins."""
        results = self.service.run(label, kind, inputs, self.encoder, arguments, **fields)
        self.spent[TRAINING if for_training else self.purpose] += results.queries
        return results

    def features(self, label: str, inputs: Dataset) -> Results:
        """None is bought twice. Outside the test, `inputs` are of the run's training data."""
        earlier = self._features[self.purpose == TEST]
        held = {name for bought in earlier for name in bought.ids}
        missing = [position for position, name in enumerate(inputs.ids) if name not in held]
        if missing:
            new = inputs if len(missing) == len(inputs) else inputs.select(missing)
            earlier.append(self.buy(label, "features", new, for_training=self.purpose != TEST))
        if whole := [bought for bought in earlier if bought.ids == inputs.ids]:
            return whole[0]
        positions = {name: position for position, name in enumerate(inputs.ids)}
        features = Results.blank(inputs.ids)
        for bought in earlier:
            if rows := [row for row, name in enumerate(bought.ids) if name in positions]:
                features.insert([positions[bought.ids[row]] for row in rows], bought.select(rows))
        return features
