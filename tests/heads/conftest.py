import pytest
from sklearn.datasets import load_digits

from reaas.certification.methods.bounds.training import train_head

PAIRS = [("lipschitz", "margin"), ("linear", "margin"), ("mlp", "crown"), ("mlp", "smoothing")]


@pytest.fixture(scope="session")
def digits():
    """Pixels stand in for features: 800 rows to train on, and 40 to certify."""
    data = load_digits()
    features = (data.data / 16).astype("float32")
    return features[:800], data.target[:800], features[800:840], data.target[800:840]


@pytest.fixture(scope="session")
def heads(digits):
    tradeoffs = {"margin": 0.05, "crown": None, "smoothing": 0.1}
    return {
        (kind, certifier): train_head(
            *digits[:2], head=kind, certifier=certifier, tradeoff=tradeoffs[certifier]
        )
        for kind, certifier in PAIRS
    }
