"""schemathesis against the API's own OpenAPI document. FUZZ_EXAMPLES and FUZZ_SEED dig deeper.

It makes up webhook URLs. So the API runs in this process, where names get a made-up answer, and
no scheduler ever sees this database.
"""

import itertools
import os
import socket
from collections import defaultdict
from contextlib import closing

import pytest
import schemathesis
from schemathesis.engine import events, from_schema

from models.files import save_encoder
from tests.hosted.heads import head_file, host
from tests.operations.history import belongings
from tests.service.stepped import inputs, refusal, submit
from tests.support.tiny import npz_bytes, random_images
from tests.text.encoders import random_encoder
from tests.trainings.data import photos, stored, zip_of

DEEP = "FUZZ_EXAMPLES" in os.environ  # then SQLite too, which refuses less than PostgreSQL
EMBEDDED = {"model": "words", "input": "a good film"}
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@pytest.fixture
def service(make_service, monkeypatch, tmp_path):
    def resolve(host, port, *_, **__):
        address = host if host == "127.0.0.1" else "10.0.0.1"
        assert port is None or host == address, f"something tried to connect to {host}"
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, int(port or 0)))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    service = make_service(max_wait_seconds=0.01)
    # Allowed, if the real resolver answered.
    canary = {"inputs": inputs(1), "webhook_url": "http://localhost/"}
    refusal(service.http("alice").post("/v1/features", json=canary), 422, "invalid_request")
    save_encoder(random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    wait = service.parts.waiting_room.wait

    def work_then_wait(job, seconds, **options):
        if job.withheld:  # with no worker, every new request for embeddings would be a 504
            service.work()
        return wait(job, seconds, **options)

    monkeypatch.setattr(service.parts.waiting_room, "wait", work_then_wait)
    app = service.app.wsgi_app

    def answer_and_close(environ, start_response):
        # Unlike a server, schemathesis leaves an answer open, which keeps the account's thread.
        with closing(app(environ, start_response)) as answer:
            return list(answer)

    monkeypatch.setattr(service.app, "wsgi_app", answer_and_close)
    return service


class Grounding:
    """Made-up ids stop at a 404. This points every other request at things that exist."""

    def __init__(self, service):
        self._service, self._turns = service, defaultdict(itertools.count)
        self._owned, http = belongings(service, "alice"), service.http("alice")
        [(self._own_key,)] = service.rows("SELECT id FROM keys WHERE admin")
        mixed = [*inputs(2), {"image": "AAAA"}]
        jobs = [
            submit(http, inputs=mixed),
            submit(http, inputs=mixed[2:]),
            submit(http, "f2iperturb", inputs=mixed, feature_radii=[0.5, None, 0.5], attack=True),
            submit(http, "f2iperturb", inputs=[{"text": "a good film"}], feature_radii=[0.5]),
            submit(http, "verifications", inputs=mixed),
            submit(http, "verifications", inputs=mixed, epsilon=0.5),
            submit(http, "samples", inputs=mixed, sigma=0.5, counts=[2, None, 1]),
            submit(http, "views", inputs=mixed, views=[[], []], choices=[[1, 0], None, [0]]),
            submit(http, "predictions", inputs=mixed, classifier=self._owned["/v1/classifiers"]),
        ]
        self._labelled = {"upload": stored(http, zip_of(photos(8)))["id"], "classifier": "trained"}
        sticker = {"threat": "sticker", "encoder": "tiny"}
        self._training = submit(http, "trainings", **self._labelled, **sticker)
        service.work()
        self._jobs = itertools.cycle([*jobs, self._training])

    def __call__(self, case):
        collection, has_id, _ = case.operation.path.partition("/{id}")
        named = (case.path_parameters or {}).get("id")
        if case.method in ("DELETE", "PATCH") and named in (self._own_key, *self._owned.values()):
            case.path_parameters["id"] = "spared"
        if next(self._turns[case.operation.label]) % 2:
            return
        case.headers.pop("Idempotency-Key", None)  # it repeats them, which stops at a 409
        if has_id and case.operation.label.startswith(("DELETE", "PATCH")):
            case.path_parameters = {"id": self._disposable(collection)}
        elif case.method == "PUT" and collection == "/v1/classifiers":
            case.path_parameters = {"id": "put"}
            case.body, case.media_type = head_file(self._service), "application/octet-stream"
        elif case.operation.path.endswith(("/report", "/{name}")):
            case.path_parameters["id"] = self._training
        elif has_id:
            is_job = collection.endswith("/jobs")
            case.path_parameters = {"id": next(self._jobs) if is_job else self._owned[collection]}
        elif case.operation.label == "POST /v1/uploads":
            case.body, case.media_type = npz_bytes(random_images(1)), "application/octet-stream"
            case.query = {}
        elif isinstance(case.body, dict):
            case.body = self._ground_body(collection, dict(case.body))
        elif case.query:
            case.query.pop("encoder", None)

    def _ground_body(self, path, body):
        for name in ("encoder", "method", "verifier"):
            body.pop(name, None)
        if path in ("/v1/features", "/v1/f2iperturb", "/v1/verifications", "/v1/samples"):
            body.pop("webhook_url", None)
            body.update(inputs=None, upload=self._owned["/v1/uploads"])
        if path == "/v1/predictions":
            body.pop("webhook_url", None)
            body.update(inputs=None, upload=self._owned["/v1/uploads"])
            body.update(classifier=self._owned["/v1/classifiers"])
        if path == "/v1/trainings":
            body = self._labelled | {"dry_run": True, "metadata": body.get("metadata", {})}
        if path == "/v1/embeddings":
            body.update(EMBEDDED, dimensions=None)
        if path == "/v1/samples":
            body.update(counts=None, count=body.get("count") or 2)
        if isinstance(radii := body.get("feature_radii"), list):
            body["feature_radii"] = [*radii, 1.0, 1.0, 1.0][:3]
        return body

    def _disposable(self, collection):
        http = self._service.http("alice", admin=True)
        if collection == "/v1/classifiers":
            return host(http, "disposable", head_file(self._service))
        if collection == "/v1/admin/accounts":
            return http.post("/v1/admin/keys", json={"account": "carol"}).json()["account"]
        route, content = {
            "/v1/jobs": ("/v1/features", {"json": {"inputs": inputs(1)}}),
            "/v1/uploads": (collection, {"content": npz_bytes(random_images(1))}),
            "/v1/admin/keys": (collection, {"json": {"account": "alice"}}),
        }[collection]
        return http.post(route, **content).raise_for_status().json()["id"]


@pytest.mark.timeout(0 if DEEP else 300)
@pytest.mark.parametrize("servers", ["production", "embedded"][: 2 if DEEP else 1], indirect=True)
def test_schemathesis_finds_no_500_and_no_answer_outside_the_document(service, request):
    config = schemathesis.Config.from_dict(
        {
            "seed": int(os.environ.get("FUZZ_SEED", 0)),
            "headers": {"Authorization": f"Bearer {service.stack.key('alice', admin=True)}"},
            "continue-on-failure": True,
            "checks": {"enabled": False} | {name: {"enabled": True} for name in CHECKS},
            "generation": {
                "max-examples": int(os.environ.get("FUZZ_EXAMPLES", 10)),
                "database": "none",
                "no-shrink": True,
            },
            "phases": {"stateful": {"enabled": False}},
        }
    )
    schema = schemathesis.openapi.from_wsgi("/openapi.json", service.app, config=config)
    ground = Grounding(service)

    @schemathesis.hook
    def before_call(context, case, kwargs):
        ground(case)

    request.addfinalizer(lambda: schemathesis.hooks.unregister(before_call))
    faults, statuses = {}, defaultdict(list)
    for event in from_schema(schema).execute():
        if isinstance(event, events.FatalError):
            raise event.exception
        if isinstance(event, events.NonFatalError):
            faults[event.label] = repr(event.value)
        if isinstance(event, events.ScenarioFinished):
            record = event.recorder
            answers = [exchange.response for exchange in record.interactions.values()]
            statuses[record.label] += [answer.status_code for answer in answers if answer]
            for check in itertools.chain(*record.checks.values()):
                if found := check.failure_info:
                    faults[record.label, check.name] = found.failure.message, found.code_sample
    assert not faults, "\n\n".join(f"{where}: {what}"[:1500] for where, what in faults.items())

    operations = {operation.ok().label for operation in schema.get_all_operations()}
    assert {label for label, seen in statuses.items() if min(seen, default=400) < 300} == operations
    print(f"{sum(map(len, statuses.values())):,} requests to {len(operations)} operations")
    service.work()
    assert service.rows("SELECT id FROM jobs WHERE finished_at IS NULL") == []
