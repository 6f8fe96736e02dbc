"""Webhooks, to receivers on loopback."""

from datetime import datetime

import pytest

from db import tables
from db.customers import webhooks
from reaas import verify_webhook
from reaas.errors import ReaasError
from tasks.webhooks import THREADS_AN_ACCOUNT, Courier
from tests.service.stepped import inputs, job, refusal, submit
from tests.support.receiver import Receiver
from tests.support.servers import wait_until


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


def deliver(service):
    courier = Courier(service.database, service.stack.settings)
    courier.dispatch()
    wait_until(lambda: not courier.is_busy(), "deliveries", pause=0.005)


def secret(http):
    return http.get("/v1/webhooks/secret").json()["secret"]


def deliveries(http, query=""):
    return http.get(f"/v1/webhooks/deliveries?{query}").json()["data"]


def test_each_ending_sends_one_signed_event_with_the_job(service, alice, receiver):
    good, bad, cancelled = (
        submit(alice, inputs=given, webhook_url=receiver.url)
        for given in (inputs(1), [{"image": ""}], inputs(1))
    )
    submit(alice, inputs=inputs(1))
    for _ in range(2):
        alice.post(f"/v1/jobs/{cancelled}/cancel")
    service.work()
    deliver(service)
    deliver(service)
    events = [
        verify_webhook(body, headers, secret(alice)) for _, headers, body in receiver.requests
    ]
    assert sorted((event.data.id, event.type) for event in events) == [
        (good, "job.succeeded"),
        (bad, "job.failed"),
        (cancelled, "job.cancelled"),
    ]
    assert receiver.events()[good]["data"] == job(alice, good)
    _, headers, body = receiver.requests[0]
    with pytest.raises(ReaasError):
        verify_webhook(body, headers, secret(service.http("bob")))


def test_retries_follow_the_schedule_and_then_a_replay_gets_through(service, alice, receiver):
    receiver.status = 307  # a redirect is a failure, and is not followed
    job_id = submit(alice, inputs=inputs(1), webhook_url=receiver.url)
    service.work()
    pauses = []
    while deliver(service) or (delivery := deliveries(alice)[0])["status"] == "pending":
        times = delivery["next_attempt_at"], delivery["attempts"][-1]["at"]
        planned, last = map(datetime.fromisoformat, times)
        pauses.append(round((planned - last).total_seconds()))
        service.backdate(tables.deliveries.c.next_attempt_at)
    assert pauses == [5, 300, 1800, 7200, 18000, 36000, 36000]
    assert [attempt["status_code"] for attempt in delivery["attempts"]] == [307] * 8
    assert deliveries(alice, f"status=failed&job={job_id}") == [delivery]
    receiver.status, replay = 200, f"/v1/webhooks/deliveries/{delivery['id']}/replay"
    refusal(service.http("bob").post(replay), 404, "not_found")
    assert alice.post(replay).status_code == 202
    deliver(service)
    assert deliveries(alice)[0]["status"] == "delivered"
    assert [headers["webhook-id"] for _, headers, _ in receiver.requests] == [delivery["id"]] * 9


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_a_redirect_is_a_recorded_failure_whatever_it_names(service, alice, receiver):
    receiver.status = 302
    for receiver.location in ("mailto:a@b.test", "http://[", "//a..test:x"):
        submit(alice, inputs=inputs(1), webhook_url=receiver.url.replace("//", "//me:p%40ss@"))
        service.work()
        deliver(service)
        assert [attempt["status_code"] for attempt in deliveries(alice)[0]["attempts"]] == [302]
    assert receiver.requests[0][1]["authorization"] == "Basic bWU6cEBzcw=="


def test_after_a_rotation_the_old_secret_is_valid_for_a_day(service, alice, receiver):
    old, new = secret(alice), alice.post("/v1/webhooks/secret/rotate").json()["secret"]
    assert old != new == secret(alice)
    for _ in range(2):
        submit(alice, inputs=inputs(1), webhook_url=receiver.url)
        service.work()
        deliver(service)
        service.backdate(tables.accounts.c.old_secret_expires_at)
    (_, headers, body), (_, later_headers, later_body) = receiver.requests
    assert verify_webhook(body, headers, old) == verify_webhook(body, headers, new)
    assert verify_webhook(later_body, later_headers, new).type == "job.succeeded"
    with pytest.raises(ReaasError):
        verify_webhook(later_body, later_headers, old)


def test_a_dripping_receiver_delays_no_other_account(make_service, receiver):
    service = make_service(webhook_timeout_seconds=60)
    courier = Courier(service.database, service.stack.settings)
    with Receiver(drips=True) as slow:
        for _ in range(2 * THREADS_AN_ACCOUNT):
            submit(service.http("slow"), inputs=inputs(1), webhook_url=slow.url)
        service.work()
        for _ in range(2 * THREADS_AN_ACCOUNT):
            courier.dispatch()
        job_id = submit(service.http("alice"), inputs=inputs(1), webhook_url=receiver.url)
        service.work()
        courier.dispatch()
        wait_until(lambda: job_id in receiver.events(), "the other account's event", 30)
        wait_until(lambda: len(slow.requests) >= THREADS_AN_ACCOUNT, "the slow attempts")
        assert len(slow.requests) == THREADS_AN_ACCOUNT
        courier.stopping.set()
    wait_until(lambda: not courier.is_busy(), "the threads to end")


def test_an_attempt_ends_at_its_deadline_however_the_receiver_drips(make_service):
    service = make_service(webhook_timeout_seconds=0.3)
    with Receiver(drips=True) as slow:
        submit(service.http("alice"), inputs=inputs(1), webhook_url=slow.url)
        service.work()
        deliver(service)
    assert deliveries(service.http("alice"))[0]["attempts"][0]["error"] == "no answer within 0.3 s"


def test_an_event_whose_scheduler_died_falls_due_again(service, alice, receiver):
    job_id = submit(alice, inputs=inputs(1), webhook_url=receiver.url)
    service.work()
    assert service.change(webhooks.claim_event, 1, 60).job_id == job_id
    service.backdate(tables.deliveries.c.expires_at)
    service.sweep()
    deliver(service)
    assert receiver.requests == []
    service.backdate(tables.deliveries.c.next_attempt_at)
    deliver(service)
    assert list(receiver.events()) == [job_id]
    service.sweep()
    assert deliveries(alice) == []


def test_loopback_is_refused_at_submission_unless_allowed(make_service, receiver):
    alice = make_service(webhook_allow="").http("alice")
    response = alice.post("/v1/features", json={"inputs": inputs(1), "webhook_url": receiver.url})
    assert "private address" in refusal(response, 422, "invalid_request")
