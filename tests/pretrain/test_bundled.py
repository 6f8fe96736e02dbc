import numpy as np
import pytest
from scipy.fft import dctn
from sklearn.datasets import load_sample_image

from kinds.facts import restricts_use
from models.bundled import bundled_encoders
from models.files import encoder_digest, load_encoder
from models.image.f2iperturb import Queries, attack_radii, f2iperturb
from models.ready import READY_MADE

# Saved heads name these. New weights get a new name, and a new line here.
DIGESTS = {
    "lipschitz-v1": "80bfa60f958ef8c129ad83aa067263692116c5889142ab041b485c25ade1851e",
    "pca": "f605ed0482d122410dc816aa69b3dfdb613591adbdab99bc3ebb467cbac9a092",
    "moco-spectral": "fd8055f55431e40b7bac9aa99c83f53f96ab618fa74fb3aa99b2b3109fb2f8e8",
    "sst2-pooled": "4d29e4c55afd74fc7c0a553bc185233e97fbf428d1f86913656291f0acd273bf",
    "cosine": "f6d204d95bb8fa3c59be2de25d1e87f87ccd8b08352443366435509081e1524b",
}
NON_COMMERCIAL = {"lipschitz-v1", "pca", "moco-spectral"}


@pytest.mark.parametrize(("name", "path"), bundled_encoders())
def test_a_bundled_encoder_never_changes_and_has_a_card(name, path):
    encoder, card = load_encoder(path), path.with_suffix(".md").read_text()
    assert encoder_digest(encoder) == DIGESTS[name]
    assert path.stat().st_size < 12e6
    assert name == "cosine" or f"--recipe {encoder.provenance['recipe']}" in card
    assert restricts_use(encoder.terms) == (name in NON_COMMERCIAL)
    if name in NON_COMMERCIAL:
        assert "non-commercial" in encoder.terms
        assert "non-commercial" in card


def test_open_licences_restrict_nothing_but_a_word_more_may():
    assert not any(restricts_use(ready.terms) for ready in READY_MADE.values())
    assert restricts_use("Apache 2.0, for research only")


def test_cosine_gives_the_lowest_waves_of_each_colour():
    encoder = load_encoder(dict(bundled_encoders())["cosine"])
    pixels = np.random.default_rng(0).random((2, 32, 32, 3))
    waves = dctn(pixels - 0.5, axes=(1, 2), norm="ortho")[:, :10, :10].transpose(0, 3, 1, 2)
    assert encoder.features(pixels) == pytest.approx(waves.reshape(2, 300), abs=1e-6)
    assert 1 <= encoder.lipschitz_constant < 1 + 1e-6


@pytest.mark.parametrize("size", [(32, 32), (96, 64)])
def test_an_attack_on_the_default_encoder_comes_near_its_radius_but_never_inside(size):
    photograph = load_sample_image("flower.jpg")[: size[0] * 4 : 4, 200 : 200 + size[1] * 4 : 4]
    encoder = load_encoder(bundled_encoders()[0][1])
    queries = Queries(encoder, np.stack([photograph] * 2), np.array([0.1, 1.0]))
    shares = f2iperturb(queries, "lipschitz").radii / attack_radii(queries)
    assert 0.8 < shares.min() <= shares.max() < 1
