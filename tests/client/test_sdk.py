import socket

import httpx
import numpy as np
import pytest

import reaas
from reaas.data import open_dataset, to_pixels
from reaas.errors import DataError, ReaasError
from reaas.sdk.transport import ServiceError
from tests.client.conftest import LIMITS, queries, uploads_left
from tests.client.digits import digits, image_encoders
from tests.client.files import encoded, noise
from tests.client.network import Network

IMAGES = digits(slice(12))[0]


@pytest.fixture(scope="module")
def flat():
    return image_encoders()["flat"]


@pytest.fixture
def naps(monkeypatch):
    class Clock:
        sleep = (naps := []).append

    monkeypatch.setattr("reaas.sdk.transport.time", Clock)
    return Clock.naps


def test_mixed_sizes_and_forms_come_back_in_order_with_every_pixel_intact(client, flat):
    rng = np.random.default_rng(0)
    inputs = [IMAGES[0], noise(1, 9, 4)[0], rng.random((5, 7, 3)), encoded(noise(1, 40, 3)[0])]
    inputs += [IMAGES[1], rng.random((200, 100, 3), np.float32), noise(1, 3, 3, 1)[0]]
    expected = flat.features([to_pixels(raw) for raw in inputs])
    np.testing.assert_allclose(client.features(inputs, encoder="flat"), expected, atol=1e-5)
    assert uploads_left(client) == 0


def test_data_too_large_for_one_job_or_upload_is_split(client, flat):
    many, large = noise(LIMITS["max_inputs"] + 1, 2, 2), noise(3, 900, 900)
    for images, jobs in ((many, 2), (large, 3)):
        job = client.submit_features(images, encoder="flat")
        assert len(job.ids) == jobs
        np.testing.assert_allclose(job.results().features, flat.features(images), atol=1e-5)


def test_data_larger_than_the_accounts_storage_is_sent_again_for_its_radii(client):
    dataset, encoder = open_dataset(noise(5, 900, 900)), client.encoder("flat")
    with client.session() as session:
        session.run("", "features", dataset, encoder)
        radii = session.run("", "f2iperturb", dataset, encoder, [1, 2, 3, 4, 5]).column("radius")
    np.testing.assert_allclose(radii / radii[0], [1, 2, 3, 4, 5], rtol=1e-4)
    assert (queries(client), uploads_left(client)) == (10, 0)


def test_pixels_that_change_between_the_two_queries_get_no_radius(client):
    images = noise(5, 900, 900)
    dataset, encoder = open_dataset(images), client.encoder("flat")
    with pytest.raises(DataError, match="changed"), client.session() as session:
        session.run("", "features", dataset, encoder)
        images[0] ^= 1
        session.run("", "f2iperturb", dataset, encoder, [1] * 5)


def test_bad_inputs_are_named_and_free_and_the_rest_are_answered(client):
    with pytest.warns(UserWarning, match="input '1': .*does not decode.* input '2': .*NaN"):
        features = client.features([IMAGES[0], b"junk", np.full((4, 4), np.nan)], encoder="flat")
    assert np.isnan(features).all(axis=1).tolist() == [False, True, True]
    with pytest.warns(UserWarning, match="input '3': .*-1.* input '4': .*inf"):
        radii = client.f2iperturb(IMAGES[:5], [0.5, 0, None, -1, np.inf], encoder="flat")
    assert radii[0] > 0 and radii[1] == 0 and np.isnan(radii[2:]).all()
    assert queries(client) == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda client: client.features(IMAGES, encoder="nope"),
            "no encoder 'nope'; it has .*flat",
        ),
        (lambda client: client.features(["a text"], encoder="flat"), "encodes images, not texts"),
        (lambda client: client.features([b"junk"], encoder="flat"), "input '0': .*decode"),
        (lambda client: client.f2iperturb(IMAGES, [1]), "12 inputs and 1 feature_radii"),
        (lambda client: client.f2iperturb(IMAGES[:1], [1], method="nope"), "nope"),
        (lambda client: client.job("../account"), "(?i)not found|no "),
    ],
)
def test_a_request_that_cannot_be_answered_names_its_cause_and_costs_nothing(client, call, cause):
    with pytest.raises(ReaasError, match=cause):
        call(client)
    assert (queries(client), uploads_left(client)) == (0, 0)


def test_a_job_is_found_again_with_the_ids_of_its_inputs(client):
    data = {"images": [encoded(IMAGES[0]), encoded(IMAGES[1])], "ids": ["z/../é" + "x" * 990, "=a"]}
    job = client.submit_f2iperturb(data, [1, None], encoder="flat", metadata={"run": 7})
    again = client.job(job.id).wait(timeout=60)
    results = again.results()
    assert (again.status, again.states[0].metadata) == ("succeeded", {"run": 7})
    assert (results.ids, results.values[0]["width"], results.values[1]) == (data["ids"], 8, {})


def test_a_small_call_is_one_request_with_the_answers_of_a_large_one(client, tmp_path):
    inputs = [IMAGES[0], noise(1, 9, 4)[0], np.full((5, 7, 3), 0.1), encoded(IMAGES[1])]
    client.features(inputs[:1], encoder="flat")  # the worker loads the encoder
    network = Network(client)
    features = client.features(inputs, encoder="flat")
    radii = client.f2iperturb(inputs, [1, None, 2, 3], encoder="flat")
    assert network.seen == ["POST /v1/features", "POST /v1/f2iperturb"]
    uploaded = {"encoder": "flat", "resume": tmp_path / "journal"}
    np.testing.assert_allclose(features, client.features(inputs, **uploaded), atol=1e-6)
    np.testing.assert_allclose(radii, client.f2iperturb(inputs, [1, None, 2, 3], **uploaded))
    assert features.dtype == np.float32 and "POST /v1/uploads" in network.seen


def test_a_small_call_that_outlasts_its_wait_is_followed_to_its_end(client, flat):
    def stop_waiting(request):
        request.headers.pop("Prefer", None)

    Network(client, before=stop_waiting)
    features = client.features(IMAGES, encoder="flat")
    np.testing.assert_allclose(features, flat.features(IMAGES), atol=1e-5)


@pytest.mark.parametrize("resumable", [False, True])
def test_every_answer_may_be_lost_once_and_nothing_is_paid_for_twice(
    client, flat, naps, tmp_path, resumable
):
    def lose_the_first(request):
        if network.seen.count(network.seen[-1]) == 1:
            raise httpx.ReadError("lost")

    network = Network(client, after=lose_the_first)
    features = client.features(IMAGES, encoder="flat", resume=tmp_path / "x" if resumable else None)
    np.testing.assert_allclose(features, flat.features(IMAGES), atol=1e-5)
    assert network.seen.count("POST /v1/features") == 2
    assert (queries(client), uploads_left(client), len([*client.jobs()])) == (12, 0, 1)


def test_retry_after_is_obeyed_and_an_outage_is_met_with_growing_pauses(client, naps):
    answers = [httpx.Response(429, headers={"Retry-After": "600"})]
    answers += [httpx.Response(503) for _ in range(5)]
    Network(client, before=lambda _: answers and answers.pop(0))
    assert client.encoders()
    assert naps[0] == 600 and naps[1:] == sorted(naps[1:]) and naps[5] > 4 * naps[1]


def test_an_outage_that_lasts_is_given_up_on(client, naps):
    Network(client, before=lambda _: httpx.Response(502))
    with pytest.raises(ServiceError, match="answered 502"):
        client.encoders()
    assert 100 < sum(naps) <= 120


def test_a_wrong_key_or_address_fails_at_once(service, naps):
    with pytest.raises(ServiceError) as refusal:
        reaas.Client(service.url, "wrong").encoders()
    assert (refusal.value.status, naps) == (401, [])
    with socket.socket() as deaf, pytest.raises(ServiceError, match="cannot reach"):
        deaf.bind(("127.0.0.1", 0))
        reaas.Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", "key").encoders()
    assert sum(naps) <= 2
