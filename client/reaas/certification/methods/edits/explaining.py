"""For the report: which words carried an answer."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from reaas.certification.methods.edits.corpus import Corpus
from reaas.certification.methods.edits.votes import Votes
from reaas.words.voters import find_voters

_WORDS_SHOWN = 90
_WORDS_NAMED = 6
_LONGEST_PIECE = 200  # characters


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
    tokens = np.array([numbers[part] for word in words for part in word.parts])
    scores = votes.scores(tokens, np.array([len(word.parts) for word in words]))
    winner, rival = np.argsort(-scores.sum(axis=0))[:2]
    leads = (scores[:, winner] - scores[:, rival]).tolist()
    pieces: list[tuple[str, float | None]] = []
    done = 0
    for (word, _), lead in zip(words[:_WORDS_SHOWN], leads, strict=False):
        pieces += [(_short(text[done : word.start()]), None), (_short(word[0]), lead)]
        done = word.end()
    if not (is_cut := len(leads) > _WORDS_SHOWN):
        pieces.append((_short(text[done:]), None))
    totals: dict[str, float] = defaultdict(float)
    for voter, lead in zip(words, leads, strict=True):
        totals[" ".join(voter.parts)] += lead
    strongest = sorted(totals.items(), key=lambda entry: -entry[1])[:_WORDS_NAMED]
    carriers = [(_short(name), total) for name, total in strongest if total >= 0.05]
    return Explanation(classes[rival], sum(leads), pieces, is_cut, carriers)


def _short(piece: str) -> str:
    return piece if len(piece) <= _LONGEST_PIECE else f"{piece[:_LONGEST_PIECE]}…"
