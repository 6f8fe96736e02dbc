"""A stranger's head for partitions, and trying one in the console."""

import numpy as np
import pytest

from reaas.certification.methods.partitions.dealing import Deck
from reaas.certification.methods.partitions.ensemble import train_ensemble
from reaas.data import open_dataset
from tests.hosted.conftest import alice, embedded_only, make_service, real_servers, servers, tiny
from tests.hosted.heads import altered, file_of, host, sdk_of, served
from tests.operations.signing_in import csrf, session
from tests.service.conftest import service

__all__ = ["alice", "make_service", "real_servers", "servers", "service", "tiny"]

pytestmark = embedded_only
DARK_AND_LIGHT = np.stack([np.full((8, 8, 3), level, "u1") for level in np.r_[:40, 216:256]])


@pytest.fixture
def content(service):
    data = open_dataset((DARK_AND_LIGHT, ["dark"] * 40 + ["light"] * 40))
    head = train_ensemble(Deck.of(data), sdk_of(service, "alice").features(data), 7, 2, "image")
    return file_of(head, served(service).digest)


def test_the_console_says_what_the_radius_counts(service, alice, content):
    host(alice, "shades", content)
    console, _ = session(service, "console", "alice")
    photograph = {"photograph": b"P6\n8 8\n255\n" + DARK_AND_LIGHT[20].tobytes()}
    form = {"csrf": csrf(console, "console")}
    sent = console.post("/console/classifiers/shades", data=form, files=photograph)
    service.work()
    page = console.get(sent.headers["Location"]).text
    assert "<b>dark</b>" in page and "<b>3 rows</b>" in page and "Your picture" in page
    assert "No change to the input itself is covered" in page and "Changed all over" not in page


def test_a_head_that_does_not_add_up_is_not_hosted(alice, content):
    changes = {
        "a drift of 0 or more": lambda _, tensors: tensors["drift"].neg_(),
        "needs a centre": lambda _, tensors: tensors.update(centres=tensors["centres"][:1].clone()),
        "'drift' is missing": lambda _, tensors: tensors.pop("drift"),
        "14 outputs": lambda header, _: header["settings"].update(partitions=9),
        "from 1 to 3": lambda header, _: header["settings"].update(radius=4),
    }
    for refusal, change in changes.items():
        response = alice.put("/v1/classifiers/shades", content=altered(content, change))
        assert response.is_client_error and refusal in response.text
