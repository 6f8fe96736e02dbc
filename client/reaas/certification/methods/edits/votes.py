"""The votes of words, how many edits an answer is proven to survive, and which words carried it."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import expit

from reaas.certification.head import FEATURE_VARIATION, Head
from reaas.certification.methods.edits import FIRST_GUARDING_TOKENISER, MOST_THRESHOLD
from reaas.certification.methods.edits.bank import UNANSWERED
from reaas.certification.methods.edits.corpus import Corpus, word_means
from reaas.certification.methods.edits.spelling import SPELLING_ROWS, spellings
from reaas.errors import ReaasError
from reaas.words.voters import HEAD_TOKENISERS, find_voters

_ROUNDING = 1e-9  # of one score, and of its part in a float64 sum
_BLOCK = 4096
_WORDS_SHOWN = 90
_WORDS_NAMED = 6
_LONGEST_PIECE = 200  # characters


def word_offsets(words: list[str], logits: torch.Tensor) -> dict[str, torch.Tensor]:
    """A head's own tensors: what it adds to the logits of the words that it met in training.

    They are sorted, since any other order could give the training texts away.
    """
    order = sorted(range(len(words)), key=words.__getitem__)
    text = np.frombuffer("\n".join(sorted(words)).encode(), np.uint8)
    return {"words": torch.tensor(text), "word_offsets": logits[order]}


class VotingHead(Head):
    @cached_property
    def word_numbers(self) -> dict[str, int]:
        """Each known word's row of `word_offsets`."""
        text = self.tensors["words"].numpy().tobytes() if "words" in self.tensors else b""
        return {word: number for number, word in enumerate(text.decode().split())}

    @property
    def slope(self) -> float:
        """The most that its logits move for a unit of L2 in a word's features."""
        return self.constants[-1] + self.rounding.growth

    def checked(self) -> Self:
        """For one that comes from a file."""
        self.check_outputs()
        if (tokeniser := self.settings.get("tokeniser")) not in HEAD_TOKENISERS:
            raise ReaasError(
                f"the saved head needs tokeniser {tokeniser}, which this release lacks"
            )
        if "guard" in self.settings:
            self._check_guard()
        table = self.tensors.get("spelling")
        shape = SPELLING_ROWS, len(self.classes)
        if table is not None and (table.shape != shape or not table.float().isfinite().all()):
            raise ReaasError("the saved head is damaged: its spelling does not match its classes")
        spelling = {} if table is None else {"spelling": table.float()}
        if "words" not in self.tensors:
            return replace(self, tensors=spelling)
        words = self.tensors["words"].numpy().tobytes().decode(errors="replace").split()
        logits = self.tensors.get("word_offsets", torch.empty(0)).float()
        if logits.shape != (len(words), len(self.classes)) or not logits.isfinite().all():
            raise ReaasError("the saved head is damaged: its words do not match their offsets")
        return replace(self, tensors=word_offsets(words, logits) | spelling)

    def _check_guard(self) -> None:
        guard, threshold = self.settings["guard"], self.settings.get("threshold")
        if not (
            guard in self.classes
            and len(self.classes) == 2
            and self.settings["tokeniser"] >= FIRST_GUARDING_TOKENISER
            and isinstance(threshold, float)
            and 0 < threshold <= MOST_THRESHOLD
        ):
            raise ReaasError("the saved head is damaged: its guard does not fit it")


@dataclass(frozen=True)
class Votes:
    """A word's vote for a class is the mean of its parts' scores, each a sigmoid, so in [0, 1].

    A part that is too long scores 0 for every class, in every run. One that the service did not
    answer for may have any scores in another run, so it is always taken at its worst.
    """

    logits: np.ndarray  # parts x classes
    drift: np.ndarray  # for each part, how far its logits may be in another run
    unanswered: np.ndarray  # for each part

    @staticmethod
    def of(head: VotingHead, parts: list[str], features: np.ndarray, rows: np.ndarray) -> "Votes":
        """`rows` gives each part's features, as `WordBank.rows` does."""
        logits = np.full((len(rows), len(head.classes)), -np.inf)
        drift, known = np.zeros(len(rows)), np.flatnonzero(rows >= 0)
        slope = FEATURE_VARIATION * head.slope
        for start in range(0, len(known), _BLOCK):
            some = known[start : start + _BLOCK]
            block = torch.from_numpy(features[rows[some]]).double()
            outputs, errors = head.rounding.at(block)
            logits[some], drift[some] = (
                outputs.numpy(),
                (errors + slope * block.norm(dim=1)).numpy(),
            )
        if numbers := head.word_numbers:
            listed = [position for position, part in enumerate(parts) if part in numbers]
            offsets = head.tensors["word_offsets"].numpy()
            logits[listed] += offsets[[numbers[parts[position]] for position in listed]]
        if (table := head.tensors.get("spelling")) is not None:
            logits += spellings(parts) @ table.numpy()
        if (guard := head.settings.get("guard")) is None:
            return Votes(logits, drift, rows == UNANSWERED)
        guarded, threshold = head.classes.index(guard), head.settings["threshold"]
        return GuardedVotes(logits, drift, rows == UNANSWERED, guarded, threshold)

    def scores(self, tokens: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Words x classes. `sizes` says how many of the tokens each word has."""
        return word_means(expit(self.logits[tokens]), sizes)

    def decide(self, tokens: np.ndarray, sizes: np.ndarray) -> tuple[int | None, int]:
        """A text's class and radius. It abstains, with None, on a tie or a lead too near one.

        An answer needs a lead that outlasts the drift, so no other run gives another class. The
        radius allows for the drift twice, so that within it no other run abstains for drift.
        """
        winner = int(self.scores(tokens, sizes).sum(axis=0).argmax())
        if not (self._leads(tokens, sizes, winner, 1).sum(axis=0) > 0).all():
            return None, 0
        return winner, max(0, safe_edits(self._leads(tokens, sizes, winner, 2.001)))

    def standing(self, tokens: np.ndarray, sizes: np.ndarray) -> tuple[int, float, np.ndarray]:
        """The class that came second, the margin over it, and what each word adds to that."""
        scores = self.scores(tokens, sizes)
        winner, rival = np.argsort(-scores.sum(axis=0))[:2]
        leads = scores[:, winner] - scores[:, rival]
        return rival, leads.sum(), leads

    def _leads(
        self, tokens: np.ndarray, sizes: np.ndarray, winner: int, drifts: float
    ) -> np.ndarray:
        """Words x rivals: the least by which each word's score for the winner passes a rival's."""
        logits, drift = self.logits[tokens], drifts * self.drift[tokens, None]
        rivals = np.arange(logits.shape[1]) != winner
        leads = expit(logits[:, [winner]] - drift) - expit(logits[:, rivals] + drift)
        leads[self.unanswered[tokens]] = -1
        return word_means(leads, sizes) - _ROUNDING


@dataclass(frozen=True)
class GuardedVotes(Votes):
    """Only scores for the guarded class count, and it wins if their sum passes the threshold.

    No score is below 0, even at its worst, so no added word lowers the sum, and r words changed or
    removed take at most the r largest scores. For the other class, an edit adds at most 1.
    """

    guarded: int  # of two classes
    threshold: float

    def decide(self, tokens: np.ndarray, sizes: np.ndarray) -> tuple[int | None, int]:
        """The drift is allowed for as in `Votes`. A text without words is of the other class."""
        least, most = self._ranges(tokens, sizes, 1)
        surely_least, surely_most = self._ranges(tokens, sizes, 2.001)
        # An exact sum does not depend on the order of the words, and never falls as they are added.
        if math.fsum(least) > self.threshold:
            left = np.cumsum(np.sort((surely_least - _ROUNDING).clip(min=0)))[:-1]
            return self.guarded, int((left > self.threshold).sum())
        if math.fsum(most) < self.threshold:
            room = (self.threshold - math.fsum(surely_most)) / (1 + 2 * _ROUNDING)
            return 1 - self.guarded, max(0, math.ceil(room) - 1)
        return None, 0

    def standing(self, tokens: np.ndarray, sizes: np.ndarray) -> tuple[int, float, np.ndarray]:
        scores = self.scores(tokens, sizes)[:, self.guarded]
        if (excess := scores.sum() - self.threshold) > 0:
            return 1 - self.guarded, excess, scores
        return self.guarded, -excess, -scores

    def _ranges(
        self, tokens: np.ndarray, sizes: np.ndarray, drifts: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each word may score."""
        logits, drift = self.logits[tokens, self.guarded], drifts * self.drift[tokens]
        ranges = expit(np.stack([logits - drift, logits + drift], axis=1))
        ranges[self.unanswered[tokens]] = 0, 1
        least, most = word_means(ranges, sizes).T
        return (least - _ROUNDING).clip(min=0), most + _ROUNDING


def safe_edits(leads: np.ndarray) -> int:
    """The most edits after which every rival's column still sums above 0; -1 if not even none.

    Any r edits remove at most r of the words and add at most r. An added word takes at most 1, and
    the removed ones at most the r largest positive leads. So what remains is at least the sum, less
    r, less those leads. That falls as r grows, and is negative once r reaches the number of words,
    since no positive lead is then left: no larger r needs a look.
    """
    largest_first = np.sort(leads.clip(min=0), axis=0)[::-1]
    margins = leads.sum(axis=0)
    if not (margins > 0).all():
        return -1
    taken = np.cumsum(largest_first + 1 + _ROUNDING, axis=0)
    return int((taken < margins).all(axis=1).sum())


@dataclass(frozen=True)
class Explanation:
    rival: str  # the class that came second
    margin: float
    pieces: list[tuple[str, float | None]]  # the text's start; each word with its lead
    is_cut: bool
    carriers: list[tuple[str, float]]  # the words that added most to the margin, repeats summed


def explain(corpus: Corpus, votes: Votes, classes: list[str], text: str) -> Explanation:
    """`text` is one of the corpus."""
    words = list(find_voters(text, corpus.tokeniser))
    numbers = {part: number for number, part in enumerate(corpus.parts)}
    tokens = np.array([numbers[part] for word in words for part in word.parts], int)
    sizes = np.array([len(word.parts) for word in words], int)
    rival, margin, leads = votes.standing(tokens, sizes)
    pieces: list[tuple[str, float | None]] = []
    done = 0
    for (word, _), lead in zip(words[:_WORDS_SHOWN], leads.tolist(), strict=False):
        pieces += [(_short(text[done : word.start()]), None), (_short(word[0]), lead)]
        done = word.end()
    if not (is_cut := len(leads) > _WORDS_SHOWN):
        pieces.append((_short(text[done:]), None))
    totals: dict[str, float] = defaultdict(float)
    for voter, lead in zip(words, leads, strict=True):
        totals[" ".join(voter.parts)] += lead
    strongest = sorted(totals.items(), key=lambda entry: -entry[1])[:_WORDS_NAMED]
    carriers = [(_short(name), total) for name, total in strongest if total >= 0.05]
    return Explanation(classes[rival], margin, pieces, is_cut, carriers)


def _short(piece: str) -> str:
    return piece if len(piece) <= _LONGEST_PIECE else f"{piece[:_LONGEST_PIECE]}…"
