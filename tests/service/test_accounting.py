"""Keys, quotas, caps, rate limits and usage."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from db.customers import accounts
from db.database import now
from tests.service.stepped import inputs, job, quota, refusal, submit, upload
from tests.support.tiny import npz_bytes, random_images


def test_a_key_is_stored_hashed_and_stops_working_once_revoked(service, alice):
    key = service.stack.key("alice")
    assert key not in str(service.rows("SELECT * FROM keys"))
    assert alice.get("/v1/account").json()["name"] == "alice"
    service.change(accounts.set_suspended, "alice", True)
    refusal(alice.get("/v1/account"), 403, "account_suspended")
    service.change(accounts.set_suspended, "alice", False)
    assert alice.get("/v1/account").status_code == 200
    service.change(accounts.revoke_key, key)
    refusal(alice.get("/v1/account"), 401, "unauthorized")


def test_another_accounts_upload_cannot_be_used_in_a_job(service, alice):
    body = {"upload": upload(alice, random_images(1))}
    refusal(service.http("bob").post("/v1/features", json=body), 404, "not_found")


def test_parallel_requests_cannot_overspend_a_quota(service, alice):
    service.change(accounts.set_quotas, "alice", queries=10)
    with ThreadPoolExecutor(8) as pool:
        body = {"inputs": inputs(3)}
        responses = list(pool.map(lambda _: alice.post("/v1/features", json=body), range(16)))
    accepted = [response.json()["id"] for response in responses if response.status_code == 202]
    assert len(accepted) == 3
    assert quota(alice) == {"limit": 10, "used": 0, "reserved": 9, "remaining": 1}
    refused = next(response for response in responses if response.status_code != 202)
    why = refusal(refused, 403, "quota_exceeded")
    assert "needs 3 queries, and this month's quota of " in why and " has 1 left" in why
    alice.post(f"/v1/jobs/{accepted[0]}/cancel")
    service.work()
    assert quota(alice) == {"limit": 10, "used": 6, "reserved": 0, "remaining": 4}
    submit(alice, inputs=inputs(4))


def test_seconds_are_reserved_by_estimate_and_billed_as_measured(service, alice):
    estimate = alice.get("/v1/encoders").json()["data"][0]["seconds_per_input"]["f2iperturb/crown"]
    service.change(accounts.set_quotas, "alice", seconds=1.5 * estimate)
    body = {"inputs": inputs(1), "feature_radii": [1], "method": "crown"}
    job_id = submit(alice, "f2iperturb", **body)
    assert "seconds" in refusal(alice.post("/v1/f2iperturb", json=body), 403, "quota_exceeded")
    service.work()
    seconds = quota(alice, "seconds")
    assert round(seconds["used"], 6) == job(alice, job_id)["compute_seconds"] > 0
    assert seconds["reserved"] == 0


def test_queued_work_and_storage_are_capped_for_each_account(make_service):
    service = make_service(max_queued_jobs=2, max_stored_bytes=3000, max_queued_seconds=1e-3)
    alice, bob = service.http("alice"), service.http("bob")
    search = {"inputs": inputs(9), "feature_radii": [1] * 9, "method": "crown"}
    assert "compute" in refusal(alice.post("/v1/f2iperturb", json=search), 413, "too_large")
    stored = upload(alice, random_images(10))
    refusal(alice.post("/v1/uploads", content=npz_bytes(random_images(10))), 403, "storage_full")
    refusal(alice.post("/v1/features", json={"inputs": inputs(10)}), 403, "storage_full")
    alice.delete(f"/v1/uploads/{stored}")
    upload(alice, random_images(10))
    for _ in range(2):
        submit(bob, inputs=inputs(1))
    full = bob.post("/v1/features", json={"inputs": inputs(1)})
    refusal(full, 429, "queue_full")
    assert int(full.headers["Retry-After"]) > 0
    submit(alice, inputs=inputs(1))
    service.work()
    submit(bob, inputs=inputs(1))


def test_the_rate_limit_is_for_each_account_and_says_when_to_return(make_service):
    service = make_service(requests_per_minute=3)
    responses = [service.http("alice").get("/v1/jobs") for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    refusal(responses[-1], 429, "rate_limited")
    assert 30 < int(responses[-1].headers["Retry-After"]) <= 61
    assert service.http("bob").get("/v1/jobs").status_code == 200


def test_usage_is_dated_by_when_it_finished_and_a_quota_counts_this_month(service, monkeypatch):
    odd = service.http("=1+1")
    for day, count in ((datetime(2020, 1, 31, 23, 59), 1), (datetime(2020, 2, 1), 2)):
        submit(odd, inputs=inputs(count))
        with monkeypatch.context() as patch:
            patch.setattr("db.queue.lifecycle.now", lambda day=day: day.replace(tzinfo=UTC))
            service.work()
    job_id = submit(odd, "f2iperturb", inputs=inputs(4), feature_radii=[1] * 4, method="lipschitz")
    submit(service.http("bob"), inputs=inputs(8))
    service.work()
    odd.delete(f"/v1/jobs/{job_id}")
    service.sweep()

    def report(query):
        rows = odd.get(f"/v1/usage?{query}").json()["data"]
        return [tuple(row.values())[:-1] for row in rows]

    assert quota(odd)["used"] == 4
    assert report("by=") == [(7,)]
    assert report("by=month") == [("2020-01", 1), ("2020-02", 2), (f"{now():%Y-%m}", 4)]
    assert report("by=day&from=2020-02-01&to=2020-02-01") == [("2020-02-01", 2)]
    assert report("by=encoder,kind,method") == [
        ("tiny", "f2iperturb", "lipschitz", 4),
        ("tiny", "features", None, 3),
    ]
    assert report("by=key")[0][0].startswith("key_")
    lines = odd.get("/v1/usage?by=account&format=csv").text.splitlines()
    assert (lines[0], lines[1][:8]) == ("account,queries,compute_seconds", "'=1+1,7,")
    assert "colour" in refusal(odd.get("/v1/usage?by=colour"), 422, "invalid_request")
