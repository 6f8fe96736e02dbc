"""Retraining for real after every small change, and the allowance for rounding."""

from itertools import combinations, product

import numpy as np
import pytest

from reaas.certification.head import FEATURE_VARIATION
from reaas.certification.methods.partitions.dealing import Deck
from reaas.certification.methods.partitions.election import elect
from reaas.certification.methods.partitions.ensemble import train_ensemble
from reaas.data import open_dataset


def features_of(text):
    return np.array(text.split(), float)


def trained(rows, partitions, moved=lambda features: features):
    """A row is a label, and a text that spells out its features."""
    texts, labels = map(list, zip(*rows, strict=True))
    features = moved(np.array([features_of(text) for text in texts]))
    return train_ensemble(Deck.of(open_dataset((texts, labels))), features, partitions, 1, "image")


def at(angle):
    return f"{np.cos(angle):.4f} {np.sin(angle):.4f} 1"


def answers(head, inputs):
    leaders, radii = head.decide(inputs)
    return np.where(radii >= 0, np.array(head.classes)[leaders], ""), radii


CIRCLE = np.array([features_of(at(angle)) for angle in np.linspace(0, 2 * np.pi, 90)])


def every_change(rows, labels):
    pool = [at(1), at(3.3), rows[0][0]]  # the last is a duplicate
    yield from ((None, added) for added in product(pool, labels))
    for position, (text, own) in enumerate(rows):
        yield position, None
        yield from ((position, (text, label)) for label in labels if label != own)


@pytest.mark.parametrize(
    ("counts", "labels", "partitions", "radius"),
    [
        ({"b": 9, "c": 9, "d": 8, "e": 1}, "abcdez", 5, 1),  # `e` may vanish; `a` and `z` are new
        ({"b": 8, "c": 8}, "abcz", 4, 1),  # ties
        pytest.param({"b": 10, "c": 8}, "abc", 6, 2, marks=pytest.mark.slow),
    ],
)
def test_no_change_within_the_radius_alters_a_certified_answer(counts, labels, partitions, radius):
    random = np.random.default_rng(1)
    rows = [
        (at(2 * number + random.normal(0, 0.6)), label)
        for number, (label, count) in enumerate(counts.items())
        for _ in range(count)
    ]
    clean, radii = answers(trained(rows, partitions), CIRCLE)
    assert (radii >= radius).sum() >= 10
    altered = np.zeros(len(CIRCLE), bool)
    for size in range(radius + 1):
        for changes in combinations(every_change(rows, labels), size):
            gone = {position for position, _ in changes}
            poisoned = [row for position, row in enumerate(rows) if position not in gone]
            poisoned += [added for _, added in changes if added]
            random.shuffle(poisoned)
            differs = answers(trained(poisoned, partitions), CIRCLE)[0] != clean
            assert not differs[radii >= size].any(), changes
            altered |= differs
    assert altered[radii == radius - 1].any(), "one more row must be able to alter an answer"


def winner(scores):
    """By the definition: the class that wins every run-off, where the earlier wins a tie."""
    leads = np.sign(scores[:, :, None] - scores[:, None, :]).sum(axis=0)
    wins = (leads > 0) | np.triu(leads == 0)
    return next(iter(np.flatnonzero(wins.all(axis=1))), None)


def test_no_replaced_voters_and_no_movement_within_the_slack_elect_another_class():
    random, tried = np.random.default_rng(0), set()
    for _ in range(150):
        voters = random.integers(3, 7)
        met = random.random((voters, 3)) < 0.85
        scores = met * (random.integers(-1, 3, (voters, 3)) + random.integers(0, 4, 3))
        slack = met * random.choice([0, 0.6], (voters, 3), p=[0.7, 0.3])
        (leader,), (radius,) = elect(scores[None], slack[None])
        tried.add(radius)
        if radius < 0:
            continue
        # The worst movement, and a new class that comes first.
        moved = np.pad(scores + np.where(np.arange(3) == leader, -slack, slack), ((0, 0), (1, 0)))
        for replaced in combinations(range(voters), radius):
            attacked = moved.copy()
            attacked[list(replaced)] = np.where(np.arange(4) == leader + 1, -1, 1)
            assert winner(attacked) == leader + 1
    assert {-1, 0, 1, 2} <= tried


@pytest.mark.parametrize(("count", "dimension"), [(12, 30), (60, 4), (1, 5)])
def test_the_worst_movement_of_features_stays_within_the_slack(count, dimension):
    """Each row moves as far as it may, along the slope of one score."""
    random = np.random.default_rng(0)
    points = 3 + random.normal(size=(count + 2, dimension))
    labels = ["a", "b", *random.choice(["a", "b", "c"], count - 1)]
    rows = [
        (" ".join(map(str, point)), label) for point, label in zip(points[:-1], labels, strict=True)
    ]

    def scored(points):
        return trained(rows, 1, lambda _: points[:-1]).scores(points[-1:])

    scores, slack = scored(points)
    steps = np.eye(points.size).reshape(-1, *points.shape) * 1e-2
    slope = np.array([(scored(points + step)[0] - scores)[0, 0, 0] for step in steps])
    slope = slope.reshape(points.shape)
    slope *= (np.linalg.norm(points, axis=1) / np.linalg.norm(slope, axis=1))[:, None]
    movement = np.abs(scored(points + FEATURE_VARIATION * slope)[0] - scores)
    assert (movement <= slack).all() and movement[0, 0, 0] > slack[0, 0, 0] / 100


def test_an_input_on_the_boundary_never_gets_two_labels():
    rows = [(at(-1), "a"), (at(1), "b")]
    near = np.array([features_of(at(0))]) + np.linspace(-1e-3, 1e-3, 2001)[:, None] * [0, 1, 0]
    shift = np.array([0, FEATURE_VARIATION / 2, 0])
    here = answers(trained(rows, 1, lambda features: features + shift), near)[0]
    there = answers(trained(rows, 1, lambda features: features - shift), near)[0]
    assert ((here == there) | (here == "") | (there == "")).all()
    assert set(here) == {"a", "b", ""}


def test_a_row_alters_only_its_own_voter():
    random = np.random.default_rng(0)
    rows = [(at(random.normal(number)), label) for number, label in enumerate("bc" * 20)]
    clean = trained(rows, 7).scores(CIRCLE)[0]
    poisoned = trained([*rows[::-1], *[("90 -70 0", "a")] * 50], 7).scores(CIRCLE)[0]
    assert (np.abs(poisoned[..., 1:] - clean) > 1e-12).any(axis=(0, 2)).sum() == 1
