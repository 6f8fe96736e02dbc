"""Turns by time, estimates, bills, and work whose cost must not grow with what an account holds."""

import base64
import io
import json
import time
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import update

from db import tables
from db.queue import fairness, leases, lifecycle
from db.storage import uploads
from db.storage.blobs import SqlBlobs
from db.storage.results import ResultPart
from models.image import runners
from tasks.queue import QUICK, SEARCH
from tests.service.stepped import inputs, job, quota, refusal, results, submit, upload
from tests.support.tiny import DIMENSION, npz_bytes, png_input, random_images

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
TOTALS = """
    SELECT count(*) - count(finished_at), sum(reserved_queries), sum(reserved_seconds),
           sum(stored_bytes) + (SELECT coalesce(sum(bytes), 0) FROM uploads)
    FROM jobs"""


def search(http, count, seconds):
    """A job of one input to a chunk, each estimated at these seconds."""
    body = {"verifier": "alpha-crown", "seconds": seconds, "negatives": 1}
    return submit(http, "verifications", upload=upload(http, random_images(count)), **body)


def finish(service, claim, seconds):
    entries = [{"id": str(index)} for index in range(claim.chunk.start, claim.chunk.stop)]
    service.change(
        lifecycle.finish_chunk, claim.chunk, ResultPart(claim.chunk.start, entries), seconds
    )


def estimate(http, route="features", **body):
    job_id = submit(http, route, **body)
    seconds = quota(http, "seconds")["reserved"]
    http.delete(f"/v1/jobs/{job_id}")
    return seconds


def stored(http):
    return http.get("/v1/account").json()["stored_bytes"]


@pytest.mark.parametrize(
    ("servers", "claimed_seconds"), [("embedded", 10), ("production", 1)], indirect=["servers"]
)
def test_accounts_get_equal_time_whatever_their_chunks_take_or_claim(service, claimed_seconds):
    long, _ = search(service.http("alice"), 3, claimed_seconds), search(service.http("bob"), 25, 1)
    order = ""
    while claim := service.claim():
        finish(service, claim, 10 if claim.job.id == long else 1)
        order += "A" if claim.job.id == long else "b"
    assert order == "A" + "b" * 10 + "A" + "b" * 10 + "A" + "b" * 5


def test_an_account_saves_up_no_time_while_it_is_away(service):
    old = search(service.http("alice"), 14, 1)
    for _ in range(10):
        finish(service, service.claim(), 1)
    search(service.http("bob"), 4, 1)
    order = ""
    while claim := service.claim():
        finish(service, claim, 1)
        order += "a" if claim.job.id == old else "b"
    assert order == "babababa"


@embedded_only
def test_time_that_a_worker_spends_waiting_for_a_core_is_not_billed(service, alice, monkeypatch):
    run = runners.run_features
    monkeypatch.setattr(runners, "run_features", lambda *given: time.sleep(0.5) or run(*given))
    job_id = submit(alice, inputs=inputs(1))
    service.work()
    assert 0 < job(alice, job_id)["compute_seconds"] < 0.25


def test_estimates_learn_from_an_accounts_own_work(service, alice, monkeypatch):
    bob, body = service.http("bob"), {"inputs": inputs(1), "feature_radii": [1], "method": "crown"}
    before = estimate(alice, "f2iperturb", **body)
    for _ in range(2):
        submit(alice, "f2iperturb", **body)
        finish(service, service.claim(), 20)
    pace = (1 + 1.9 * 20) / (1 + 1.9 * before)
    assert estimate(alice, "f2iperturb", **body) == pytest.approx(pace * before)
    assert estimate(bob, "f2iperturb", **body) == pytest.approx(before)
    told = [http.get("/v1/encoders").json()["data"][0]["pace"] for http in (alice, bob)]
    assert [own["f2iperturb/crown"] for own in told] == pytest.approx([pace, 1])
    monkeypatch.setattr(fairness, "FORGOTTEN_AFTER", timedelta(0))
    assert estimate(alice, "f2iperturb", **body) == pytest.approx(before)


@embedded_only
def test_estimates_count_an_images_sides_and_each_inputs_own_negatives(alice):
    strip, square = (png_input(np.zeros(it, np.uint8)) for it in ((1, 60_000, 3), (245, 245, 3)))
    assert estimate(alice, inputs=[strip]) > 10 * estimate(alice, inputs=[square])

    def with_negatives(*groups):
        given = [{**inputs(1)[0], "negatives": group} for group in groups]
        return estimate(alice, "verifications", inputs=given, verifier="lipschitz")

    small, large = inputs(1), [strip] * 20
    assert with_negatives(large) > 10 * with_negatives(small * 20)
    apart = with_negatives(small) + with_negatives(large)
    assert with_negatives(small, large) == pytest.approx(apart)


@embedded_only
def test_a_verification_is_a_search_and_reads_only_its_negatives(service, alice, monkeypatch):
    images, read, get = random_images(2000), [], SqlBlobs.get

    def counting(*given):
        found = get(*given)
        read.extend(len(content) for key, content in found.items() if key.startswith("inputs"))
        return found

    submit(alice, "verifications", upload=upload(alice, images), verifier="lipschitz")
    assert service.claim([QUICK]) is None
    claim = service.claim([SEARCH])
    monkeypatch.setattr(SqlBlobs, "get", counting)
    service.run(claim)
    assert 0 < sum(read) <= len(claim.chunk) * 10 * images[0].nbytes < images.nbytes


def test_any_inputs_of_a_block_of_files_are_read_by_themselves(service, alice):
    lines = [{"text": text} for text in ("é", "", "two words", "", "last")]
    content = io.BytesIO("\n".join(map(json.dumps, lines)).encode())
    texts = alice.post("/v1/uploads", content=content).json()["id"]
    for wanted in ([1], [4, 2, 0], [3, 2, 3]):
        found = service.change(uploads.read_scattered, texts, wanted)
        assert found == [(str(index), lines[index]["text"]) for index in wanted]
    files = inputs(3)
    job_id = submit(alice, inputs=files)
    [(own,)] = service.rows("SELECT upload_id FROM jobs WHERE id = :id", id=job_id)
    found = service.change(uploads.read_scattered, own, [1])
    assert found == [("1", base64.b64decode(files[1]["image"]))]


@pytest.mark.parametrize(
    ("servers", "begun_by_an_older_version"),
    [("embedded", True), ("production", False)],
    indirect=["servers"],
)
def test_a_summary_is_added_up_chunk_by_chunk(make_service, monkeypatch, begun_by_an_older_version):
    service = make_service(chunk_seconds=1e-9)
    alice = service.http("alice")
    job_id = submit(alice, "verifications", inputs=inputs(4), verifier="lipschitz")
    service.run(service.claim())
    if begun_by_an_older_version:
        service.change(lambda it: it.execute(update(tables.jobs).values(tally=None)))
        service.run(service.claim())
    with monkeypatch.context() as patch:
        patch.setattr("db.storage.results.finished_ranges", None)  # reading results would now fail
        service.work()
    mean = np.mean([result["radius"] for result in results(alice, job_id)])
    assert job(alice, job_id)["summary"] == {
        "acr_cl": pytest.approx(mean),
        "images": 4,
        "pairs": 12,
    }


def test_a_large_classifier_is_kept_out_of_its_jobs_row_and_goes_when_it_ends(service, alice):
    weights = np.random.default_rng(0).normal(size=(200, DIMENSION))
    classifier = {"weights": weights.tolist(), "biases": [1e6 * (row == 7) for row in range(200)]}
    body = {"inputs": inputs(2), "labels": [7, 7], "verifier": "lipschitz"}
    job_id = submit(alice, "verifications", classifier=classifier, **body)
    assert len(str(service.rows("SELECT * FROM jobs"))) < 2000 < 20_000 < stored(alice)
    service.work()
    assert [result["prediction"] for result in results(alice, job_id)] == [7, 7]
    assert service.count("job_options") == 0 < stored(alice) < 2000


@embedded_only
def test_results_count_towards_storage_and_counterexamples_are_reserved(make_service):
    service = make_service(max_stored_bytes=20_000)
    alice = service.http("alice")
    many = {"upload": upload(alice, random_images(50))}
    body = {"inputs": inputs(3), "epsilon": 0.5}
    refusal(alice.post("/v1/verifications", json=body), 403, "storage_full")
    alice.delete(f"/v1/jobs/{submit(alice, 'verifications', **body, counterexamples=False)}")
    before, ids = stored(alice), []
    while (response := alice.post("/v1/features", json=many)).status_code == 202:
        ids.append(response.json()["id"])
        service.work()
    assert "delete a job" in refusal(response, 403, "storage_full")
    assert [(stored(alice) - before,)] == service.rows("SELECT sum(bytes) FROM results")
    alice.delete(f"/v1/jobs/{ids[0]}")
    submit(alice, **many)


def test_the_running_totals_always_equal_the_sums_over_jobs_and_uploads(make_service):
    service = make_service(chunk_seconds=1e-9, max_stored_bytes=20_000)
    alice, random = service.http("alice"), np.random.default_rng(0)
    ids, kept = [submit(alice, inputs=inputs(1))], [upload(alice, random_images(2))]

    def post(route, **request):
        return alice.post(f"/v1/{route}", **request).json().get("id", "refused")

    def crash():
        while claim := service.claim():
            service.change(leases.give_back, claim.chunk, leases.FAIL_AT)

    steps = [
        lambda: ids.append(post("features", json={"inputs": [*inputs(2), {"image": ""}]})),
        lambda: ids.append(post("samples", json={"upload": kept[-1], "sigma": 1, "count": 9})),
        lambda: kept.append(post("uploads", content=npz_bytes(random_images(2)))),
        lambda: post("uploads", content=npz_bytes(random_images(200))),
        lambda: alice.delete(f"/v1/uploads/{random.choice(kept)}"),
        lambda: alice.post(f"/v1/jobs/{ids[-1]}/cancel"),
        lambda: alice.delete(f"/v1/jobs/{random.choice(ids[1:] or ['none'])}"),
        *[lambda: (claim := service.claim()) and service.run(claim)] * 3,
        crash,
        service.sweep,
    ]
    for step in random.integers(len(steps), size=60):
        steps[step]()
        [(_, *held)], [summed] = service.rows("SELECT * FROM holdings"), service.rows(TOTALS)
        assert held == pytest.approx([float(it) for it in summed])
    service.work()
    for table in (tables.jobs, tables.uploads):
        service.backdate(table.c.expires_at)
    assert stored(alice) == 0
    service.sweep()
    assert service.rows("SELECT * FROM holdings") == [(1, 0, 0, 0, 0)]
