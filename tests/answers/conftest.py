import pytest

from models import save_encoder
from tests.client.digits import image_encoders
from tests.hosted.heads import sdk_of
from tests.service.stepped import SteppedService
from tests.support.stack import Stack
from tests.text.encoders import random_encoder


@pytest.fixture(scope="package")
def client(tmp_path_factory):
    stack = Stack(home := tmp_path_factory.mktemp("home"))
    for name, encoder in (("flat", image_encoders()["flat"]), ("words", random_encoder("pooled"))):
        save_encoder(encoder, home / name)
        stack.add_encoder(name, home / name)
    yield sdk_of(service := SteppedService(stack), "alice")
    service.close()


def spent(client):
    return client.account().quotas.queries.used
