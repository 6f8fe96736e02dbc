"""POST /v1/views: its rows, its bill and its limits."""

import csv
import io
import json

import numpy as np
import pytest

from db.customers import accounts
from models.files import load_encoder
from reaas.schemas.views import MAX_BOXES, MAX_VIEWS
from tests.service.stepped import arrays, inputs, job, quota, refusal, results, submit, upload
from tests.support.tiny import DIMENSION, SIDE, random_images

embedded_only = pytest.mark.parametrize("servers", ["embedded"], indirect=True)
LEFT, TOP = [0, 0, 0.5, 1], [0, 0, 1, 0.5]
VIEWS = [[], [LEFT], [LEFT, TOP]]


def wanted(tiny, count):
    """Images x views x dimension."""
    pixels = np.repeat(random_images(count)[:, None] / 255, 3, axis=1)
    pixels[:, 1:, :, : SIDE // 2] = pixels[:, 2:, : SIDE // 2] = 0.5
    return np.stack([load_encoder(tiny).features(views) for views in pixels])


@pytest.mark.parametrize("chunk_seconds", [1, 1e-9])
def test_every_format_gives_each_input_its_chosen_views(make_service, tiny, chunk_seconds):
    service = make_service(chunk_seconds=chunk_seconds)
    alice, good = service.http("alice"), inputs(3)
    mixed = [good[0], good[1], {"image": "AAAA", "id": "bad"}, good[2]]
    job_id = submit(alice, "views", inputs=mixed, views=VIEWS, choices=[[2, 0], None, [0], [1]])
    assert quota(alice)["reserved"] == 4
    service.work()
    ended, found = job(alice, job_id), results(alice, job_id)
    assert ended["counts"] == {"total": 4, "done": 2, "failed": 1, "skipped": 1}
    assert (ended["queries"], quota(alice)["used"], quota(alice)["reserved"]) == (3, 3, 0)
    assert [result.get("choice") for result in found] == [[2, 0], None, None, [1]]
    rows = [row for result in found for row in result.get("views", [])]
    np.testing.assert_allclose(rows, wanted(tiny, 3)[[0, 0, 2], [2, 0, 1]], atol=1e-4)

    saved, path = arrays(alice, job_id), f"/v1/jobs/{job_id}/results"
    assert (saved["views"].tolist(), saved["offsets"].tolist()) == (rows, [0, 2, 2, 2])
    assert [*map(json.loads, alice.get(f"{path}?format=jsonl").text.splitlines())] == found
    table = list(csv.DictReader(io.StringIO(alice.get(f"{path}?format=csv").text)))
    assert [f"{line['id']}/{line['view']}" for line in table] == ["0/2", "0/0", "1/", "bad/", "3/1"]
    seen = [line for line in table if line["view"]]
    assert [[float(line[f"feature_{i}"]) for i in range(DIMENSION)] for line in seen] == rows


@embedded_only
def test_each_view_of_each_image_is_billed_once_and_a_cancel_keeps_what_was_made(
    service, alice, tiny
):
    dear = service.copy_encoder("tiny", "dear", costs={"features": 1e-6, "views": 0.3})
    body = {"upload": upload(alice, random_images(3)), "views": VIEWS, "encoder": dear}
    first, repeat = (submit(alice, "views", "key", **body) for _ in range(2))
    assert first == repeat and quota(alice)["reserved"] == 9
    service.run(service.claim())
    alice.post(f"/v1/jobs/{first}/cancel")
    assert (job(alice, first)["queries"], quota(alice)["reserved"]) == (3, 0)
    (result,) = results(alice, first)
    assert (result["view_count"], result["width"]) == (3, SIDE)
    np.testing.assert_allclose(result["views"], wanted(tiny, 3)[0], atol=1e-4)


@embedded_only
def test_the_most_views_are_answered(service, alice):
    views = [[LEFT, [0, 0, (number + 1) / MAX_VIEWS, 0.5]] for number in range(MAX_VIEWS)]
    job_id = submit(alice, "views", inputs=inputs(1), views=views)
    service.work()
    assert len(arrays(alice, job_id)["views"]) == job(alice, job_id)["queries"] == MAX_VIEWS


@embedded_only
def test_a_bad_request_is_refused_by_its_field(service, alice):
    service.change(accounts.set_quotas, "alice", queries=5)
    dear = service.copy_encoder("tiny", "dear", costs={"features": 1e-6, "views": 250})
    good = {"inputs": inputs(2), "views": VIEWS}
    boxes = [[0, 0, 1], [0, 0, 1, 1, 1], [0, 0, 1.1, 1], [-0.1, 0, 1, 1], [0, 0, np.nan, 1]]
    boxes += [[0.5, 0, 0.5, 1], [0, 0.6, 1, 0.4], ["0", 0, 1, 1], 0.5]
    for change, named in [
        *(({"views": [[box]]}, "views.0.0") for box in boxes),
        ({"views": []}, "views"),
        ({"views": [[]] * (MAX_VIEWS + 1)}, f"at most {MAX_VIEWS}"),
        ({"views": [[LEFT] * (MAX_BOXES + 1)]}, f"at most {MAX_BOXES}"),
        *(({"choices": [[0], choice]}, "choices") for choice in ([], [3], [-1], [0.5], 1)),
        ({"choices": [[0]]}, "choices"),
        ({"encoder": dear}, "at most 2"),
    ]:
        response = alice.post("/v1/views", content=json.dumps(good | change))
        assert named in refusal(response, 422, "invalid_request"), change
    assert "needs 6 queries" in refusal(alice.post("/v1/views", json=good), 403, "quota_exceeded")
    assert service.count("jobs") == 0
