import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.shared import SHARED, unpack

pytest_plugins = ["tests.tiers"]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import onnxruntime before the product does

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every library, and a quarter of that time went on looking for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def require():
    """Skip a test whose server or data is absent, except in CI, where that is a failure."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def shared(require):
    require(SHARED.is_dir(), "../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def shared_data(shared, tmp_path_factory):
    """Give the path of a data set of ../shared/data, unpacked on first use."""
    folder = tmp_path_factory.mktemp("shared-data")
    return lambda name: unpack(name, folder)
