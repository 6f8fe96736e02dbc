"""The sequential test's chance of a false proof, worked out exactly over every path of votes."""

import numpy as np
import pytest
from scipy.stats import beta, norm

from reaas.certification.methods.noise.sequential import FIRST_ROUND, Ballot, SequentialTest


def chance_of_ever_proving(proves, share, draws):
    """At the true `share`, for someone who looks after every vote and stops at the first proof."""
    open_paths, proven = np.ones(1), 0.0  # by the number of wins
    for count in range(1, draws + 1):
        open_paths = np.append(open_paths * (1 - share), 0) + np.append(0, open_paths * share)
        wins = np.arange(count + 1)
        stopped = proves(wins, count - wins)
        proven += open_paths[stopped].sum()
        open_paths[stopped] = 0
    return proven


@pytest.mark.parametrize("alpha", [0.001, 0.1])
@pytest.mark.parametrize(("aim", "share"), [(0.5, 0.5), (0.76, 0.76), (0.76, 0.6), (0.76, 0.97)])
def test_no_stopping_rule_proves_more_than_the_true_share_too_often(aim, share, alpha):
    test = SequentialTest(aim, alpha)
    chance = chance_of_ever_proving(lambda *votes: test.proves(share, *votes), share, 400)
    assert alpha / 10 < chance <= alpha


def test_a_fixed_sample_bound_checked_after_every_vote_would_not_pass():
    def clopper_pearson(wins, losses):
        return np.nan_to_num(beta.ppf(0.001, wins, losses + 1)) > 0.76

    assert chance_of_ever_proving(clopper_pearson, 0.76, 400) > 0.005


@pytest.mark.parametrize(
    ("wins", "losses"), [(30, 0), (90, 10), (280, 19), (3, 0), (20, 80), (0, 0)]
)
def test_the_lower_bound_is_the_largest_share_that_is_proven(wins, losses):
    test = SequentialTest(0.76, 0.001)
    bound = test.lower_bound(wins, losses)
    assert bound == 0.5 or test.proves(bound, wins, losses)
    assert not any(test.proves(it, wins, losses) for it in np.linspace(bound + 1e-9, 1 - 1e-9, 50))


def polled(choices, radius=0.5, classes=3):
    ballot, wanted = Ballot(classes, 0.7, radius, 0.001, 300), FIRST_ROUND
    while wanted:
        ballot.add(np.resize(choices, 300)[ballot.draws : ballot.draws + wanted])
        wanted = ballot.wanted()
    return ballot


def test_an_easy_image_stops_at_the_first_draw_that_proves_the_radius():
    ballot = polled([2])
    assert (ballot.winner, ballot.draws, ballot.votes.sum()) == (2, 29, 28)
    assert 0.5 < ballot.proven_radius() < 0.7 * norm.ppf(0.001 ** (1 / 28))
    ballot.votes[2] -= 1
    assert ballot.proven_radius() < 0.5


def test_a_class_that_lost_the_first_draw_has_less_of_alpha_and_can_still_win():
    late = polled([0] + [2] * 299)
    assert late.winner == 2 and late.proven_radius() > 0.5
    assert late.draws == 40 and polled([0] + [2] * 299, classes=100).draws > 50
    alphas = []
    for winner in range(3):
        late.votes[:] = np.eye(3)[winner]
        alphas.append(late._test().alpha)
    assert sum(alphas) == pytest.approx(0.001)


def test_a_split_vote_is_given_up_at_once_and_keeps_its_leading_class():
    ballot = polled([1, 0, 1, 2, 1, 0])
    assert (ballot.winner, ballot.draws, ballot.proven_radius()) == (1, FIRST_ROUND, 0)


def test_without_a_radius_every_draw_is_taken_and_a_hopeless_radius_takes_none():
    assert polled([1], radius=None).draws == 300
    assert polled([1], radius=1e6).draws == FIRST_ROUND
