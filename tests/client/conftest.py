import subprocess
import sys
from itertools import count

import pytest

import reaas
from models.files import save_encoder
from reaas.schemas import UploadList
from tests.client.digits import image_encoders
from tests.support.forked import run_module
from tests.support.stack import environment_for, running_stack
from tests.text.encoders import random_encoder

# Low enough that a test can pass them.
LIMITS = {"max_inputs": 500, "max_upload_bytes": 4_000_000, "max_stored_bytes": 8_000_000}


class Service:
    """One embedded stack for all of the client's tests, with a new account for each."""

    def __init__(self, stack):
        self.stack, self.url = stack, stack.url
        self._accounts = (f"account{number}" for number in count())

    def new_client(self):
        return reaas.Client(self.url, self.stack.key(next(self._accounts)))

    def environment(self, client):
        return environment_for(None, url=self.url, api_key=self.stack.key(client.account().name))


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("service")
    encoders = image_encoders() | {"words": random_encoder("pooled", max_words=12)}
    for name, encoder in encoders.items():
        save_encoder(encoder, home / name)
    with running_stack(home, encoders={name: home / name for name in encoders}, **LIMITS) as stack:
        yield Service(stack)


@pytest.fixture
def client(service):
    with service.new_client() as client:
        yield client


@pytest.fixture
def command(service, client, tmp_path):
    """Run `reaas ARGUMENTS` in `tmp_path`, as `client`'s account."""

    def run(*arguments, check=True, python_flags=()):
        environment = service.environment(client)
        if python_flags:
            line = [sys.executable, *python_flags, "-m", "reaas.cli", *map(str, arguments)]
            done = subprocess.run(
                line, env=environment, cwd=tmp_path, capture_output=True, text=True
            )
        else:
            done = run_module("reaas.cli", arguments, environment, tmp_path)
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


def queries(client):
    return client.account().quotas.queries.used


def uploads_left(client):
    return len(client.transport.fetch(UploadList, "GET", "/v1/uploads").data)
