"""The certificate against an exhaustive search, on tiny vocabularies."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import expit

from reaas.bounds import Graph, Linear, ReLU
from reaas.certification.head import FEATURE_VARIATION
from reaas.certification.methods.edits.bank import TOO_LONG, UNANSWERED
from reaas.certification.methods.edits.corpus import Corpus, cautions, forecasts
from reaas.certification.methods.edits.votes import Votes, VotingHead


def exact_votes(logits, unanswered=()):
    logits = np.array(logits, float)
    return Votes(logits, np.zeros(len(logits)), np.isin(np.arange(len(logits)), unanswered))


def decide(votes, text):
    """Each word has one part."""
    return votes.decide(text, np.ones(len(text), int))


def one_edit_further(texts, words):
    """Order has no say, so a text is its sorted words."""
    found = set(texts)
    for text in texts:
        shorter = {text[:i] + text[i + 1 :] for i in range(len(text))}
        found |= shorter | {
            tuple(sorted((*rest, word))) for rest in (text, *shorter) for word in words
        }
    return found


def fewest_edits_to_change(votes, text):
    scores, reached, edits = expit(votes.logits), {tuple(sorted(text))}, 0
    winner = scores[list(text)].sum(axis=0).argmax()
    while True:
        totals = np.array([scores[list(edited)].sum(axis=0) for edited in reached])
        if (np.delete(totals, winner, axis=1).max(axis=1) >= totals[:, winner]).any():
            return edits
        reached, edits = one_edit_further(reached, range(len(scores))), edits + 1


@pytest.mark.parametrize("classes", [2, 3])
def test_no_edits_within_the_radius_change_the_answer_and_one_more_does(classes):
    random, radii = np.random.default_rng(classes), []
    worst_words = 60 * (2 * np.eye(classes) - 1)
    for _ in range(60):
        leaning = random.normal(0, 3, (3, classes)) + 2 * worst_words[0] / 60
        votes = exact_votes([*leaning, *worst_words])
        text = random.integers(0, 4, random.integers(1, 11))
        radii.append(decide(votes, text)[1])
        assert fewest_edits_to_change(votes, text.tolist()) == radii[-1] + 1
    assert set(radii) >= {0, 1, 2, 3}


def test_ties_lose_and_a_text_without_words_abstains():
    votes = exact_votes([[60, -60], [-60, 60], [0, 0]])
    for text in ([], [0, 1], [2, 2]):
        assert decide(votes, np.array(text, int)) == (None, 0)
    # Replacing one of two words, or two of four, makes a tie.
    assert [decide(votes, np.zeros(n, int))[1] for n in range(1, 6)] == [0, 0, 1, 1, 2]


def test_an_unanswered_word_cannot_give_two_runs_two_classes():
    known = [[60, -60], [-60, 60], [1, -1]]
    failed = exact_votes([*known, [-np.inf, -np.inf]], unanswered=[3])
    others = [exact_votes([*known, own]) for own in ([60, -60], [-60, 60], [0, 0])]
    for counts in product(range(6), range(2), range(2), range(3)):
        text = np.repeat(np.arange(4), counts)
        winner, radius = decide(failed, text)
        for other in others if winner is not None else ():
            assert decide(other, text)[0] == winner
            assert fewest_edits_to_change(other, text.tolist()) > radius
    assert decide(failed, np.array([0, 3])) == (None, 0)
    assert decide(failed, np.array([0, 0, 0, 0, 3])) == (0, 1)


def steep_head(slope):
    rows = torch.tensor([[slope, 0.0], [-slope, 0.0]]).double()
    graph = Graph.chain((2,), [Linear(rows), ReLU(), Linear(2 * torch.eye(2).double() - 1)])
    return VotingHead("votes", "edits", ["yes", "no"], graph)


def test_a_radius_holds_while_features_vary_with_their_batch():
    head, rows, text = steep_head(1e4), np.array([0]), np.zeros(40, int)
    for lean in np.linspace(0.5, 30, 40) * FEATURE_VARIATION:
        here = np.array([[lean, 1.0]])
        elsewhere = Votes.of(head, ["a"], here - [[FEATURE_VARIATION, 0]], rows)
        winner, radius = decide(Votes.of(head, ["a"], here, rows), text)
        assert winner is None or decide(exact_votes(elsewhere.logits), text) >= (0, radius)
        assert winner is None or lean > FEATURE_VARIATION
        assert radius == 0 or decide(elsewhere, text)[0] == 0
    assert radius > 10


def test_scores_stay_between_0_and_1_for_any_features():
    features = np.array([[3e38, 0], [-3e38, 3e38], [0, 0]], np.float32)
    rows = np.array([0, 1, 2, TOO_LONG, UNANSWERED])
    votes = Votes.of(steep_head(1e30), list("abcde"), features, rows)
    scores = votes.scores(np.arange(5), np.ones(5, int))
    assert scores.tolist() == [[1, 0], [0, 1], [0.5, 0.5], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("这部电影真的非常好看我很喜欢 " * 30, "without spaces"),
        ("这部 电影 真的 非常 好看 " * 10, None),
        ("cheap pills", "short for 2 edits"),
        ("it isn\u2019t a good film " * 10, "negation"),
        ("a knot is nothing noble " * 10, None),
    ],
)
def test_texts_that_suit_votes_badly_get_a_warning(text, warning):
    corpus = Corpus.of([text] * 3, 2)
    notes = cautions(corpus) + forecasts(corpus, 2)
    assert [warning in note for note in notes] == ([True] if warning else [])
