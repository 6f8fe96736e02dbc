"""The steps of a run by word votes, and what they cost."""

from dataclasses import replace
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reaas import schemas
from reaas.certification.method import Estimate, Fitted, Method, Price, Split
from reaas.certification.methods.edits import FIRST_GUARDING_TOKENISER, MOST_THRESHOLD, Options
from reaas.certification.methods.edits.bank import WORDS_FILE, WordBank
from reaas.certification.methods.edits.corpus import Corpus, cautions, forecasts
from reaas.certification.methods.edits.spelling import SPELLING_ROWS
from reaas.certification.methods.edits.trade import (
    TRADEOFFS,
    USUAL_TRADEOFF,
    affordable_tradeoff,
    held_out_for_trade,
    trade_figures,
)
from reaas.certification.methods.edits.whole_texts import ordinary_accuracy, sample_of
from reaas.certification.outcome import Outcome
from reaas.certification.purchases import Purchases
from reaas.costs import WORDS_A_COST
from reaas.data import Dataset
from reaas.errors import DataError, LimitError, OptionError
from reaas.sdk.journal import array_digest
from reaas.sdk.results import Results
from reaas.words.voters import HEAD_TOKENISER, HEAD_TOKENISERS, count_new_parts

if TYPE_CHECKING:
    from reaas.certification.head import Head
    from reaas.certification.head_file import HeadFacts, HeadFile
    from reaas.certification.methods.edits.votes import VotingHead

MAX_HOSTED_WORDS = 1_000_000
_WORD_ALONE = 3  # costs as much as this many words in a text
_LETTERS_A_WORD = 5
_SECONDS_A_LETTER, _SECONDS_A_TEXT = 1e-6, 2e-4  # to find the words, and count their votes
_SECONDS_A_SCORE = 1e-7  # of one word for one class
_SECONDS_A_SPELT_LETTER = 2e-6


class ByEdits(Method[Options]):
    declared, plain_queries, shares_charges = Options, 0, True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._radius = int(self.run.radius or self.threat.default_radius or 0)
        self._tokeniser = (self.saved or {}).get("tokeniser", HEAD_TOKENISER)
        self._corpus = cache(partial(Corpus.of, tokeniser=self._tokeniser))
        self._bank = WordBank(self.encoder)
        self._pace = self.encoder.pace.get("features", 1.0)
        self._guard = (self.saved or {}).get("guard", self.options.guard)
        self._tradeoff = self.options.tradeoff or USUAL_TRADEOFF
        self._trained_on: Dataset | None = None
        self._trade: dict[str, Any] | None = None

    @classmethod
    def obstacle(cls, encoder: schemas.Encoder, name: str | None) -> str | None:
        if encoder.modality == "text" and encoder.methods and name is None:
            return f"{encoder.name} is certified against edits only with --certifier edits"
        return super().obstacle(encoder, name)

    def estimate(self, train: Dataset | None, test: Dataset) -> Estimate:
        """It first takes in the words of earlier runs, which cost nothing."""
        if train is not None and self._guard is not None:
            _check_guard(self._guard, sorted(set(train.labels or ())))
        if self.run.head_from is not None and (Path(self.run.head_from) / WORDS_FILE).exists():
            self._bank.load(Path(self.run.head_from))
        if self.options.words_from is not None:
            self._bank.load(Path(self.options.words_from))
        training, words = len(self._new_words(train)), len(self._new_words(train, test))
        fitted, tested = self._samples(train, test) or ((), ())
        whole_words = sum(len(str(text).split()) for text in (*fitted, *tested))
        held = f", beside {len(self._bank):,} bought earlier" if len(self._bank) else ""
        rows = [("New words", f"{words:,}{held}")]
        if whole := len(fitted) + len(tested):
            rows.append(("Whole texts", f"{whole:,}, to compare with an ordinary head"))
        return Estimate(
            training + len(fitted),
            words - training + len(tested),
            self._pace * self._word_seconds(_WORD_ALONE * words + whole_words),
            rows=rows,
            warnings=cautions(self._corpus(test)),
            forecasts=[] if self._guard else forecasts(self._corpus(test), self._radius),
        )

    def estimate_trial(self, data: Dataset, split: Split) -> Estimate:
        words = len(self._new_words(data.select(split.fitted + split.held_out)))
        return Estimate(words, 0, self._pace * self._word_seconds(_WORD_ALONE * words))

    def upload_bytes(self, train: Dataset | None, test: Dataset) -> int:
        whole = self._samples(train, test) or (None, test.first(0))
        return sum(map(len, self._new_words(train, test))) + super().upload_bytes(*whole)

    def trial(self, purchases: Purchases, data: Dataset, split: Split, best: float) -> Outcome:
        """The sample's words serve the real training too."""
        fitted, held_out = data.select(split.fitted), data.select(split.held_out)
        words = [*self._corpus(fitted).parts, *self._corpus(held_out).parts]
        self._bank.buy(purchases, f"Trying {self.encoder.name}", words, for_training=True)
        return self._outcome(self._trained(purchases, fitted), held_out)

    def fit(self, purchases: Purchases, data: Dataset) -> Fitted:
        corpus, self._trained_on = self._corpus(data), data
        self._bank.buy(purchases, "Training words", corpus.parts)
        self._weigh_trade(purchases, data)
        return Fitted(self._trained(purchases, data), corpus.errors)

    def certify(self, purchases: Purchases, head: "VotingHead", inputs: Dataset) -> Outcome:
        bank = self._bank
        bank.buy(purchases, "Test words", self._corpus(inputs).parts)
        outcome = self._outcome(head, inputs)
        outcome.answers.require_an_answer()
        if bank.unanswered:
            word, error = next(iter(bank.unanswered.items()))
            outcome.notes.append(
                f"The service did not answer for {len(bank.unanswered):,} of the words, such as "
                f"{word!r} ({error}). Each counts against its text; --from asks again."
            )
        reused, unanswered = len(bank) - bank.bought, len(bank.unanswered)
        outcome.summary.update(
            queries={"per_training_input": None, "per_test_input": None, "per_new_word": 1},
            method=None,
            tokeniser=self._tokeniser,
            words={"bought": bank.bought, "reused": reused, "unanswered": unanswered},
            whole_texts=self._comparison(purchases, head, inputs),
            guard=self._guard,
            trade=self._trade,
        )
        return outcome

    def plain_features(self, purchases: Purchases, inputs: Dataset) -> np.ndarray:
        """The mean of each text's words, since the service sees no text whole."""
        corpus, bank = self._corpus(inputs), self._bank
        bank.buy(purchases, "Test words", corpus.parts)  # those of training are in the bank
        rows = bank.rows(corpus.parts)
        means = np.full((len(inputs), self.encoder.dimension), np.nan, np.float32)
        for position in range(len(inputs)):
            own = rows[corpus.text(position)]
            if (known := own >= 0).any():
                shares = corpus.shares(position)[known]
                means[position] = shares @ bank.features[own[known]] / shares.sum()
        return means

    def keep(self, out: Path, head: "Head") -> None:
        self._bank.save(out)
        super().keep(out, head)

    @classmethod
    def adopt(cls, head: "Head", *, hosted: bool = False) -> "VotingHead":
        from reaas.certification.methods.edits.votes import VotingHead

        return VotingHead.of(head).checked()

    @classmethod
    def examine(cls, file: "HeadFile") -> list[int]:
        least = FIRST_GUARDING_TOKENISER if "guard" in file.settings else min(HEAD_TOKENISERS)
        file.whole_number("tokeniser", least, max(HEAD_TOKENISERS))
        if "guard" in file.settings:
            _examine_guard(file)
        if (listed := file.tensors.pop("words", None)) is None:
            return file.take_graph()
        offsets = file.take("word_offsets", len(file.classes))
        if len(offsets) > MAX_HOSTED_WORDS:
            limit = f"the limit is {MAX_HOSTED_WORDS:,}"
            raise LimitError(f"the head knows {len(offsets):,} words; {limit}")
        try:
            words = bytes(listed["data"]).decode().split(maxsplit=len(offsets))
        except UnicodeDecodeError:
            raise DataError("the head's words are not UTF-8") from None
        if listed["dtype"] != "U8" or len(words) != len(offsets):
            raise DataError("the head's words do not match their offsets")
        widths = file.take_graph()
        if words != sorted(words):  # older heads list them as their training texts ran
            order = sorted(range(len(words)), key=words.__getitem__)
            text = "\n".join(sorted(words)).encode()
            file.rewrite(words=np.frombuffer(text, np.uint8), word_offsets=offsets[order])
        return widths

    def price(self, head: "HeadFacts", sizes: np.ndarray) -> Price:
        """Each character may be a part of a word."""
        voting = head.seconds + len(head.classes) * _SECONDS_A_SCORE
        a_character = _SECONDS_A_LETTER + voting / _LETTERS_A_WORD
        a_character += 0 if self._guard is None else _SECONDS_A_SPELT_LETTER
        return Price(
            np.maximum(sizes, 1),
            head_seconds=_SECONDS_A_TEXT,
            seconds_a_character=a_character,
            count_new=partial(count_new_parts, tokeniser=self._tokeniser),
            seconds_a_query=self._word_seconds(_WORD_ALONE),
        )

    def _new_words(self, *sets: Dataset | None) -> list[str]:
        corpora = [self._corpus(texts) for texts in sets if texts]
        return self._bank.missing(word for corpus in corpora for word in corpus.parts)

    def _word_seconds(self, words: int) -> float:
        return words / WORDS_A_COST * self.seconds("features")

    def _weigh_trade(self, purchases: Purchases, data: Dataset) -> None:
        """Try each tradeoff on held-out texts, and take an affordable one unless a flag says."""
        labels, seed = data.labels or [], self.run.seed or 0
        if not (positions := held_out_for_trade(self._corpus(data), labels, self._radius, seed)):
            return
        fitted = data.select(np.delete(np.arange(len(data)), positions))
        held_out, outcomes = data.select(positions), {}
        for tradeoff in sorted({*TRADEOFFS, self._tradeoff}):
            head = self._trained(purchases, fitted, f"Trying a tradeoff of {tradeoff:g}", tradeoff)
            outcomes[tradeoff] = self._outcome(head, held_out)
        asked_by = None
        if self.options.tradeoff is not None:
            asked_by = "--tradeoff"
        elif self.run.radius is not None and not self.run.is_default_radius:
            asked_by = "--radius"
        else:
            right = {tradeoff: outcome.counted for tradeoff, outcome in outcomes.items()}
            self._tradeoff = affordable_tradeoff(right)
        self._trade = trade_figures(outcomes, self._radius, self._tradeoff, asked_by)

    def _trained(
        self,
        purchases: Purchases,
        data: Dataset,
        label: str = "Training the head",
        tradeoff: float | None = None,
    ) -> "VotingHead":
        from reaas.certification.head import kept_head
        from reaas.certification.methods.edits.training import train_votes
        from reaas.certification.methods.edits.votes import VotingHead

        corpus, features, service = self._corpus(data), self._bank.features, purchases.service
        rows, seed = self._bank.rows(corpus.parts), self.run.seed or 0
        aim: dict[str, Any] = {"radius": self._radius, "guard": self._guard, "seed": seed}
        aim["tradeoff"] = tradeoff or self._tradeoff

        def fit() -> "Head":
            tick = service.progress.stage(label)
            head = train_votes(corpus, data.labels or [], features, rows, **aim, progress=tick)
            return replace(head, encoder_digest=self.encoder.digest)

        arrays = array_digest(corpus.tokens, corpus.sizes, corpus.starts, rows, features)
        return VotingHead.of(
            kept_head(service.journal, fit, arrays, corpus.parts, data.labels, aim)
        )

    def _outcome(self, head: "VotingHead", inputs: Dataset) -> Outcome:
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

        def words_bought(position: int) -> list[str]:
            words = [corpus.parts[token] for token in np.unique(corpus.text(position))]
            return list(compress(words, self._bank.rows(words) >= 0))

        details = {"explain": partial(explain, corpus, votes, head.classes)}
        return Outcome(
            self.threat, inputs, predictions, answers, 0.0, details=details, charge=words_bought
        )

    def _samples(self, train: Dataset | None, test: Dataset) -> tuple[Dataset, Dataset] | None:
        """The training and the test texts that the service sees whole."""
        if train is None or test.labels is None or not self.options.whole_texts:
            return None
        count, seed = self.options.whole_texts // 2, self.run.seed or 0
        fitted, tested = (
            sample_of(texts, self._corpus(texts), count, seed) for texts in (train, test)
        )
        return (fitted, tested) if len(set(fitted.labels or ())) > 1 and len(tested) else None

    def _comparison(
        self, purchases: Purchases, head: "VotingHead", inputs: Dataset
    ) -> dict[str, Any] | None:
        """The votes beside an ordinary head."""
        if self._trained_on is None or not (samples := self._samples(self._trained_on, inputs)):
            return None
        (fitted, tested), earlier = samples, purchases.spent.total()
        if (accuracy := ordinary_accuracy(purchases, fitted, tested)) is None:
            return None
        is_all = len(fitted) == len(self._trained_on)
        equal = head if is_all else self._trained(purchases, fitted, "Training on the sample")
        return {
            "training_count": len(fitted),
            "test_count": len(tested),
            "queries": purchases.spent.total() - earlier,
            "accuracy": accuracy,
            "votes_accuracy": float(np.mean(self._outcome(equal, tested).counted)),
            "certified_head_accuracy": float(np.mean(self._outcome(head, tested).counted)),
        }


def _check_guard(guard: str, classes: list[str]) -> None:
    if len(classes) != 2:
        raise OptionError("guard", f"is for two classes, and the data has {len(classes):,}")
    if guard not in classes:
        raise OptionError("guard", f"is {classes[0]!r} or {classes[1]!r}, not {guard!r}")


def _examine_guard(file: "HeadFile") -> None:
    if len(file.classes) != 2:
        raise DataError("a head with a guard must have two classes")
    file.class_name("guard")
    file.number("threshold", most=MOST_THRESHOLD)
    if "spelling" in file.tensors and len(file.take("spelling", 2)) != SPELLING_ROWS:
        raise DataError(f"the head's spelling must have {SPELLING_ROWS:,} rows")


METHOD = ByEdits
