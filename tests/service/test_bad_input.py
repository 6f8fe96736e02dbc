"""Bad input gets a clear error that names it, costs nothing, and spares the other inputs."""

import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.bodies import counting_values
from tests.client.files import encoded
from tests.service.stepped import arrays, inputs, job, quota, refusal, results, submit, upload
from tests.support.tiny import npz_bytes, random_images


def test_a_bad_image_fails_alone_and_is_free(service, alice):
    bad = {
        "does not decode": {"image": "bm8gaW1hZ2U="},
        "not base64": {"image": "?"},
        "NaN": {"pixels": [[[float("nan")]]]},
        "[0, 1]": {"pixels": [[[1.5]]]},
        "height x width": {"pixels": [[0.5], [0.5, 0.5]]},
        "cannot be mixed": {"text": "a word"},
    }
    body = {"inputs": [*inputs(1), *({**item, "id": cause} for cause, item in bad.items())]}
    job_id = alice.post("/v1/features", content=json.dumps(body)).json()["id"]
    service.work()
    good, *failed = results(alice, job_id)
    assert "features" in good
    assert all(item["id"] in item["error"] and "features" not in item for item in failed), failed
    assert job(alice, job_id)["status"] == "succeeded"
    assert job(alice, job_id)["counts"] == {"total": 7, "done": 1, "failed": 6, "skipped": 0}
    assert (quota(alice)["used"], quota(alice)["reserved"]) == (1, 0)
    saved = arrays(alice, job_id)
    assert np.isnan(saved["features"]).all(axis=1).tolist() == [False] + [True] * 6
    assert saved["error_index"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_default_id_never_repeats_a_given_one(service, alice):
    first, second = inputs(2)
    second.pop("id", None)
    job_id = submit(alice, inputs=[first | {"id": "1"}, second])
    service.work()
    assert [item["id"] for item in results(alice, job_id)] == ["1", "1-2"]


def test_a_jpeg_is_an_upload_of_one_image(service, alice):
    stored = alice.post("/v1/uploads", content=encoded(random_images(1)[0], "JPEG")).json()
    job_id = submit(alice, upload=stored["id"])
    service.work()
    assert ["features" in item for item in results(alice, job_id)] == [True]


def test_nan_in_one_image_of_an_upload_fails_that_image(service, alice):
    images = random_images(3) / 255
    images[1, 0, 0, 0] = np.nan
    job_id = submit(alice, upload=upload(alice, images))
    service.work()
    assert ["NaN" in item.get("error", "") for item in results(alice, job_id)] == [
        False,
        True,
        False,
    ]


def test_a_job_with_no_good_input_fails_and_says_why(service, alice):
    job_id = submit(alice, inputs=[{"image": "", "id": "cat.png"}])
    service.work()
    ended = job(alice, job_id)
    assert ended["status"] == "failed"
    assert "'cat.png'" in ended["error"]
    assert alice.get("/v1/usage").json() == {"data": []}


def test_a_feature_radius_may_be_zero_or_null_but_not_negative_or_infinite(service, alice):
    radii = [0.5, 0, None, -1, float("inf"), float("nan")]
    body = json.dumps({"inputs": inputs(6), "feature_radii": radii, "method": "lipschitz"})
    job_id = alice.post("/v1/f2iperturb", content=body).json()["id"]
    assert quota(alice)["reserved"] == 5
    service.work()
    positive, zero, skipped, *refused = results(alice, job_id)
    assert positive["radius"] > 0 == zero["radius"]
    assert skipped == {"index": 2, "id": "2", "skipped": True}
    assert all("feature radius must be" in item["error"] for item in refused)
    assert job(alice, job_id)["counts"] == {"total": 6, "done": 2, "failed": 3, "skipped": 1}
    assert (quota(alice)["used"], quota(alice)["reserved"]) == (2, 0)


def test_a_bad_request_names_its_field_and_stores_nothing(service, alice):
    one, twins = inputs(1), [{**item, "id": "twin"} for item in inputs(2)]
    deep = json.loads("[" * 40 + "]" * 40)
    for route, body, field, words in [
        (
            "features",
            {"inputs": one, "encoder": "huge"},
            "encoder",
            "'huge'; this service has: tiny",
        ),
        ("features", {"inputs": twins}, "inputs", "0 and 1 have the same id, 'twin'"),
        ("features", {"inputs": [*one, {}]}, "inputs.1", "exactly one of"),
        ("features", {"inputs": [{**one[0], "id": "a\x00"}]}, "inputs.0.id", "pattern"),
        ("features", {"inputs": []}, "inputs", "at least 1"),
        ("features", {}, "body", "either inputs or upload"),
        ("features", [], "body", "JSON object"),
        ("features", {"inputs": one, "encodr": "tiny"}, "encodr", "not permitted"),
        ("features", {"inputs": [{"text": "a"}], "encoder": "tiny"}, "encoder", "takes image"),
        ("features", {"inputs": one, "metadata": {"a": "x" * 20_000}}, "metadata", "limit"),
        ("features", {"inputs": one, "metadata": {"a": float("nan")}}, "metadata", "float"),
        ("features", {"inputs": one, "metadata": {"a": "\ud800"}}, "metadata", ""),
        ("features", {"inputs": one, "metadata": {"a": deep}}, "metadata", "nested"),
        ("features", dict.fromkeys(map(str, range(200_001))), "body", "200,001 of its fields"),
        ("features", {"inputs": one, "webhook_url": "ftp://a/b"}, "webhook_url", "http"),
        (
            "f2iperturb",
            {"inputs": one, "feature_radii": [1, 2]},
            "feature_radii",
            "2 of these for 1",
        ),
        ("f2iperturb", {"inputs": one, "feature_radii": ["1"]}, "feature_radii.0", "number"),
        (
            "f2iperturb",
            {"inputs": one, "feature_radii": [1], "method": "attack"},
            "method",
            "crown",
        ),
    ]:
        response = alice.post(f"/v1/{route}", content=json.dumps(body))
        assert words in refusal(response, 422, "invalid_request")
        assert response.json()["errors"][0]["field"].startswith(field)
    assert service.count("jobs") == service.count("uploads") == 0


def test_a_body_that_is_not_json_is_refused_as_such(alice):
    for body, words in [(b"{", "not JSON"), (b"\xff\x00a", "not JSON"), (b"[" * 10**5, "nested")]:
        assert words in refusal(alice.post("/v1/features", content=body), 400, "malformed_request")
    refusal(alice.get("/v1/nothing"), 404, "not_found")
    refusal(alice.put("/v1/features"), 405, "method_not_allowed")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_too_many_values_are_refused_unbuilt_and_a_texts_commas_are_none(make_service, encoding):
    alice = make_service(max_json_values=100).http("alice")
    unfinished = '{"\u2200": "\\"", "inputs": [' + "[]," * 50  # parsing it would give a 400
    response = alice.post("/v1/features", content=unfinished.encode(encoding))
    assert "100 values" in refusal(response, 413, "too_large")
    body = json.dumps({"inputs": inputs(1), "metadata": {"note": '",[{:' * 100}})
    assert alice.post("/v1/features", content=body.encode(encoding)).status_code == 202


@given(st.lists(st.text('"\\,:[{a'), min_size=1), st.integers(1, 9))
def test_values_are_counted_alike_wherever_the_text_is_cut(texts, step):
    text = json.dumps(texts)
    *_, (_, count) = counting_values(text[i : i + step] for i in range(0, len(text), step))
    assert count == len(texts)


def test_inputs_known_to_be_bad_fail_without_their_encoder(service, alice, monkeypatch):
    monkeypatch.setattr("models.files.load_encoder", None)
    job_id = submit(alice, inputs=[{"image": "?"}])
    service.work()
    assert "not base64" in job(alice, job_id)["error"]


def test_a_bad_upload_is_refused_and_leaves_nothing(service, alice):
    damaged = bytearray(npz_bytes(random_images(30_000)))
    damaged[5_000_000] ^= 1
    pickled = io.BytesIO()
    np.savez(pickled, images=np.array([object()]))
    twins = npz_bytes(random_images(2), ids=np.array(["a", "a"]))
    for body in (b"", b"hello", b"PK\x03\x04", bytes(damaged), pickled.getvalue(), twins):
        refusal(alice.post("/v1/uploads", content=body), 422, "invalid_request")
    assert "form" in refusal(alice.post("/v1/uploads", files={"f": b"x"}), 400, "malformed_request")
    assert alice.get("/v1/account").json()["stored_bytes"] == 0
    service.sweep()
    assert service.count("uploads") == service.count("blocks") == 0


def test_each_limit_is_stated_in_its_refusal(make_service):
    service = make_service(max_inputs=3, max_json_bytes=4000, max_upload_bytes=9000, max_pixels=63)
    alice, bomb = service.http("alice"), io.BytesIO()
    np.savez_compressed(bomb, images=np.zeros((1, 100, 100, 3), np.uint8))
    for path, body, limit in [
        ("features", json.dumps({"inputs": inputs(4)}), "3"),
        ("features", json.dumps({"inputs": [{}] * 900}), "900 entries; the limit is 3"),
        ("features", " " * 4001, "4,000"),
        ("uploads", npz_bytes(random_images(4, side=2)), "3"),
        ("uploads", b" " * 9001, "9,000"),
        ("uploads", bomb.getvalue(), "9,000"),
    ]:
        assert limit in refusal(alice.post(f"/v1/{path}", content=body), 413, "too_large")
    fitting = json.dumps({"inputs": inputs(1)}).ljust(4000)
    ended = {"wsgi.input_terminated": True}  # as the real servers say
    whole = service.app.test_client().post(
        "/v1/features", data=fitting, headers=dict(alice.headers), environ_overrides=ended
    )
    job_id = whole.json["id"]
    service.work()
    assert "63 pixels" in results(alice, job_id)[0]["error"]
