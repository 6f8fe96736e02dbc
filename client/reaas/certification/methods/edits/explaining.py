"""For the report: which words carried an answer."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from reaas.certification.methods.edits.corpus import Corpus
from reaas.certification.methods.edits.votes import Votes
from reaas.words.tokeniser import find_words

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
    own, numbers = Corpus.of([text]), {word: number for number, word in enumerate(corpus.words)}
    tokens = np.array([numbers[word] for word in own.words])[own.tokens]
    scores = votes.scores(tokens)
    winner, rival = np.argsort(-scores.sum(axis=0))[:2]
    leads = (scores[:, winner] - scores[:, rival]).tolist()
    pieces: list[tuple[str, float | None]] = []
    done = 0
    for word, lead in zip(islice(find_words(text), _WORDS_SHOWN), leads, strict=False):
        pieces += [(_short(text[done : word.start()]), None), (_short(word[0]), lead)]
        done = word.end()
    if not (is_cut := len(leads) > _WORDS_SHOWN):
        pieces.append((_short(text[done:]), None))
    totals = np.bincount(own.tokens, leads)
    strongest = np.argsort(-totals)[:_WORDS_NAMED]
    carriers = [(own.words[it], float(totals[it])) for it in strongest if totals[it] >= 0.05]
    return Explanation(classes[rival], sum(leads), pieces, is_cut, carriers)


def _short(piece: str) -> str:
    return piece if len(piece) <= _LONGEST_PIECE else f"{piece[:_LONGEST_PIECE]}…"
