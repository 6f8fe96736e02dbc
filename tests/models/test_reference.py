"""Against the paper's Algorithm 1: its published radii, and auto_LiRPA itself."""

import csv
from functools import cache

import numpy as np
import pytest
import torch

from models import ImageEncoder, load_encoder
from models.encoder import installed_optional_methods
from models.image.f2iperturb import Queries, f2iperturb, lirpa
from models.image.f2iperturb.costs import method_seconds
from models.registration import prepare_encoder
from reaas.bounds import Add, Conv, Flatten, MaxMin, ReLU, Scale
from reaas.bounds.crown import Crown, L2Ball
from tests.bounds.random_graphs import GraphMaker

prepared = cache(prepare_encoder)
loaded = cache(lambda path: load_encoder(prepared(path).content))


@pytest.fixture(scope="module")
def reference(shared, shared_data):
    images = np.load(shared_data("cifar10-test"))["images"][:6].copy()
    with (shared / "encoders" / "f2i-reference.csv").open() as file:
        rows = list(csv.DictReader(file))

    def case(number):
        row = rows[number]
        encoder = loaded(shared / "encoders" / f"{row['encoder']}.onnx")
        pixels, radius = images[[int(row["cifar10_test_index"])]], float(row["feature_radius"])
        query = Queries(encoder, pixels, np.array([radius]))
        return query, float(row["algorithm1_radius"]), float(row["attack_radius"])

    return case


@pytest.fixture
def library(require):
    require("auto_lirpa" in installed_optional_methods(), "auto_LiRPA is not installed")


@pytest.mark.parametrize("number", range(12))
def test_crown_gives_the_paper_s_radius(reference, number):
    query, published, _ = reference(number)
    assert f2iperturb(query, "crown").radii[0] == pytest.approx(published, rel=0.03, abs=0.001)


@pytest.mark.parametrize("number", [0, 8])
def test_local_lies_between_four_times_the_paper_s_radius_and_the_attack(reference, number):
    query, published, attacked = reference(number)
    local, lipschitz = (f2iperturb(query, method) for method in ("local", "lipschitz"))
    assert 3.5 * published < lipschitz.radii[0] < local.radii[0] < attacked
    assert local.radii[0] > 4 * published
    assert 0 < local.failure_probability < 1e-12


@pytest.mark.parametrize(("name", "default"), [("lipschitz", "lipschitz"), ("spectral", "best")])
def test_the_default_method_searches_where_the_constant_is_loose(shared, name, default):
    facts = prepared(shared / "encoders" / f"table13-{name}.onnx").facts
    assert facts.default_method == default
    assert facts.methods == ["lipschitz", "local", "crown", "best", "auto_lirpa"]


def residual_network(shape, normalised=False):
    maker = GraphMaker(0, shape)
    if normalised:
        maker.add(Scale(maker.tensor(3, 1, 1).abs() + 3, maker.tensor(3, 1, 1)))
    # auto_LiRPA bounds a convolution of the input itself as if its padding could change too.
    padding = int(normalised)
    maker.add(Conv(maker.tensor(4, 3, 4, 4) / 7, maker.tensor(4) / 4, stride=2, padding=padding))
    skip = maker.add(ReLU())
    maker.add(Conv(maker.tensor(4, 4, 3, 3) / 6, maker.tensor(4) / 4, padding=1))
    maker.add(ReLU())
    maker.add(Add(), skip, maker.add(Conv(maker.tensor(4, 4, 3, 3) / 6, padding=1)))
    maker.add(ReLU())
    maker.add(Flatten())
    maker.linear(8)
    maker.add(ReLU())
    maker.linear(5)
    return maker


@pytest.mark.parametrize("shape", [(3, 12, 12), (3, 8, 14)])
@pytest.mark.parametrize("normalised", [False, True])
def test_our_bounds_equal_auto_lirpa_s_also_in_its_two_wrong_cases(library, shape, normalised):
    maker = residual_network(shape, normalised)
    graph, x = maker.graph, maker.tensor(1, *shape)
    ours = Crown(graph, L2Ball(x, x.new_tensor([0.1]))).changes(graph.output)
    theirs = lirpa.LirpaCrown(graph, x.device).changes(x, 0.1)
    torch.testing.assert_close(theirs.double(), ours, rtol=1e-3, atol=1e-5)


def small_query(shape=(8, 8, 3)):
    encoder = ImageEncoder(residual_network((3, 8, 8)).graph, (0.5,), (0.2, 0.3, 0.4))
    return Queries(encoder, np.random.default_rng(0).random((1, *shape)), np.array([0.5]))


@pytest.mark.parametrize(("shape", "share"), [((8, 8, 3), 0.97), ((12, 20, 1), 0.3)])
def test_the_auto_lirpa_method_gives_crown_s_radius_or_less_once_resized(library, shape, share):
    query = small_query(shape)
    ours, (theirs,) = f2iperturb(query, "crown").radii[0], lirpa.algorithm_1(query)
    assert share * ours - 0.001 < theirs < 1.03 * ours
    # Where our own bound does not confirm the library's radius, ours is served.
    served = f2iperturb(query, "auto_lirpa").radii
    assert min(ours, theirs) * (1 - 1e-8) <= served[0] <= theirs
    assert lirpa.crown_distances(query, served)[0] < query.budgets[0]


def test_a_radius_from_auto_lirpa_that_is_too_large_is_not_served(monkeypatch):
    monkeypatch.setattr(lirpa, "algorithm_1", lambda queries: np.array([5.0]))
    query = small_query()
    assert f2iperturb(query, "auto_lirpa").radii == f2iperturb(query, "crown").radii


def test_auto_lirpa_is_not_offered_on_layers_that_it_lacks():
    maker = residual_network((3, 8, 8))
    assert "auto_lirpa" in method_seconds(ImageEncoder(maker.graph))
    maker.linear(4)
    maker.add(MaxMin())
    assert "auto_lirpa" not in method_seconds(ImageEncoder(maker.graph))
