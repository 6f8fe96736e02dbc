"""By word votes: the service embeds each distinct word, and the client counts the votes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas import schemas
from reaas.certification.methods.certifier import Bill, Certifier, Split
from reaas.certification.methods.edits.bank import WORDS_FILE, WordBank
from reaas.certification.methods.edits.corpus import Corpus, cautions
from reaas.certification.methods.edits.whole_texts import ordinary_accuracy, sample_of
from reaas.certification.methods.options import CertifyOptions
from reaas.certification.outcome import Outcome
from reaas.certification.threats import THREATS
from reaas.data import Dataset
from reaas.errors import ReaasError
from reaas.sdk.results import Results
from reaas.sdk.session import Session
from reaas.words.voters import HEAD_TOKENISER, HEAD_TOKENISERS

if TYPE_CHECKING:
    from reaas.certification.heads import Head

USUAL_RADIUS = 2  # what the head is trained for, without --radius
# The service's estimate is for a text of about this many words; one word alone costs as much as 3.
_TIMED_WORDS, _WORD_ALONE = 250, 3


class ByEdits(Certifier):
    names = ("edits",)
    takes = ("tradeoff", "whole_texts", "words_from")
    threat, template = THREATS["edits"], "certifiers/edits.html"

    def __init__(self, encoder: schemas.Encoder, options: CertifyOptions, name: str | None) -> None:
        super().__init__(encoder, options, name)
        self._was_named = name is not None
        self._radius = int(options.radius or USUAL_RADIUS)
        self._tokeniser = HEAD_TOKENISER
        self._bank, self._words_bought = WordBank(encoder), 0
        self._read: dict[int, tuple[Dataset, Corpus]] = {}  # by id; each keeps its data set alive
        self._trained_on: Dataset | None = None
        self._comparison: dict[str, Any] | None = None

    def obstacle(self) -> str | None:
        if self.encoder.modality != "text":
            return "the edits certifier takes texts, not images"
        if self.encoder.methods and not self._was_named:
            return f"{self.encoder.name} is certified against edits only with --certifier edits"
        return None

    def adopt(self, head: "Head") -> None:
        if (tokeniser := head.settings.get("tokeniser")) not in HEAD_TOKENISERS:
            raise ReaasError(
                f"the saved head needs tokeniser {tokeniser}, which this release lacks"
            )
        self._tokeniser = int(tokeniser)

    def restore(self, folder: Path, head: "Head") -> None:
        super().restore(folder, head)
        if (folder / WORDS_FILE).exists():
            self._bank.load(folder)

    def prepare(self, train: Dataset | None, test: Dataset) -> list[str]:
        if self.options.words_from is not None:
            self._bank.load(Path(self.options.words_from))
        return cautions(self._corpus(test), self._radius)

    def plan_rows(self, train: Dataset | None, test: Dataset) -> list[tuple[str, str]]:
        held = f", beside {len(self._bank):,} bought earlier" * (len(self._bank) > 0)
        rows = [("New words", f"{len(self._new_words(train, test)):,}{held}")]
        if whole := sum(map(len, self._samples(train, test) or ())):
            rows.append(("Whole texts", f"{whole:,}, to compare with an ordinary head"))
        return rows

    def bill(self, train: Dataset | None, test: Dataset) -> Bill:
        training, words = len(self._new_words(train)), len(self._new_words(train, test))
        fitted, tested = self._samples(train, test) or ((), ())
        whole_words = sum(len(str(text).split()) for text in (*fitted, *tested))
        seconds = self._seconds(_WORD_ALONE * words + whole_words)
        return Bill(training + len(fitted), words - training + len(tested), seconds)

    def trial_bill(self, data: Dataset, split: Split) -> Bill:
        words = len(self._new_words(data.select(split.fitted + split.held_out)))
        return Bill(words, 0, self._seconds(_WORD_ALONE * words), reused=words)

    def upload_bytes(self, train: Dataset | None, test: Dataset) -> int:
        whole = self._samples(train, test) or (None, test.first(0))
        return sum(map(len, self._new_words(train, test))) + super().upload_bytes(*whole)

    def rehearse(self, session: Session, data: Dataset, split: Split, best: float) -> Outcome:
        """The sample's words serve the real training too."""
        fitted, held_out = data.select(split.fitted), data.select(split.held_out)
        words = [*self._corpus(fitted).parts, *self._corpus(held_out).parts]
        self.reused = self._buy(session, f"Trying {self.encoder.name}", words)
        outcome = self._outcome(self._fit(session, fitted), held_out)
        outcome.answers.queries = self.reused
        return outcome

    def train(self, session: Session, data: Dataset) -> tuple["Head", Results]:
        corpus, self._trained_on = self._corpus(data), data
        queries = self.reused + self._buy(session, "Training words", corpus.parts)
        return self._fit(session, data), Results(data.ids, [], corpus.errors, queries=queries)

    def certify(self, session: Session, head: "Head", inputs: Dataset) -> Outcome:
        queries = self._buy(session, "Test words", self._corpus(inputs).parts)
        outcome = self._outcome(head, inputs)
        outcome.answers.require_an_answer()
        outcome.answers.queries = queries + self._compare(session, head, inputs)
        if unanswered := self._bank.unanswered:
            word, error = next(iter(unanswered.items()))
            outcome.notes.append(
                f"The service did not answer for {len(unanswered):,} of the words, such as "
                f"{word!r} ({error}). Each counts against its text; --from asks again."
            )
        return outcome

    def summary(self, head: "Head", outcome: Outcome) -> dict[str, Any]:
        words = {
            "bought": self._words_bought,
            "reused": len(self._bank) - self._words_bought,
            "unanswered": len(self._bank.unanswered),
        }
        price = {"per_training_input": None, "per_test_input": None, "per_new_word": 1}
        return {
            "queries": price,
            "method": None,
            "tokeniser": self._tokeniser,
            "words": words,
            "whole_texts": self._comparison,
        }

    def keep(self, out: Path, head: "Head") -> None:
        self._bank.save(out)
        super().keep(out, head)

    def most_queries(self, size: int) -> int:
        return max(1, size)  # each character may be a part

    def charges(self, outcome: Outcome, position: int) -> list[str]:
        corpus = self._corpus(outcome.test)
        words = [corpus.parts[token] for token in np.unique(corpus.text(position))]
        return list(compress(words, self._bank.rows(words) >= 0))

    def _corpus(self, data: Dataset) -> Corpus:
        if id(data) not in self._read:
            self._read[id(data)] = data, Corpus.of(data, self._tokeniser)
        return self._read[id(data)][1]

    def _new_words(self, *parts: Dataset | None) -> list[str]:
        return self._bank.missing(word for it in parts if it for word in self._corpus(it).parts)

    def _buy(self, session: Session, label: str, words: Iterable[str]) -> int:
        held = len(self._bank)
        queries = self._bank.buy(session, label, words)
        self._words_bought += len(self._bank) - held
        return queries

    def _seconds(self, words: int) -> float:
        return words / _TIMED_WORDS * self.encoder.seconds_per_input.get("features", 0.0)

    def _fit(self, session: Session, data: Dataset, label: str = "Training the head") -> "Head":
        from reaas.certification.methods.edits.training import train_votes

        corpus, options = self._corpus(data), self.options
        head = train_votes(
            corpus,
            data.labels or [],
            self._bank.features,
            self._bank.rows(corpus.parts),
            radius=self._radius,
            tradeoff=options.tradeoff,
            seed=options.seed or 0,
            progress=session.progress.stage(label),
        )
        return replace(head, encoder_digest=self.encoder.digest)

    def _outcome(self, head: "Head", inputs: Dataset) -> Outcome:
        from reaas.certification.methods.edits.votes import Votes, explain

        corpus = self._corpus(inputs)
        votes = Votes.of(head, corpus.parts, self._bank.features, self._bank.rows(corpus.parts))
        answers = Results.blank(inputs.ids)
        answers.errors |= corpus.errors
        predictions: list[str | None] = []
        for position, length in enumerate(corpus.lengths.tolist()):
            winner, radius = votes.decide(corpus.text(position), corpus.word_sizes(position))
            predictions.append(None if winner is None else head.classes[winner])
            if position not in corpus.errors:
                answers.values[position] = {"radius": radius, "words": length}
        details = {"explain": partial(explain, corpus, votes, head.classes)}
        return Outcome(self.threat, inputs, predictions, answers, 0.0, details=details)

    def _samples(self, train: Dataset | None, test: Dataset) -> tuple[Dataset, Dataset] | None:
        """The training and the test texts that the service sees whole."""
        if train is None or test.labels is None or not self.options.whole_texts:
            return None
        count, seed = self.options.whole_texts // 2, self.options.seed or 0
        fitted, tested = (sample_of(it, self._corpus(it), count, seed) for it in (train, test))
        return (fitted, tested) if len(set(fitted.labels or ())) > 1 and len(tested) else None

    def _compare(self, session: Session, head: "Head", inputs: Dataset) -> int:
        """Set the votes beside an ordinary head, and return the queries that this cost."""
        if self._trained_on is None or not (samples := self._samples(self._trained_on, inputs)):
            return 0
        fitted, tested = samples
        accuracy, queries = ordinary_accuracy(session, self.encoder, fitted, tested)
        if accuracy is not None:
            is_all = len(fitted) == len(self._trained_on)
            equal = head if is_all else self._fit(session, fitted, "Training on the sample")
            self._comparison = {
                "training_count": len(fitted),
                "test_count": len(tested),
                "queries": queries,
                "accuracy": accuracy,
                "votes_accuracy": float(np.mean(self._outcome(equal, tested).counted)),
                "certified_head_accuracy": float(np.mean(self._outcome(head, tested).counted)),
            }
        return queries
