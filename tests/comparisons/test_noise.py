from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import binom

from reaas.bounds import Graph, Linear, ReLU
from reaas.certification.methods.bounds.smoothing import ABSTAIN, Smoothed, certify_by_votes
from reaas.certification.methods.seaas.noise import PixelNoise, train_under_noise


def noise(sigma, seed=0, block_values=2**16):
    return PixelNoise(sigma, np.random.default_rng(seed), block_values)


def brightness(images):
    """Class 0 above 1/2 and class 1 below, so a one-pixel image's true radius is |x - 1/2|."""
    lead = images.flatten(1).float() - 127.5
    return torch.cat([lead, -lead], dim=1)


def one_pixel(*values):
    return np.array(values).reshape(-1, 1, 1, 1)


@pytest.mark.parametrize("scale", [np.float32(1 / 255), np.uint8(1)])
def test_radii_come_near_the_true_ones_from_below_though_the_noise_is_clipped(scale):
    pixels = one_pixel(255, 51, 153).astype(np.uint8) * scale
    winners, radii = noise(0.5).certify(brightness, pixels, 100_000, 0.001)
    true = torch.tensor([0.5, 0.3, 0.1])
    assert winners.tolist() == [0, 1, 0]
    assert (radii < true).all()
    assert (radii > true - 0.015).all()


def test_an_image_on_the_boundary_abstains():
    winners, radii = noise(0.5).certify(brightness, one_pixel(0.5), 1000, 0.001)
    assert (winners.item(), radii.item()) == (ABSTAIN, 0)


def test_a_radius_is_overstated_no_more_often_than_alpha():
    found = [noise(0.4, seed).certify(brightness, one_pixel(0.8), 200, 0.1) for seed in range(400)]
    assert 10 < sum(radii.item() > 0.3 for _, radii in found) < binom.ppf(0.999, 400, 0.1)


@pytest.mark.parametrize("block_values", [1, 7, 50, 120, 10_000])
def test_the_size_of_a_block_changes_no_vote(block_values):
    pixels = one_pixel(0.1, 0.45, 0.6, 0.9, 0.5)
    plain = pixels.reshape(5, 1) + np.random.default_rng(0).normal(0, 0.3, 50)
    votes = noise(0.3, block_values=block_values).votes(brightness, pixels, 50)
    assert votes.tolist() == [[(row > 0.5).sum(), (row < 0.5).sum()] for row in plain]


def test_training_takes_one_fresh_copy_an_epoch_and_learns_to_ignore_a_fragile_pixel():
    """Both pixels tell the class. The encoder magnifies the first, which the noise drowns."""
    signs = np.tile([1, -1], 100)
    images = (128 + signs[:, None] * [2, 60]).astype(np.uint8).reshape(200, 1, 2, 1)
    seen, accuracy = [], {}

    def encoder(block):
        seen.append(block)
        return block.flatten(1) * torch.tensor([30.0, 1.0])

    for copies in (0, 25):
        seen.clear()
        head, classes = train_under_noise(encoder, [images], signs, noise(0.1), copies)
        sent = torch.stack(seen)
        assert len(sent) == len(sent.unique(dim=0)) == max(1, copies)
        assert np.array_equal(sent[0], images) == (copies == 0)
        noisy = noise(0.1, 1).features(encoder, [images], noisy=True)
        guesses = np.array(classes)[head.forward(noisy.double()).argmax(dim=1)]
        accuracy[copies] = (guesses == signs).mean()
    assert accuracy[0] < 0.7 < 0.9 < accuracy[25]


def test_feature_smoothing_stops_counting_only_for_a_row_that_would_abstain():
    """Three classes meet at the origin. The second row barely has a majority."""
    identity = torch.eye(3)
    layers = [Linear(identity, torch.full((3,), 9.0)), ReLU(), Linear(identity, torch.zeros(3))]
    rows, drawn = torch.tensor([[0.0, 0, 0], [0.65, 0, 0], [0, 0, 3]]).double(), []

    class Watched(Smoothed):
        def votes(self, features, samples):
            drawn.append((len(features), samples))
            return super().votes(features, samples)

    graph = Graph.chain([3], layers)
    winners, radii = Watched(graph, 1.0, np.random.default_rng(0)).certify(rows, 50_000, 0.001)
    unhurried = partial(Smoothed(graph, 1.0, np.random.default_rng(0)).votes, rows)
    assert radii.tolist() == certify_by_votes(unhurried, 50_000, 1.0, 0.001)[1].tolist()
    assert winners.tolist() == [ABSTAIN, 0, 2]
    assert drawn[-1] == (2, 50_000 - 4096)
