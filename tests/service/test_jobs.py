"""Jobs, uploads and results over HTTP."""

import csv
import io
import json
import zipfile
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from db import tables
from db.catalog import encoders
from db.storage import blocks
from models.files import load_encoder
from tests.service.stepped import arrays, inputs, job, quota, refusal, results, submit, upload
from tests.support.tiny import npz_bytes, png_input, random_images, save_tiny_encoder
from workers.scheduler import remove_expired

ONE_INPUT_A_CHUNK = {"chunk_seconds": 1e-9}


def test_every_way_of_sending_images_gives_the_encoders_own_features(service, alice, tiny):
    images = random_images(5)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for number, image in enumerate(images):
            file.writestr(f"{number}.png", b64decode(png_input(image)["image"]))
    lines = "".join(json.dumps(png_input(image)) + "\n" for image in images)
    sources = [
        {"inputs": [png_input(image) for image in images]},
        {"inputs": [{"pixels": (image / 255).tolist()} for image in images]},
        *(
            {"upload": alice.post("/v1/uploads", content=body).json()["id"]}
            for body in (npz_bytes(images), archive.getvalue(), lines)
        ),
    ]
    ids = [submit(alice, **source) for source in sources]
    service.work()
    for job_id in ids:
        served = [result["features"] for result in results(alice, job_id)]
        np.testing.assert_allclose(served, load_encoder(tiny).features(images), 1e-6, 1e-7)


def test_chunks_that_straddle_blocks_come_back_in_order_in_every_format(
    make_service, tiny, monkeypatch
):
    monkeypatch.setattr(blocks, "BLOCK_INPUTS", 7)
    service = make_service(chunk_seconds=1e-4)
    alice, images = service.http("alice"), random_images(60)
    names = ["=1+1", *(f"é{number}" for number in range(59))]
    job_id = submit(alice, upload=upload(alice, images, ids=np.array(names)))
    claims = list(iter(service.claim, None))
    assert len(claims) > 2
    for claim in reversed(claims):
        service.run(claim)
    paged, cursor = [], 0
    while cursor is not None:
        page = alice.get(f"/v1/jobs/{job_id}/results?limit=20&cursor={cursor}").json()
        paged, cursor = paged + page["data"], page["next"]
    assert [(result["index"], result["id"]) for result in paged] == list(enumerate(names))
    features = arrays(alice, job_id)["features"]
    np.testing.assert_allclose(features, load_encoder(tiny).features(images), 1e-6, 1e-7)
    assert [result["features"] for result in paged] == features.tolist()
    assert arrays(alice, job_id)["ids"].tolist() == names
    lines = alice.get(f"/v1/jobs/{job_id}/results?format=jsonl").text.splitlines()
    assert [json.loads(line) for line in lines] == paged
    table = list(
        csv.DictReader(io.StringIO(alice.get(f"/v1/jobs/{job_id}/results?format=csv").text))
    )
    assert [row["id"] for row in table] == ["'=1+1", *names[1:]]
    assert [float(row["feature_2"]) for row in table] == features[:, 2].tolist()


def test_a_page_of_large_results_is_cut_short_and_none_is_skipped(make_service, monkeypatch):
    monkeypatch.setattr("api.results.BYTES_A_PAGE", 1)
    service = make_service(**ONE_INPUT_A_CHUNK)
    alice = service.http("alice")
    job_id = submit(alice, inputs=inputs(2))
    service.work()
    first = alice.get(f"/v1/jobs/{job_id}/results").json()
    last = alice.get(f"/v1/jobs/{job_id}/results?cursor={first['next']}").json()
    assert [[result["index"] for result in page["data"]] for page in (first, last)] == [[0], [1]]
    assert last["next"] is None


def test_a_cancel_keeps_and_bills_what_finished_and_refuses_what_was_running(make_service):
    service = make_service(**ONE_INPUT_A_CHUNK)
    alice = service.http("alice")
    job_id = submit(alice, inputs=inputs(4))
    assert job(alice, job_id)["status"] == "queued"
    first, second = service.claim(), service.claim()
    assert job(alice, job_id)["status"] == "running"
    service.run(second)
    assert [result["index"] for result in results(alice, job_id)] == [1]
    assert alice.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    service.run(first)
    assert service.claim() is None
    assert arrays(alice, job_id)["index"].tolist() == [1]
    assert job(alice, job_id)["queries"] == 1
    assert (quota(alice)["used"], quota(alice)["reserved"]) == (1, 0)


def test_cancelling_a_job_that_has_ended_changes_nothing(service, alice):
    job_id = submit(alice, inputs=inputs(1), metadata={"run": ["é\x00", 1]})
    service.work()
    ended = job(alice, job_id)
    assert (ended["status"], ended["metadata"]) == ("succeeded", {"run": ["é\x00", 1]})
    assert alice.post(f"/v1/jobs/{job_id}/cancel").json() == ended


def test_the_same_request_sent_many_times_at_once_makes_one_job(service, alice):
    body = {"inputs": inputs(3), "metadata": {"a": 1, "b": 2}}
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: submit(alice, key="k", **body), range(8)))
    assert len(ids) == service.count("jobs") == service.count("uploads") == 1
    assert submit(alice, key="k", metadata={"b": 2, "a": 1}, inputs=body["inputs"]) in ids
    assert submit(service.http("bob"), key="k", **body) not in ids
    other = alice.post("/v1/features", json={"inputs": inputs(2)}, headers={"Idempotency-Key": "k"})
    assert next(iter(ids)) in refusal(other, 409, "idempotency_conflict")
    assert quota(alice)["reserved"] == 3


def test_a_repeat_outlives_its_upload_and_a_deleted_job_frees_its_key(service, alice):
    upload_id = upload(alice, random_images(2))
    job_id = submit(alice, key="k", upload=upload_id)
    alice.delete(f"/v1/uploads/{upload_id}")
    assert submit(alice, key="k", upload=upload_id) == job_id
    assert alice.delete(f"/v1/jobs/{job_id}").status_code == 204
    assert submit(alice, key="k", inputs=inputs(1)) != job_id


def test_an_upload_sent_many_times_at_once_with_one_key_is_stored_once(service, alice):
    def send(count):
        body = npz_bytes(random_images(count))
        return alice.post("/v1/uploads", content=body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(4) as pool:
        (upload_id,) = {response.json()["id"] for response in pool.map(send, [3] * 4)}
    service.sweep()
    assert service.count("uploads") == 1
    assert [item["id"] for item in alice.get("/v1/uploads").json()["data"]] == [upload_id]
    refusal(send(4), 409, "idempotency_conflict")
    alice.delete(f"/v1/uploads/{upload_id}")
    assert send(4).json()["count"] == 4


def test_an_accepted_job_outlives_its_upload_and_its_encoder(service, alice):
    upload_id = upload(alice, random_images(3))
    job_id = submit(alice, upload=upload_id)
    alice.delete(f"/v1/uploads/{upload_id}")
    service.change(encoders.retire_encoder, "tiny")
    service.sweep()
    refusal(alice.get(f"/v1/uploads/{upload_id}"), 404, "not_found")
    assert "no image encoder" in alice.post("/v1/features", json={"inputs": inputs(1)}).text
    service.work()
    service.sweep()
    assert len(results(alice, job_id)) == 3
    assert service.count("blocks") == service.count("uploads") == 0


def test_what_expires_is_removed_and_its_usage_stays(service, alice, monkeypatch):
    monkeypatch.setattr("db.operations.retention.BYTES_A_STEP", 1)
    ids = [submit(alice, upload=upload(alice, random_images(2))) for _ in range(2)]
    service.work()
    service.sweep()
    assert service.count("results") == service.count("blocks") == 2
    waiting = submit(alice, inputs=inputs(1))
    service.backdate(tables.jobs.c.expires_at)
    service.backdate(tables.uploads.c.expires_at)
    refusal(alice.get(f"/v1/jobs/{ids[0]}/results"), 404, "not_found")
    service.sweep()
    assert [service.count(table) for table in ("jobs", "results", "blocks")] == [1, 0, 1]
    assert job(alice, waiting)["status"] == "queued"
    assert quota(alice)["used"] == 4


def test_jobs_are_listed_newest_first_by_the_page_and_by_status(service, alice):
    ids = [submit(alice, inputs=inputs(1)) for _ in range(3)]
    submit(service.http("bob"), inputs=inputs(1))
    alice.post(f"/v1/jobs/{ids[1]}/cancel")
    first = alice.get("/v1/jobs?limit=2").json()
    last = alice.get(f"/v1/jobs?limit=2&cursor={first['next']}").json()
    assert [item["id"] for item in first["data"] + last["data"]] == ids[::-1]
    assert last["next"] is None
    assert [item["id"] for item in alice.get("/v1/jobs?status=cancelled").json()["data"]] == [
        ids[1]
    ]


def test_an_encoder_is_chosen_by_name_by_digest_or_by_default(service, alice, tmp_path):
    service.stack.add_encoder("other", save_tiny_encoder(tmp_path / "other", seed=1))
    listed = {item["name"]: item for item in alice.get("/v1/encoders").json()["data"]}
    assert (listed["tiny"]["default"], listed["other"]["default"]) == (True, False)

    def used(**body):
        return job(alice, submit(alice, inputs=inputs(1), **body))["encoder"]

    assert [used(), used(encoder="other"), used(encoder=listed["other"]["digest"])] == [
        "tiny",
        "other",
        "other",
    ]
    service.change(encoders.make_default, "other")
    assert used() == "other"
    searched = job(alice, submit(alice, "f2iperturb", inputs=inputs(1), feature_radii=[1]))
    assert searched["method"] == listed["other"]["default_method"]
    with pytest.raises(Exception, match="another encoder is called 'tiny'"):
        service.stack.add_encoder("tiny", tmp_path / "other")


def test_the_sweep_hurries_only_while_it_has_left_something(service, alice, monkeypatch):
    monkeypatch.setattr("db.operations.retention.ROWS_A_STEP", 2)
    for _ in range(3):
        submit(alice, inputs=inputs(1))
    service.work()
    assert remove_expired(service.database) and service.count("uploads") == 1
    assert not remove_expired(service.database) and service.count("uploads") == 0
