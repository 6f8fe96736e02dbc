import pytest
from prometheus_client.parser import text_string_to_metric_families

from db import tables
from tests.operations.history import fail_webhook
from tests.service.stepped import inputs, submit


def samples(response):
    families = text_string_to_metric_families(response.raise_for_status().text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_metrics_follow_work_from_the_queue_to_the_bill(service, alice):
    admin = service.http("root", admin=True)
    fail_webhook(service, "alice", "refused")
    fail_webhook(service, "alice", "refused", retry_seconds=[300])
    submit(alice, inputs=inputs(3))
    submit(alice, inputs=inputs(2))
    claim = service.claim()
    service.backdate(tables.jobs.c.created_at)
    service.backdate(tables.chunks.c.lease_expires_at)

    busy = samples(admin.get("/metrics"))
    expected = {
        ("reaas_queue_waiting_chunks", "quick"): 1,
        ("reaas_queue_running_chunks", "quick"): 1,
        ("reaas_queue_inputs", "quick"): 5,
        ("reaas_queue_inputs", "search"): 0,
        ("reaas_worker_processes", "quick"): 0,
        ("reaas_jobs", "queued"): 1,
        ("reaas_jobs", "running"): 1,
        ("reaas_jobs", "failed"): 2,
        ("reaas_failing_webhooks", "retrying"): 1,
        ("reaas_failing_webhooks", "failed"): 1,
        ("reaas_broker_up",): 1,
    }
    assert {name: busy[name] for name in expected} == expected
    assert busy["reaas_queue_age_seconds", "quick"] >= 1
    assert busy[("reaas_scheduler_lag_seconds",)] >= 1

    service.run(claim)
    service.work()
    idle = samples(admin.get("/metrics"))
    assert idle["reaas_queries_total", "features"] == 5
    assert idle["reaas_queue_age_seconds", "quick"] == idle[("reaas_scheduler_lag_seconds",)] == 0
    scrapes = ("reaas_http_request_seconds_count", "GET /metrics", "200")
    assert idle[scrapes] == busy.get(scrapes, 0) + 1


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_the_metrics_token_opens_the_metrics_and_nothing_else(make_service):
    def status(service, path, token):
        headers = {"Authorization": f"Bearer {token}".strip()}
        return service.http("alice").get(path, headers=headers).status_code

    service = make_service(metrics_token="sesame")
    assert status(service, "/metrics", "sesame") == 200
    assert status(service, "/metrics", "sesam") == 401
    assert status(service, "/v1/admin/keys", "sesame") == 401
    assert status(make_service(), "/metrics", "") == 401
