"""Every kind of head that 7a53f9d saved gives the same answers."""

import numpy as np
import pytest

import reaas
from tests.released.compare import assert_alike
from tests.released.release import FIRST

RECORD = FIRST.recorded("heads")
FEATURES = np.array(RECORD["features"], np.float32)


@pytest.mark.parametrize("name", RECORD["heads"])
def test_a_saved_head_predicts_and_certifies_as_it_did(name):
    head, then = reaas.load_head(FIRST.stored / f"heads/{name}.safetensors"), RECORD["heads"][name]
    assert (f"{head.kind}-{head.certifier}", head.encoder_digest) == (name, "0" * 64)
    found = head.certify(FEATURES, samples=20_000, seed=0)
    assert found.predictions == then["predictions"] == list(head.predict(FEATURES))
    assert found.failure_probability == then["failure_probability"]
    assert_alike(found.feature_radii.tolist(), then["feature_radii"], "feature_radii")
