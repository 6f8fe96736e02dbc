"""Prometheus metrics. All but the requests' are read from SQL, so every API gives the same."""

import hmac
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from flask import Response, g, request
from flask_openapi import APIBlueprint
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from api.access import bearer_token, holder_of
from api.problems import documented, problem
from api.routing import TEXT, parts
from db.customers.usage import usage_report
from db.operations import overview
from db.queue import workers
from db.storage.bucket import S3Blobs
from tasks.queue import QUEUES, broker_is_up

_REQUESTS = Histogram(
    "reaas_http_request_seconds",
    "Time until a request's answer began, any `Prefer: wait` included.",
    ["route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=None,
)
_BACKLOG = {
    "waiting": ("waiting_chunks", "Chunks that wait for a worker."),
    "running": ("running_chunks", "Chunks that a worker holds."),
    "inputs": ("inputs", "Inputs not yet answered."),
    "estimated_seconds": ("estimated_seconds", "Estimated compute that remains."),
    "age_seconds": ("age_seconds", "Age of the oldest job with a chunk that waits."),
}

routes = APIBlueprint(
    "metrics", __name__, abp_tags=[{"name": "health"}], abp_security=[{"key": []}]
)


@routes.after_app_request
def _count(response: Response) -> Response:
    # The rule and not the path, so that callers cannot make up labels.
    route = f"{request.method} {request.url_rule}" if request.url_rule else "unknown"
    _REQUESTS.labels(route, response.status_code).observe(time.perf_counter() - g.started)
    return response


@routes.get(
    "/metrics", responses={200: {"content": {"text/plain": TEXT}}, **documented(401, 403, 503)}
)
def metrics() -> Response:
    """For Prometheus. Send an admin key, or the operator's REAAS_METRICS_TOKEN."""
    if refusal := _refusal():
        return refusal
    registry = CollectorRegistry()
    registry.register(_State())
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # prometheus_client's own switch
        MultiProcessCollector(registry)
    else:
        registry.register(_REQUESTS)
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)


def _refusal() -> Response | None:
    given, token = bearer_token() or "", parts().config.metrics_token
    if token and hmac.compare_digest(given.encode(), token.encode()):
        return None
    if (caller := holder_of(given)) is None:
        return problem("unauthorized", "send an admin key or the metrics token as a bearer token")
    if caller.suspended or not caller.admin:
        return problem("forbidden", "this route needs a working admin key, or the metrics token")
    return None


class _State(Collector):
    def collect(self) -> Iterator[Metric]:
        up = broker_is_up(parts().celery)
        yield GaugeMetricFamily("reaas_broker_up", "Whether the broker answers.", up)
        with parts().database.reading() as connection:
            if isinstance(store := parts().database.blob_store, S3Blobs):
                up = store.is_up(connection)
                yield GaugeMetricFamily("reaas_blob_store_up", "Whether the bucket answers.", up)
            yield from _queues(connection)
            yield from _usage(connection)
            jobs = overview.job_counts(connection)
            yield _gauge("jobs", "Active jobs, and failed ones still kept.", "status", jobs)
            failing = overview.failing_delivery_counts(connection)
            yield _gauge("failing_webhooks", "Events that a receiver has missed.", "state", failing)
            lag, stored = overview.scheduler_lag(connection), overview.upload_bytes(connection)
        yield GaugeMetricFamily(
            "reaas_scheduler_lag_seconds", "How long an expired lease has gone unfreed.", lag
        )
        yield GaugeMetricFamily("reaas_upload_bytes", "Inputs stored.", stored)


def _queues(connection: Connection) -> Iterator[Metric]:
    backlogs = {queue: asdict(overview.backlog(connection, queue)) for queue in QUEUES}
    for field, (name, meaning) in _BACKLOG.items():
        values = {queue: backlog[field] for queue, backlog in backlogs.items()}
        yield _gauge(f"queue_{name}", meaning, "queue", values)
    live = workers.live_workers(connection)
    processes = {queue: sum(w.processes for w in live if w.queue == queue) for queue in QUEUES}
    yield _gauge("worker_processes", "Processes of the live workers.", "queue", processes)


def _usage(connection: Connection) -> Iterator[Metric]:
    rows = usage_report(connection, ["kind"])
    for unit, meaning in (
        ("queries", "Inputs, draws or views answered."),
        ("compute_seconds", "Compute billed."),
    ):
        family = CounterMetricFamily(f"reaas_{unit}", meaning, labels=["kind"])
        for row in rows:
            family.add_metric([row["kind"]], row[unit])
        yield family


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"reaas_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family
