import itertools
from contextlib import ExitStack

import pytest

from tests.service.stepped import SteppedService
from tests.support.s3 import S3
from tests.support.servers import Postgres, Redis, servers_installed
from tests.support.templates import new_stack
from tests.support.tiny import save_tiny_encoder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoders") / "tiny.safetensors")


@pytest.fixture(scope="session")
def real_servers(require):
    require(servers_installed(), "redis-server or PostgreSQL is not installed")
    # A crash of PostgreSQL alone loses nothing without these, and its databases live for seconds.
    hasty = dict.fromkeys(["fsync", "full_page_writes", "autovacuum"], "off")
    with Postgres(**hasty) as postgres, Redis() as redis:
        yield postgres, redis


@pytest.fixture(scope="session")
def s3(require):
    require(S3.program, "SeaweedFS (`weed`) is not installed")
    with S3() as server:
        yield server


@pytest.fixture(scope="module", params=["embedded", "production"])
def servers(request):
    """Runs a test on each stack: what `Stack` takes after its home."""
    return request.getfixturevalue("real_servers") if request.param == "production" else ()


@pytest.fixture
def make_service(servers, tiny, tmp_path, tmp_path_factory):
    """Build the API in this process, on a new database, with these settings."""
    numbers, templates = itertools.count(), tmp_path_factory.getbasetemp() / "template"
    with ExitStack() as exits:

        def make(**settings):
            if servers:
                servers[1].flush()
            home = tmp_path / f"home{next(numbers)}"
            stack = new_stack(templates, home, servers, **settings)
            stack.add_encoder("tiny", tiny)
            service = SteppedService(stack)
            exits.callback(service.close)
            return service

        yield make


@pytest.fixture
def service(make_service):
    return make_service()


@pytest.fixture
def alice(service):
    return service.http("alice")
