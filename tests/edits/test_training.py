"""Uneven classes, and the trade between accuracy and certificates."""

import numpy as np
import pytest
import torch.nn.functional as F

from reaas.certification.methods.edits import training
from reaas.certification.methods.edits.corpus import Corpus
from reaas.certification.methods.edits.trade import affordable_tradeoff, held_out_for_trade
from reaas.certification.methods.edits.votes import Votes
from tests.edits.test_votes import decide
from tests.edits.texts import topic_texts


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(training, "LEAST_STEPS", 40)


def trained(texts, labels):
    corpus = Corpus.of(texts, 3)
    features = np.random.default_rng(0).normal(size=(len(corpus.parts), 8)).astype("f4")
    rows = np.arange(len(features))
    head = training.train_votes(corpus, labels, features, rows, radius=1)
    return head, head.classes[
        decide(Votes.of(head, corpus.parts, features, rows), corpus.text(0))[0]
    ]


def without_weights(monkeypatch):
    loss = F.cross_entropy
    monkeypatch.setattr(F, "cross_entropy", lambda logits, truth, weights: loss(logits, truth))


def test_even_classes_give_the_very_head_that_no_weights_give(monkeypatch):
    weighed, _ = trained(*topic_texts(150, seed=1))
    without_weights(monkeypatch)
    assert trained(*topic_texts(150, seed=1))[0].digest == weighed.digest


def test_a_rare_class_wins_the_words_that_are_commoner_within_it(monkeypatch):
    data = ["prize prize"] * 30 + ["hello hello"] * 70, ["spam"] * 10 + ["ham"] * 90
    assert trained(*data)[1] == "spam"
    without_weights(monkeypatch)
    assert trained(*data)[1] == "ham"


@pytest.mark.parametrize(
    ("right", "taken"),
    [
        ([900, 890, 880, 800], 3),
        ([900, 890, 872, 800], 2),  # 2.8 points are not clearly under 3
        ([900, 850, 840, 800], 1),
        ([700, 800, 900, 900], 4),
    ],
)
def test_the_largest_tradeoff_within_three_points_is_taken(right, taken):
    answers = {number: np.arange(1000) < count for number, count in enumerate(right, start=1)}
    assert affordable_tradeoff(answers) == taken


@pytest.mark.parametrize(
    ("words", "classes", "count", "held_out"),
    [(5, 3, 150, 30), (40, 3, 150, 0), (5, 2, 150, 0), (5, 3, 30, 0)],
)
def test_the_trade_is_measured_for_short_texts_in_many_classes(words, classes, count, held_out):
    labels = [str(number % classes) for number in range(count)]
    corpus = Corpus.of(["word " * words] * count, 3)
    assert len(held_out_for_trade(corpus, labels, 2, 0)) == held_out
