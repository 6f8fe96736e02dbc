"""Stopping early gives the verdict of all the votes, and a certified label meets no other."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from reaas.certification.methods.masks.grid import Grid
from reaas.certification.methods.masks.proof import (
    Verdict,
    Vote,
    by_double_masks,
    by_masks,
    strongest_dissent,
)

MASKS = 4
VIEWS = Grid(0.14, 2, True).views


def settled(decide, table, step):
    """The verdict, and how many views it took."""
    votes = {}
    while isinstance(found := decide(votes, MASKS), list):
        assert found and votes.keys().isdisjoint(found) and len(set(found)) == len(found)
        votes |= {view: table[view] for view in found[:step]}
    return found, len(votes)


def by_the_book(table):
    """PatchCleanser's label and certificate, from every vote."""
    labels = np.empty((MASKS, MASKS), int)
    for (one, other), vote in table.items():
        labels[one, other] = labels[other, one] = vote.label
    majority = np.bincount(labels.diagonal()).argmax()
    for row, label in zip(labels, labels.diagonal(), strict=True):
        if label != majority and (row == label).all():
            return Verdict(label)
    is_clear = all(vote.lead > 0 for vote in table.values())
    return Verdict(majority, bool(is_clear and (labels == majority).all()))


def random_tables(count):
    random = np.random.default_rng(0)
    for _ in range(count):
        labels = random.choice(3, len(VIEWS), p=random.dirichlet([0.4] * 3)).tolist()
        leads = random.uniform(-0.02, 1, len(VIEWS)).tolist()
        yield dict(zip(VIEWS, map(Vote, labels, leads), strict=True))


@pytest.mark.parametrize("step", [1, 3, 100])
def test_stopping_early_gives_the_verdict_of_all_the_votes(step):
    kinds = Counter()
    for table in random_tables(2000):
        verdict, bought = settled(by_double_masks, table, step)
        assert verdict == by_the_book(table)
        singles = [table[view] for view in VIEWS[:MASKS]]
        labels = [vote.label for vote in singles]
        agree = len(set(labels)) == 1 and all(vote.lead > 0 for vote in singles)
        assert settled(by_masks, table, step)[0] == Verdict(labels[0] if agree else None, agree)
        kinds["certified"] += verdict.is_certified
        kinds["overruled"] += labels.count(verdict.label) == 1
        kinds["early"] += bought < len(VIEWS)
    assert min(kinds.values()) > 20


@pytest.mark.parametrize("hiding", range(MASKS))
def test_no_votes_of_the_views_that_show_a_sticker_turn_a_certified_label(hiding):
    swayed = [view for view in VIEWS if hiding not in view]
    for labels in product(range(3), repeat=len(swayed)):
        table = dict.fromkeys(VIEWS, Vote(1, 0.1))
        table |= {view: Vote(label, 5.0) for view, label in zip(swayed, labels, strict=True)}
        assert settled(by_double_masks, table, 2)[0].label == 1
        assert settled(by_masks, table, 2)[0].label in (1, None)


@pytest.mark.parametrize("view", VIEWS)
def test_a_vote_that_rounding_could_turn_certifies_nothing(view):
    table = dict.fromkeys(VIEWS, Vote(1, 1.0)) | {view: Vote(1, 0.0)}
    assert settled(by_double_masks, table, 3)[0] == Verdict(1)
    assert (settled(by_masks, table, 3)[0] == Verdict(None)) == (view[0] == view[1])


def test_the_region_shown_is_the_surest_of_another_class():
    votes = dict.fromkeys(VIEWS[:3], Vote(0, 9.0))
    assert strongest_dissent(votes, None) is None
    votes |= {(3, 3): Vote(2, 1.0), (4, 4): Vote(1, 2.0)}
    assert strongest_dissent(votes, None) == (4, 4)
