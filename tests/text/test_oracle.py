"""The LSTM's bounds against auto_LiRPA's, which the paper used."""

import json
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from models.image.f2iperturb.lirpa import import_auto_lirpa
from models.text.lstm_bounds import Interval, tanh_band
from tests.text.encoders import SYNONYMS, random_encoder

WORDS = ["good", "film", "but", "bad", "naïve"]
BUDGETS = np.array([1, 3])

pytestmark = pytest.mark.filterwarnings("ignore")


def linear(weight, bias):
    layer = nn.Linear(*weight.T.shape)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


class WrittenOut(nn.Module):
    """The library bounds an LSTM only when its gates are written out."""

    def __init__(self, encoder):
        super().__init__()
        on_word, on_hidden, biases = (part.chunk(4) for part in encoder.cell)
        self.on_word = nn.ModuleList(map(linear, on_word, biases))
        self.on_hidden = nn.ModuleList(linear(weight, torch.zeros(4)) for weight in on_hidden)
        self.output = linear(encoder.output_weight / len(WORDS), torch.zeros(3))

    def forward(self, words):
        hidden = memory = total = None
        for step in range(len(WORDS)):
            sums = [layer(words[:, step, :]) for layer in self.on_word]
            if step:
                sums = [it + layer(hidden) for it, layer in zip(sums, self.on_hidden, strict=True)]
            entering = sums[0].sigmoid() * sums[2].tanh()
            memory = sums[1].sigmoid() * memory + entering if step else entering
            hidden = sums[3].sigmoid() * memory.tanh()
            total = total + hidden if step else hidden
        return self.output(total)


@pytest.fixture
def library(require, tmp_path, monkeypatch):
    require(find_spec("auto_LiRPA"), "auto_LiRPA is not installed")
    # The library opens its table by this fixed path.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "synonyms.json").write_text(json.dumps(SYNONYMS))
    library = import_auto_lirpa()
    # Every gate tabulates its tangents out to 500, which takes seconds. Ours stay within 10.
    monkeypatch.setattr(library.bound_ops.BoundTanh.precompute_relaxation, "__defaults__", (10,))
    return library


def relax_with_our_lines(node, x):
    scale = 0.5 if type(node).__name__ == "BoundSigmoid" else 1
    band = tanh_band(Interval(x.lower.double() * scale, x.upper.double() * scale))
    for side, sign in (("lower", -1), ("upper", 1)):
        at_zero = (band.offset + sign * band.width) * scale + 1 - scale
        node.add_linear_relaxation(None, side, band.slope * scale**2, 0, at_zero)


def our_distances(encoder):
    return encoder.bound_movement([encoder.lexicon.read(" ".join(WORDS)).rows])[0][1][BUDGETS - 1]


@torch.no_grad()
def algorithm_2_distances(library, encoder):
    words = encoder.vectors[encoder.lexicon.read(" ".join(WORDS)).rows].float()[None]
    network = WrittenOut(encoder)
    bounded, features = library.BoundedModule(network, words), network(words)
    for budget in BUDGETS.tolist():
        replacements = library.PerturbationSynonym(budget)
        table = SimpleNamespace(weight=encoder.vectors.float())
        replacements.model = SimpleNamespace(vocab=encoder.lexicon.rows, word_embeddings=table)
        x = (library.BoundedTensor(words, replacements),)
        aux = [WORDS], [{"sentence": " ".join(WORDS)}]
        linear_bounds = bounded.compute_bounds(x, aux, method="IBP+backward")
        interval_bounds = bounded.compute_bounds(x, aux, method="IBP")
        lowers, uppers = zip(linear_bounds, interval_bounds, strict=True)
        reach = torch.maximum(features - torch.maximum(*lowers), torch.minimum(*uppers) - features)
        yield float(reach.norm())


def test_the_lstms_bounds_are_within_a_hundredth_of_auto_lirpas(library):
    """Its lines around tanh and sigmoid are tangents, and ours are parallel to the chord."""
    encoder = random_encoder("lstm", spread=0.3)
    ours = our_distances(encoder)
    np.testing.assert_allclose(ours, list(algorithm_2_distances(library, encoder)), rtol=0.01)
    assert ours[0] < 0.9 * ours[-1], "intervals alone would give every budget the same bound"


def test_given_the_same_lines_auto_lirpa_finds_the_same_bounds(library, monkeypatch):
    for node in (library.bound_ops.BoundTanh, library.bound_ops.BoundSigmoid):
        monkeypatch.setattr(node, "bound_relax", relax_with_our_lines)
    encoder = random_encoder("lstm", seed=1)
    theirs = list(algorithm_2_distances(library, encoder))
    np.testing.assert_allclose(our_distances(encoder), theirs, rtol=1e-5)
