"""Warnings for the texts on which word votes do badly."""

import re
from collections.abc import Callable

import numpy as np

from reaas.certification.methods.edits.corpus import Corpus

_NEGATION = re.compile(r"not|no|never|nor|neither|cannot|without|hardly|.+n't")
# Thai, Lao, Burmese, Khmer, kana and Han. Only tokeniser 2 leaves runs of them whole.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{7}")
_LEAST_SHARE = 0.2  # of the texts
_WORDS_PER_EDIT = 10  # with fewer, most answers cannot be certified


def cautions(corpus: Corpus, radius: int) -> list[str]:
    notes = []
    if (share := _share_with(corpus, _UNSPACED.search)) >= _LEAST_SHARE:
        notes.append(
            f"{share:.0%} of the test texts are in a script without spaces, so a whole phrase "
            "counts as one word for this head. A newly trained one reads each character."
        )
    if (median := float(np.median(corpus.lengths))) < _WORDS_PER_EDIT * radius:
        edits = "1 edit" if radius == 1 else f"{radius:,} edits"
        notes.append(
            f"The test texts are short for {edits}: their median is {median:,.0f} words, and an "
            f"answer needs a lead of about {2 * radius:,} full votes. Expect few certificates."
        )
    if (share := _share_with(corpus, _NEGATION.fullmatch)) >= _LEAST_SHARE:
        notes.append(
            f"{share:.0%} of the test texts have a negation. Each word votes alone, so "
            '"not good" counts as "not" plus "good". Where that decides the class, it errs.'
        )
    return notes


def _share_with(corpus: Corpus, matches: Callable[[str], object]) -> float:
    marked = np.array([bool(matches(part)) for part in corpus.parts], bool)
    return float(np.mean([marked[corpus.text(i)].any() for i in range(len(corpus))]))
