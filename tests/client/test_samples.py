"""Draws and views through the SDK."""

import numpy as np
import pytest

from reaas.data import open_dataset
from reaas.errors import ReaasError
from tests.client.conftest import queries, uploads_left
from tests.client.files import encoded, noise

IMAGES = noise(3, 5, 5)


def test_each_input_gets_its_own_draws_across_several_jobs(client, tmp_path):
    inputs = [IMAGES[0], encoded(noise(1, 40, 30)[0]), IMAGES[1], b"broken", IMAGES[2]]
    with pytest.warns(UserWarning, match="input '3'"):
        found = client.samples(inputs, 1e-4, counts=[2, np.int64(3), None, 4, 1], encoder="flat")
    assert [it if it is None else len(it) for it in found.samples] == [2, 3, None, None, 1]
    assert (found.queries, queries(client), client.account().stored_bytes) == (6, 6, 0)
    clean = client.features([inputs[0], inputs[4]], encoder="flat")
    np.testing.assert_allclose([found.samples[0][1], found.samples[4][0]], clean, atol=0.02)
    values = found.values[1]
    assert (type(values["scale"]), type(values["draws"])) == (float, int) and values["scale"] % 1
    assert found.select([4, 2]).samples[1] is None
    found.save(tmp_path / "draws.npz")
    saved = np.load(tmp_path / "draws.npz")
    assert saved["offsets"].tolist() == [0, 2, 5, 5, 5]
    np.testing.assert_array_equal(saved["samples"][2:5], found.samples[1])


def test_each_input_gets_its_chosen_views_across_several_jobs(client, tmp_path):
    inputs = [IMAGES[0], encoded(noise(1, 40, 30)[0]), IMAGES[1]]
    views, choices = [[], np.array([[0, 0, 1, 1]])], [range(2), np.array([1, 0]), None]
    found = client.views(inputs, views, choices=choices, encoder="flat")
    assert (found.queries, queries(client), client.account().stored_bytes) == (4, 4, 0)
    clean = client.features(inputs[:2], encoder="flat")
    np.testing.assert_allclose([found.views[0][0], found.views[1][1]], clean, atol=1e-3)
    np.testing.assert_array_equal(found.views[0][1], found.views[1][0])
    assert found.views[2] is None
    everything = client.job(client.submit_views(IMAGES, views, encoder="flat").id).results()
    everything.save(tmp_path / "views.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "views.npz")["views"][:2], found.views[0])
    with pytest.raises(ReaasError, match="a list of boxes"):
        client.views(IMAGES, [[0, 0, 1, 1]], encoder="flat")


def test_a_submitted_job_is_kept_until_it_is_deleted(client):
    job = client.submit_samples(IMAGES, 0.5, 2, encoder="flat")
    np.testing.assert_array_equal(job.results().samples, client.job(job.id).results().samples)
    assert client.account().stored_bytes > 0
    job.delete()
    assert client.account().stored_bytes == 0
    assert client.samples(IMAGES, 0.5, [None] * 3, encoder="flat").samples == [None] * 3
    for counts in ({}, {"count": 1, "counts": [1] * 3}, {"count": 1.5}):
        with pytest.raises(ReaasError, match="count"):
            client.samples(IMAGES, 0.5, encoder="flat", **counts)


def test_each_round_draws_afresh_and_a_resumed_round_does_not(client, tmp_path):
    dataset, encoder = open_dataset(IMAGES), client.encoder("flat")

    def draw(session, number):
        session.discard_jobs()
        fields = {"sigma": 0.5, "metadata": {"round": number}}
        return session.run("", "samples", dataset, encoder, np.array([2, 2, 2]), **fields).samples

    with pytest.raises(KeyboardInterrupt), client.session(tmp_path / "run") as session:
        session.run("", "features", dataset, encoder)
        first, second = draw(session, 0), draw(session, 1)
        raise KeyboardInterrupt
    assert not np.array_equal(first, second)
    with client.session(tmp_path / "run") as session:
        np.testing.assert_array_equal(draw(session, 1), second)
    assert (queries(client), uploads_left(client)) == (3 + 12, 0)
    assert [job.kind for job in client.jobs()] == ["features"]  # the draws are deleted
    assert [job.kind for job in client.jobs()] == ["features"]
