import numpy as np
import pytest
import torch
from hypothesis import given, settings

from reaas.bounds import Add, Graph, Linear, ReLU, backward, margin_radii
from reaas.bounds.crown import Crown, L2Ball
from reaas.bounds.lowering import lower
from reaas.bounds.search import largest_accepted
from tests.bounds.random_graphs import GraphMaker, climb, jacobian, seeds


def dense_layers(graph):
    return {
        value: (
            jacobian(layer.forward, graph.shapes[source]),
            layer.forward(torch.zeros(1, *graph.shapes[source]).double()).flatten(),
        )
        for value, (layer, (source, *_)) in graph.numbered()
        if not isinstance(layer, Add | ReLU)
    }


def textbook_crown(graph, maps, x, radius, stretch):
    """Bounds on the output as CROWN's paper states them, from dense matrices and biases."""
    lines = {}

    def upper(value, rows):
        pending, constant = {value: rows}, 0
        for at in range(value, 0, -1):
            if at not in pending:
                continue
            rows, (layer, inputs) = pending.pop(at), graph.nodes[at - 1]
            if isinstance(layer, ReLU):
                high, intercept, low = lines[at]
                constant = constant + rows.clamp(min=0) @ intercept
                rows = rows.clamp(min=0) * high + rows.clamp(max=0) * low
            elif not isinstance(layer, Add):
                rows, constant = rows @ maps[at][0], constant + rows @ maps[at][1]
            for source in inputs:
                pending[source] = pending.get(source, 0) + rows
        return pending[0] @ x.flatten() + radius * (pending[0] @ stretch).norm(dim=1) + constant

    def bounds(value):
        units = torch.eye(graph.sizes[value], dtype=torch.float64)
        return -upper(value, -units), upper(value, units)

    for value, (layer, (source, *_)) in graph.numbered():
        if isinstance(layer, ReLU):
            low, high = bounds(source)
            low, high = low.clamp(max=0), high.clamp(min=0)
            slope = high / (high - low).clamp(min=1e-300)
            lines[value] = (slope, -slope * low, (slope > 0.5).double())
    return bounds(graph.output)


def without_max_pooling(seed):
    """A window's equal maxima put the choice of the lower slope at the mercy of rounding."""
    maker = GraphMaker(seed)
    maker.max_pool = maker.residual
    return maker


def test_crown_gives_the_bounds_worked_out_by_hand():
    # relu(x) at 0.25 within 1: the chord reaches 1.25, and the lower line y = x reaches -0.75.
    graph = Graph.chain((1,), [ReLU()])
    crown = Crown(graph, L2Ball(torch.tensor([[0.25]]), torch.ones(1)))
    assert crown.changes(1).flatten().tolist() == pytest.approx([1, 1])
    # At -0.25 the lower line is y = 0, and the chord reaches 0.75.
    crown = Crown(graph, L2Ball(torch.tensor([[-0.25]]), torch.ones(1)))
    assert crown.changes(1).flatten().tolist() == pytest.approx([0.75, 0])


@given(seeds)
@settings(max_examples=30)
def test_bounds_over_receptive_fields_equal_those_from_dense_matrices(seed):
    maker = without_max_pooling(seed)
    graph = lower(maker.network(), "cpu", torch.float64).graph
    x, radii = maker.tensor(2, *graph.input_shape), torch.tensor([0.05, 0.4]).double()
    roots = [maker.tensor(size, size) / size**0.5 for size in graph.input_shape]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backward._BLOCK_VALUES, "cpu", maker.pick(2**11, 2**19))
        rise, fall = Crown(graph, L2Ball(x, radii, tuple(roots))).changes(graph.output)
    stretch, maps = torch.kron(roots[0], torch.kron(roots[1], roots[2])), dense_layers(graph)
    for i, output in enumerate(graph.forward(x)):
        low, high = textbook_crown(graph, maps, x[i], radii[i], stretch)
        torch.testing.assert_close(output + rise[i], high)
        torch.testing.assert_close(output - fall[i], low)


@given(seeds)
@settings(max_examples=40)
def test_attacked_points_stay_inside_crown_s_bounds(seed):
    maker = GraphMaker(seed)
    graph = maker.network()
    x, radius = maker.tensor(1, *graph.input_shape), maker.pick(0.01, 0.2, 2.0)
    lowered = lower(graph, "cpu", torch.float64).graph
    bounds = Crown(lowered, L2Ball(x, x.new_tensor([radius]))).changes(lowered.output).flatten()
    units = torch.eye(graph.sizes[-1])
    forms, output = torch.cat([units, -units]), graph.forward(x)
    start = maker.tensor(len(forms), *graph.input_shape)
    reached = climb(lambda d: ((graph.forward(x + d) - output) * forms).sum(dim=1), start, radius)
    assert (reached <= bounds + 1e-11).all()


def margins_of(graph, x):
    units = torch.eye(graph.sizes[-1], dtype=torch.float64)
    return units[graph.forward(x).argmax(dim=1)][:, None] - units


def test_a_linear_classifier_gets_its_exact_distance_to_the_boundary():
    graph = Graph.chain((2,), [Linear(torch.tensor([[3.0, 4.0], [0.0, 0.0]]).double())])
    x = torch.tensor([[3.0, 4.0], [-0.3, -0.4], [0.0, 0.0]]).double()
    radii = margin_radii(graph, x, margins_of(graph, x))
    assert radii.tolist() == pytest.approx([5, 0.5, 0], rel=0.005)
    assert (radii[:2] < torch.tensor([5, 0.5])).all()


@given(seeds)
@settings(max_examples=10)
def test_no_attack_changes_a_classifier_s_answer_within_its_margin_radius(seed):
    maker = GraphMaker(seed, (6,))
    for _ in range(2):
        maker.linear(12)
        maker.activation()
    maker.linear(3)
    graph, (x, start) = maker.graph, maker.tensor(2, 20, 6)
    specs = margins_of(graph, x)
    radii = margin_radii(graph, x, specs)[:, None]

    def lead_of_others(step):
        margins = (specs @ graph.forward(x + radii * step)[..., None])[..., 0]
        return -margins.masked_fill(~specs.any(dim=2), torch.inf).amin(dim=1)

    assert (radii > 0).all()
    assert (climb(lead_of_others, start, 1.0) < 0).all()


@pytest.mark.parametrize("guess", [1e-9, 0.1, 1e4])
@pytest.mark.parametrize(
    ("load", "edge"),
    [
        (lambda r: r / 0.3, 0.3),
        (lambda r: (r / 40) ** 3, 40),
        (lambda r: np.where(r < 0.2, r, 50 * r), 0.2),
        (lambda r: np.where(r < 2, r / 9, np.nan), 2),
        (lambda r: np.where(r < 2, 0.0, r), 2),
        (lambda r: r * np.nan, 0),
    ],
)
def test_the_search_lands_just_under_the_edge(load, edge, guess):
    (radius,) = largest_accepted(lambda which, radii, exact: load(radii), np.array([guess]))
    assert 0.99 * edge <= radius <= edge


def test_only_float64_accepts_a_radius():
    def load(which, radii, exact):
        return radii if exact else radii / 3

    assert 0.99 < largest_accepted(load, np.array([2.0]))[0] < 1
    assert 0.99 < largest_accepted(load, np.array([2.0]), lambda which, radii: radii / 9)[0] < 1
