"""A guarded class: its proof against an exhaustive search, and its training."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit

from reaas.certification.methods.edits.spelling import spellings
from reaas.certification.methods.edits.votes import GuardedVotes
from reaas.certification.threats import THREATS
from tests.edits.test_votes import decide, one_edit_further

OTHER, GUARDED = 0, 1


def guarded_votes(logits, threshold, drift=0.0, unanswered=()):
    logits = np.outer(logits, [-1.0, 1.0])
    failed = np.isin(np.arange(len(logits)), unanswered)
    return GuardedVotes(logits, np.full(len(logits), drift), failed, GUARDED, threshold)


def test_no_edits_within_either_radius_change_the_answer_and_one_more_does():
    random, seen = np.random.default_rng(0), set()
    for _ in range(80):
        logits, threshold = [*random.normal(0, 3, 3), 60, -60], random.uniform(0.5, 4)
        text = random.integers(0, 4, random.integers(0, 9))
        winner, radius = decide(guarded_votes(logits, threshold), text)
        scores, reached, edits = expit(logits), {tuple(sorted(text))}, 0
        while all((scores[list(own)].sum() > threshold) == winner for own in reached):
            reached, edits = one_edit_further(reached, range(5)), edits + 1
        assert edits == radius + 1
        seen.add((winner, radius))
    assert seen >= set(product((OTHER, GUARDED), range(3)))


def test_no_padding_takes_anything_from_the_guarded_class():
    """Not words that score 0, whose rounding could add up, nor words that went unanswered."""
    votes = guarded_votes([60, -np.inf, -60, -np.inf], 2 - 1e-6, drift=0.1, unanswered=[3])
    for count, padding in product((2, 5), (1, 2, 3)):
        text = np.repeat([0, padding], [count, 20_000])
        assert decide(votes, text) == (GUARDED, count - 2)


def test_a_tie_abstains_and_lies_outside_the_radius():
    votes = guarded_votes([60, -60], 3.0)
    found = [decide(votes, np.array([1] + [0] * count)) for count in range(6)]
    assert found == [(OTHER, 2), (OTHER, 1), (OTHER, 0), (None, 0), (GUARDED, 0), (GUARDED, 1)]


def test_an_unanswered_word_or_drift_cannot_give_two_runs_two_classes():
    here = guarded_votes([3, -1, -np.inf], 2.5, drift=0.2, unanswered=[2])
    moves = product((-0.2, 0.2), (-60, 60))
    others = [guarded_votes([3 + moved, -1 + moved, own], 2.5) for moved, own in moves]
    for counts in product(range(6), range(4), range(3)):
        text = np.repeat(np.arange(3), counts)
        winner, radius = decide(here, text)
        for other in others if winner is not None else ():
            assert decide(other, text)[0] == winner and decide(other, text)[1] >= radius
    assert decide(here, np.array([0, 0, 2])) == (None, 0)


def test_spelling_is_hashed_as_stored_heads_expect():
    rows = spellings(["a1", "\u597d", "a2"])
    assert [rows[[number]].indices.tolist() for number in (0, 1)] == [
        [15054, 18467, 2278, 7994, 25116, 8971, 27922],
        [3539, 15555, 16709, 23290],
    ]
    assert rows[[0]].indices[-1] == rows[[2]].indices[-1]  # they have one shape


@pytest.mark.parametrize(("label", "edits"), [("spam", 1), ("ham", 4)])
def test_added_words_are_no_distance_from_the_guarded_class(label, edits):
    settings = {"tokeniser": 3, "guard": "spam"}
    assert THREATS["edits"].distance("win cash", "hi mum win c4sh love", label, settings) == edits
