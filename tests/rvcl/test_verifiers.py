from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.rvcl.networks import (
    attack_radii,
    certified_radii,
    exact_margin,
    random_pairs,
    shifted,
    steps,
    tiny_encoder,
)
from models.image.encoder import ImageEncoder
from models.image.rvcl import answers, branching, reduced, verifiers
from models.image.rvcl.answers import PRECISION
from models.image.rvcl.claims import Claims
from models.image.rvcl.planes import Planes
from models.image.rvcl.reduced import Reduction
from models.image.rvcl.search import Budget, proofs
from models.image.rvcl.tiles import Tiles, narrowed
from models.image.rvcl.verifiers import VERIFIERS, Trial, verdicts
from reaas.bounds import Flatten, Graph, Linear, ReLU

UNLIMITED = Budget()
# The encoder's own size; a smaller grey image; a larger one that is not square.
SHAPES = [None, (5, 4, 1), (11, 14, 3)]


def verdict(claims, epsilon, verifier, seed=None, budget=UNLIMITED):
    return verdicts(Trial(claims, epsilon, budget), VERIFIERS[verifier], seed)[0]


def reduction_of(claims, epsilon):
    trial = Trial(claims, epsilon, UNLIMITED)
    reduction = Reduction(trial.crown, UNLIMITED)
    reduction.stages = narrowed(reduction.stages, reduction.places, UNLIMITED)
    return trial.crown, reduction.goal(claims.rows[0], 0.0, 0.0)


def two_pixels(*layers, rows, offset):
    encoder = ImageEncoder(Graph.chain((1, 1, 2), [Flatten(), *layers]))
    claim = torch.tensor([rows]).double(), torch.tensor([offset]).double()
    return Claims(encoder, np.array([[[0.5], [0.95]]]), *claim)


@pytest.mark.parametrize("seed", range(2))
def test_beta_crown_agrees_with_the_mixed_integer_optimum(seed):
    kind, epsilon = (("dense", 0.3), ("convolutional", 0.1))[seed % 2]
    pair = random_pairs(tiny_encoder(kind, seed), seed)
    least = exact_margin(pair, epsilon)
    true, false = shifted(pair, 1e-4 - least), shifted(pair, -1e-4 - least)
    assert verdict(true, epsilon, "crown").name == "unknown"
    assert verdict(true, epsilon, "beta-crown").name == "certified"
    assert verdict(false, epsilon, "beta-crown").name == "broken"
    for verifier in ("lipschitz", "crown", "alpha-crown"):
        assert verdict(false, epsilon, verifier).name == "unknown"


def test_the_tree_is_complete_on_linear_programs_alone(monkeypatch):
    monkeypatch.setattr(branching, "_SHARED_STEPS", 0)
    monkeypatch.setattr(branching, "_DOMAIN_STEPS", 1)
    # |a| + |b| - |a + b| / 2 + 0.3 b, for a = x0 - 0.45 and b = x1 - 0.9, is least at their kinks.
    weights = torch.tensor([[1.0, 0], [0, 1], [1, 1]]).double()
    biases = torch.tensor([-0.45, -0.9, -1.35], dtype=torch.float64)
    layer = Linear(torch.cat([weights, -weights]), torch.cat([biases, -biases]))
    for offset, name in ((1e-6, "certified"), (-1e-6, "broken")):
        claims = two_pixels(layer, ReLU(), rows=[1, 1.3, -0.5, 1, 0.7, -0.5], offset=offset)
        assert verdict(claims, 0.2, "beta-crown").name == name


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_bounds_pass_through_the_resizing_and_stay_below_the_optimum(shape):
    pair = random_pairs(tiny_encoder("convolutional"), 0, shape)
    least = exact_margin(pair, 0.05)
    assert Trial(pair, 0.05, UNLIMITED).crown_margins() < least < pair.margins
    assert verdict(shifted(pair, 1e-3 - least), 0.05, "beta-crown").name == "certified"
    assert verdict(shifted(pair, -1e-3 - least), 0.05, "beta-crown").name == "broken"


def test_a_large_image_gets_sound_bounds_from_the_enclosing_box(monkeypatch):
    monkeypatch.setattr("models.image.rvcl.claims._LARGE_IMAGE", 1)
    monkeypatch.setattr(branching, "_SHARED_STEPS", 5)
    monkeypatch.setattr(branching, "_OWN_STEPS", 0)
    pair = random_pairs(tiny_encoder("convolutional"), 0, SHAPES[2])
    false = shifted(pair, -1e-3 - exact_margin(pair, 0.05))
    assert verdict(false, 0.05, "beta-crown", budget=steps(150)).name == "unknown"
    assert verdict(pair, 1e-4, "crown").name == "certified"


@pytest.mark.parametrize("shape", SHAPES)
def test_the_reduced_network_is_exact_and_its_tuned_planes_lie_above_every_relu(shape):
    pair = random_pairs(tiny_encoder("mixed"), 0, shape)
    crown, goal = reduction_of(pair, 0.03)
    goals = [replace(goal, constant=100), replace(goal, form=goal.form.flip(0), constant=100)]
    planes = Planes(goals, branching.first_slopes(goals), UNLIMITED)
    before = planes.bound(torch.float64).value
    assert not planes.prove(10, UNLIMITED)
    after = planes.bound(torch.float64)
    noise = torch.randn(200, goal.stages[0].start, generator=torch.Generator().manual_seed(0))
    variables = points = torch.cat([noise.sign(), noise.tanh(), after.inputs.sign()]).double()
    for stage, plane in zip(goal.stages, planes.frozen(), strict=True):
        z = variables @ stage.weights.T + stage.biases
        assert (stage.lower - 1e-12 <= z).all() and (z <= stage.upper + 1e-12).all()
        above = variables @ plane.forms.T + plane.constants - z.relu()
        assert (above * plane.present).min() >= -1e-12
        variables = torch.cat([variables, z.relu()], dim=1)
    images = torch.stack([crown.pixels_at(point) for point in points]).permute(0, 2, 3, 1)
    margins = pair.encoder.exact_features(images.numpy()) @ pair.rows[0]
    assert torch.allclose(-(variables @ goal.form + goal.constant), margins, atol=1e-12, rtol=0)
    for it, tuned, first in zip(goals, after.value, before, strict=True):
        assert (variables @ it.form).max() + it.constant <= tuned < first


def test_the_way_that_neurons_are_grouped_changes_no_bound(monkeypatch):
    _, goal = reduction_of(random_pairs(tiny_encoder("mixed")), 0.03)
    monkeypatch.setattr("models.image.rvcl.tiles._EXACT_WEIGHTS", 2**12)
    stages, places = goal.stages[:3], goal.places[2]
    *earlier, last = stages
    expected = reduced.highest(last.weights, earlier, [it.line.slope for it in earlier]).value
    shapes = set()
    for passes, limit in ((10**6, 2**25), (100, 2**17), (100, 1)):
        monkeypatch.setattr("models.image.rvcl.tiles._PASSES", passes)
        monkeypatch.setattr("models.image.rvcl.tiles._MAX_WEIGHTS", limit)
        grouped = Tiles(stages, places, torch.arange(len(last)))
        found = grouped.collect(grouped.highest(grouped.weights, -grouped.weights)[0])
        assert torch.allclose(found, expected, atol=1e-12, rtol=0)
        shapes.add(grouped.shape)
    assert len(shapes) == 3


def test_pairs_that_are_refined_together_each_get_their_own_verdict(monkeypatch):
    monkeypatch.setattr(verifiers, "_GOAL_VALUES", 2**19 // 3)
    pairs = random_pairs(tiny_encoder("dense"), negatives=4)
    least = [exact_margin(pairs.select([pair]), 0.3) for pair in range(4)]
    gaps = torch.tensor([1e-3, -1e-3, -1e-3, 1e-3]).double()
    trial = Trial(shifted(pairs, gaps - gaps.new_tensor(least)), 0.3, UNLIMITED)
    assert (trial.crown_margins() < 0).all()
    found = [it.name for it in verdicts(trial, VERIFIERS["beta-crown"], None)]
    assert found == ["certified", "broken", "broken", "certified"]


def test_a_bound_that_passes_only_in_float32_proves_nothing():
    def bounds(dtype):
        return torch.tensor([-1.0, -1.0 if dtype == torch.float32 else 0.0, 1.0])

    assert proofs(bounds, [], 5, UNLIMITED, patience=4) == {0}


@pytest.mark.parametrize("shape", SHAPES)
def test_radii_rise_with_the_verifier_and_stay_under_the_attack(shape):
    pairs = random_pairs(tiny_encoder("convolutional"), 0, shape, negatives=2)
    attacked = [radius or 1.0 for radius in attack_radii(pairs, UNLIMITED)]
    radii = {
        name: np.array(certified_radii(pairs, [[0], [1]], it, steps(150), attacked))
        for name, it in VERIFIERS.items()
    }
    assert (radii["lipschitz"] > 0).all() and (radii["lipschitz"] < radii["crown"]).all()
    for name in ("alpha-crown", "beta-crown"):
        assert (radii["crown"] <= radii[name]).all() and (radii[name] <= attacked).all()
    for pair, radius in enumerate(radii["crown"]):
        assert Trial(pairs, radius, UNLIMITED).crown_margins()[pair] > 0
        beyond = Trial(pairs, radius + 3 * PRECISION, UNLIMITED).crown_margins()[pair]
        assert beyond <= 0 or radius == 1


def test_beta_crown_closes_in_on_the_exact_radius(monkeypatch):
    monkeypatch.setattr(answers, "PRECISION", 1e-3)
    pair = random_pairs(tiny_encoder("dense"))
    (crown,), (beta,) = (
        certified_radii(pair, [[0]], VERIFIERS[name], UNLIMITED, [0.4])
        for name in ("crown", "beta-crown")
    )
    assert crown < beta
    assert exact_margin(pair, beta) > 0 > exact_margin(pair, beta + 1e-3)


def test_a_radius_worked_out_on_paper_counts_the_clipping():
    # 2 - x0 - x1 starts at 0.55, and the second pixel can rise by only 0.05.
    claims = two_pixels(Linear(torch.eye(2)), rows=[-1, -1], offset=1.75)
    (radius,) = certified_radii(claims, [[0]], VERIFIERS["crown"], UNLIMITED)
    assert 0.25 - 2 * PRECISION < radius < 0.25
    (radius,) = certified_radii(claims, [[0]], VERIFIERS["lipschitz"], UNLIMITED)
    assert 0.15 - 2 * PRECISION < radius < 0.15
    assert attack_radii(claims, UNLIMITED)[0] == pytest.approx(0.25, rel=0.01)


def test_the_search_goes_on_where_the_margin_does_not_move_at_first():
    claims = two_pixels(
        Linear(torch.eye(2), torch.tensor([-0.75, 0])), ReLU(), rows=[-1, 0], offset=0.125
    )
    (radius,) = certified_radii(claims, [[0]], VERIFIERS["crown"], UNLIMITED)
    assert 0.375 - 2 * PRECISION < radius < 0.375


def test_a_claim_that_holds_on_every_image_has_radius_one():
    claims = two_pixels(Linear(torch.eye(2)), rows=[1, 1], offset=0.1)
    assert certified_radii(claims, [[0]], VERIFIERS["crown"], UNLIMITED) == [1.0]
    assert attack_radii(claims, UNLIMITED) == [None]


def test_a_relu_that_is_exactly_zero_at_the_centre_and_can_only_fall_stays_off():
    first = Linear(torch.tensor([[1.0, 0], [-1, 0]]), torch.tensor([-0.5, 0.5]))
    second = Linear(torch.tensor([[-1.0, -1], [1, 1]]))
    claims = two_pixels(first, ReLU(), second, ReLU(), rows=[-1, -1], offset=0.1)
    assert verdict(claims, 0.2, "beta-crown").name == "broken"


@pytest.mark.parametrize("shape", SHAPES)
def test_a_counterexample_lies_in_the_clipped_box_and_fails_the_claim(shape):
    pair = random_pairs(tiny_encoder("mixed"), 0, shape)
    found = verdict(pair, 0.3, "lipschitz", seed=0).counterexample
    assert found.shape == pair.pixels.shape and found.min() >= 0 and found.max() <= 1
    assert np.abs(found - pair.pixels).max() <= 0.3
    assert pair.encoder.exact_features(found[None])[0] @ pair.rows[0] <= 0


def test_a_point_that_does_not_fail_is_never_a_counterexample():
    pair = random_pairs(tiny_encoder("mixed"))
    far = torch.tensor(verdict(pair, 0.3, "crown", seed=0).counterexample).permute(2, 0, 1)
    assert pair.refutation(0, far, 1e-4) is None


def test_running_out_of_time_or_memory_gives_unknown(monkeypatch):
    pair = random_pairs(tiny_encoder("dense"))
    true = shifted(pair, 1e-4 - exact_margin(pair, 0.3))
    ticks = iter(range(10**6))
    budget = Budget(clock=lambda: next(ticks)).within(40)
    assert verdict(true, 0.3, "beta-crown", budget=budget).name == "unknown"
    assert next(ticks) < 50
    monkeypatch.setattr(reduced, "MAX_WEIGHTS", 10)
    assert verdict(true, 0.3, "beta-crown").name == "unknown"


def test_a_cancel_interrupts_the_search():
    pair, calls = random_pairs(tiny_encoder("dense")), iter(range(60))
    true = shifted(pair, 1e-4 - exact_margin(pair, 0.3))

    def checkpoint():
        if next(calls, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        verdict(true, 0.3, "beta-crown", budget=Budget(checkpoint=checkpoint))
