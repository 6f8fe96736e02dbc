"""The sequential test's chance of a false proof, worked out exactly over every path of votes."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import beta, norm

from reaas.certification.methods.noise.ballot import FIRST_ROUND, Ballot
from reaas.certification.methods.noise.plan import Aim
from reaas.certification.methods.noise.sequential import SequentialTest, Tally, elected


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
@pytest.mark.parametrize("share", [0.5, 0.6, 0.76, 0.97])
def test_no_stopping_rule_proves_more_than_the_true_share_too_often(share, alpha):
    test = SequentialTest(alpha)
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
    test = SequentialTest(0.001)
    bound = test.lower_bound(np.array([wins]), np.array([losses]))
    assert bound == 0.5 or test.proves(bound, wins, losses)
    assert not any(test.proves(it, wins, losses) for it in np.linspace(bound + 1e-9, 1 - 1e-9, 50))


def polled(votes, radius=0.5, classes=3, alpha=0.001, most=300):
    ballot, wanted = Ballot(classes, 0.7, radius, alpha, most), min(FIRST_ROUND, most)
    while wanted:
        ballot.add(np.resize(votes, most)[ballot.draws : ballot.draws + wanted])
        wanted = ballot.wanted()
    return ballot


def test_an_easy_image_stops_at_the_first_draw_that_proves_the_radius():
    ballot = polled([2])
    assert (ballot.winner, ballot.draws, ballot.wins) == (2, 29, 28)
    assert 0.5 < ballot.proven_radius() < 0.7 * norm.ppf(0.001 ** (1 / 28))
    assert elected(ballot.votes[:-1], 3, 0.001).radius(0.7) < 0.5


def test_a_class_that_lost_the_first_draw_has_less_of_alpha_and_can_still_win():
    late = polled([0] + [2] * 299)
    assert late.winner == 2 and late.proven_radius() > 0.5
    assert late.draws == 40 and polled([0] + [2] * 299, classes=100).draws > 50
    alphas = [Tally.of(candidate, late.votes, 3, 0.001).test.alpha for candidate in range(3)]
    assert sum(alphas) == pytest.approx(0.001)


@pytest.mark.parametrize("votes", [[1, 0, 1, 2, 1, 0], [-1], [1, -1, -1]])
@pytest.mark.parametrize("radius", [0.5, None])
def test_a_split_vote_has_no_winner(votes, radius):
    ballot = polled(votes, radius)
    assert (ballot.winner, ballot.proven_radius()) == (None, 0)
    assert ballot.draws <= 30 or radius is None


def test_drawing_goes_on_for_a_majority_when_the_radius_is_out_of_reach():
    ballot = polled([1, 1, 0], radius=1)
    assert ballot.winner == 1 and 0 < ballot.proven_radius() < 0.1
    assert 50 < ballot.draws < ballot.max_draws


def test_without_a_radius_every_draw_is_taken_and_a_hopeless_radius_stops_at_a_majority():
    assert polled([1], radius=None).draws == 300
    assert (polled([1], radius=1e6).draws, polled([1], radius=1e6).winner) == (12, 1)


def test_the_first_proof_stands_whatever_votes_follow():
    votes = np.repeat([0, 1], [12, 288])
    assert Tally.of(1, votes, 3, 0.001).first_proof(0.5)
    assert {polled(votes, radius).winner for radius in (None, 0.001, 0.5, 1e6)} == {0}


def test_all_ways_of_asking_about_one_sequence_share_one_proof():
    random = np.random.default_rng(0)
    for share in np.linspace(0.5, 1, 30):
        votes = (random.random(200) < share).astype(int)
        whole = elected(votes, 3, 0.2)
        for radius, most in product((None, 0.05, 0.4, 1), (13, 60, 200)):
            ballot = polled(votes, radius, alpha=0.2, most=most)
            if ballot.winner is not None:
                assert ballot.winner == whole.candidate
                same_draws = elected(votes[: ballot.draws], 3, 0.2)
                assert 0 < ballot.proven_radius() == same_draws.radius(0.7) <= whole.radius(0.7)


def test_large_photographs_try_less_noise_than_an_adapter_was_trained_on():
    def levels(scale):
        return Aim(0.5, scale, 0.001, 300).levels((0.2, 0.8))

    assert levels(2) == [0.22, 0.28, 0.37]
    assert levels(20) == [0.028, 0.037, 0.2]
