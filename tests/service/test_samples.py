"""POST /v1/samples: its draws, its bill and its storage."""

import csv
import io
import json

import numpy as np
import pytest

from db import tables
from db.customers import accounts
from db.queue import leases
from kinds import planning
from models.files import load_encoder
from tasks.queue import QUICK, SEARCH
from tests.service.stepped import arrays, inputs, job, quota, refusal, results, submit, upload
from tests.support.tiny import DIMENSION, SIDE, random_images

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
DRAW_BYTES = 4 * DIMENSION


def stored(http):
    return http.get("/v1/account").json()["stored_bytes"]


def priced(service, seconds):
    return service.copy_encoder("tiny", "priced", costs={"features": 1e-6, "samples": seconds})


@pytest.mark.parametrize("chunk_seconds", [1, 1e-9])
def test_every_format_gives_each_input_its_own_draws(make_service, tiny, chunk_seconds):
    service = make_service(chunk_seconds=chunk_seconds)
    alice, good = service.http("alice"), inputs(4)
    mixed = [good[0], good[1], {"image": "AAAA", "id": "bad"}, good[2], good[3]]
    job_id = submit(alice, "samples", inputs=mixed, sigma=0.002, counts=[3, None, 7, 1, 2])
    assert quota(alice)["reserved"] == 13
    service.work()
    ended, found = job(alice, job_id), results(alice, job_id)
    assert ended["counts"] == {"total": 5, "done": 3, "failed": 1, "skipped": 1}
    assert (ended["queries"], quota(alice)["used"], quota(alice)["reserved"]) == (6, 6, 0)
    assert service.rows("SELECT sum(queries) FROM usage") == [(6,)]
    assert found[1] == {"index": 1, "id": "1", "skipped": True} and "error" in found[2]
    clean = load_encoder(tiny).features(random_images(4))
    for result, features, draws in zip(
        np.take(found, [0, 3, 4]), clean[[0, 2, 3]], (3, 1, 2), strict=True
    ):
        assert (result["draws"], result["width"], result["scale"]) == (
            draws,
            SIDE,
            pytest.approx(1),
        )
        np.testing.assert_allclose(result["samples"], [features] * draws, atol=0.03)

    rows = [row for result in found for row in result.get("samples", [])]
    saved, path = arrays(alice, job_id), f"/v1/jobs/{job_id}/results"
    assert (saved["samples"].tolist(), saved["offsets"].tolist()) == (rows, [0, 3, 3, 3, 4])
    assert saved["error_index"].tolist() == [2]
    assert [*map(json.loads, alice.get(f"{path}?format=jsonl").text.splitlines())] == found
    assert alice.get(f"{path}?cursor=4").json()["data"] == found[4:]
    table = list(csv.DictReader(io.StringIO(alice.get(f"{path}?format=csv").text)))
    places = [f"{line['id']}/{line['draw']}" for line in table]
    assert places == ["0/0", "0/1", "0/2", "1/", "bad/", "3/0", "4/0", "4/1"]
    drawn = [line for line in table if line["draw"]]
    assert [[float(line[f"feature_{i}"]) for i in range(DIMENSION)] for line in drawn] == rows


@embedded_only
def test_draws_are_fresh_unless_the_job_is_repeated_by_its_key(service, alice):
    body = {"upload": upload(alice, random_images(1).repeat(2, 0)), "sigma": 0.5, "count": 4}
    first, repeat, other = (submit(alice, "samples", key, **body) for key in "aab")
    service.work()
    rows = np.concatenate([arrays(alice, it)["samples"] for it in (first, other)])
    assert first == repeat and len(np.unique(rows, axis=0)) == quota(alice)["used"] == 16


@embedded_only
def test_chunks_are_cut_by_draws_and_a_cancel_bills_only_those_drawn(service, alice, monkeypatch):
    body = {"inputs": inputs(5), "sigma": 1, "counts": [40, 40, 300, 10, 10]}
    job_id = submit(alice, "samples", encoder=priced(service, 0.01), **body)
    assert service.claim([QUICK]) is None
    claims = list(iter(service.claim, None))
    assert [len(claim.chunk) for claim in claims] == [2, 1, 2]
    service.run(claims[0])
    assert len(arrays(alice, job_id)["samples"]) == 80 and quota(alice)["reserved"] == 320
    alice.post(f"/v1/jobs/{job_id}/cancel")
    assert job(alice, job_id)["queries"] == 80
    assert 0 < stored(alice) - 80 * DRAW_BYTES < 300  # the entries' JSON

    monkeypatch.setattr(planning, "MOST_FEATURES", 25 * DIMENSION)
    submit(alice, "samples", encoder="priced", inputs=inputs(3), sigma=1, count=4)
    assert service.claim([SEARCH]).chunk.stop == 3
    submit(alice, "samples", inputs=inputs(3), sigma=1, count=10)
    assert [len(claim.chunk) for claim in iter(service.claim, None)] == [2, 1]


@embedded_only
def test_a_split_chunk_keeps_its_draws_and_its_reservation(service, alice):
    job_id = submit(alice, "samples", inputs=inputs(3), sigma=1, counts=[5, None, 9])
    while claim := service.claim():
        if claim.chunk.start == 0:
            service.change(leases.give_back, claim.chunk, leases.CRASHED)
        else:
            service.run(claim)
    assert [len(it.get("samples", [])) for it in results(alice, job_id)] == [0, 0, 9]
    assert (quota(alice)["used"], quota(alice)["reserved"]) == (9, 0)


def test_draws_take_storage_until_their_job_is_deleted_or_expires(make_service):
    service = make_service(max_stored_bytes=150 * DRAW_BYTES)
    alice = service.http("alice")
    body = {"upload": upload(alice, random_images(1)), "sigma": 1, "count": 100}
    before, job_id = stored(alice), submit(alice, "samples", **body)
    for _ in ("reserved", "drawn"):
        assert 0 < stored(alice) - before - 100 * DRAW_BYTES < 100  # its entry of JSON
        refusal(alice.post("/v1/samples", json=body), 403, "storage_full")
        service.work()
    alice.delete(f"/v1/jobs/{job_id}")
    submit(alice, "samples", **body)
    service.work()
    service.backdate(tables.jobs.c.expires_at)
    assert stored(alice) == before
    service.sweep()
    assert service.rows("SELECT key FROM blobs WHERE key LIKE 'features/%'") == []


@embedded_only
def test_a_page_of_many_draws_is_shorter(service, alice, monkeypatch):
    monkeypatch.setattr("api.results.FEATURES_A_PAGE", 10 * DIMENSION)
    job_id = submit(alice, "samples", inputs=inputs(3), sigma=1, counts=[20, 5, 5])
    service.work()
    pages = [alice.get(f"/v1/jobs/{job_id}/results?cursor={at}").json() for at in (0, 1)]
    assert [(len(page["data"]), page["next"]) for page in pages] == [(1, "1"), (2, None)]
    minimal = alice.get(f"/v1/jobs/{job_id}", headers={"Prefer": "wait=1, return=minimal"})
    assert "results" not in minimal.json()


@embedded_only
def test_a_bad_request_is_refused_by_its_field(service, alice):
    service.change(accounts.set_quotas, "alice", queries=15)
    good = {"inputs": inputs(2), "sigma": 1, "count": 1}
    for change, named in [
        *(({"sigma": it}, "sigma") for it in (0, -1, 16.1, np.nan, np.inf, "1", None)),
        *(({"count": it}, "count") for it in (0, 1001, 1.5, True, None)),
        *(({"count": None, "counts": it}, "counts") for it in ([1], [1, 0], [1, 1001])),
        ({"counts": [1, 1]}, "either count or counts"),
        ({"seed": 0}, "seed"),
        ({"encoder": priced(service, 100), "count": 7}, "at most 6"),
    ]:
        response = alice.post("/v1/samples", content=json.dumps(good | change))
        assert named in refusal(response, 422, "invalid_request"), change
    dear = alice.post("/v1/samples", json=good | {"count": 8})
    assert "needs 16 queries" in refusal(dear, 403, "quota_exceeded")
    assert service.count("jobs") == 0
