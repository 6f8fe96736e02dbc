"""The Flask application."""

import re
import secrets
import time
from importlib.metadata import version

import structlog
from flask import Response, g, request
from flask_openapi import OpenAPI
from flask_openapi.models import Operation
from flask_openapi.utils import get_responses

from api import (
    accounts,
    classifiers,
    embeddings,
    encoders,
    health,
    jobs,
    metrics,
    results,
    trainings,
    uploads,
)
from api.access import check_access
from api.admin import page as admin_page
from api.admin import routes as admin
from api.bodies import JsonRequest
from api.capacity import Shares, WaitingRoom, releasing_shares
from api.console import page as console
from api.pages import home, layout, mistakes
from api.problems import as_openai_error, register_problems
from api.rate_limit import RateLimit
from api.routing import Parts
from reaas.schemas import Problem, Usage, WebhookEvent
from tasks.config import Config
from tasks.queue import create_celery

BLUEPRINTS = [
    jobs.routes,
    results.routes,
    trainings.routes,
    uploads.routes,
    encoders.routes,
    classifiers.routes,
    classifiers.key_routes,
    embeddings.routes,
    encoders.synonym_routes,
    accounts.routes,
    accounts.webhook_routes,
    admin.routes,
    layout.routes,
    home.routes,
    admin_page.routes,
    console.routes,
    health.routes,
    metrics.routes,
]
_PROBES = ("/healthz", "/readyz")
_SPARE_THREADS = 16

log = structlog.get_logger()


def server_threads(config: Config) -> int:
    """The accounts' shares, and some for probes and for refusing those who have used theirs."""
    return 2 * config.api_threads + _SPARE_THREADS


def create_app(config: Config) -> OpenAPI:
    app = OpenAPI(
        __name__,
        info={"title": "REaaS", "version": version("reaas-server")},
        security_schemes={"key": {"type": "http", "scheme": "bearer"}},
        validation_error_model=Problem,
        validation_error_callback=mistakes.refuse,
        doc_ui=False,
        static_folder=None,
    )
    app.openapi_version = "3.1.0"
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.request_class = JsonRequest
    app.config["MAX_CONTENT_LENGTH"] = config.max_json_bytes
    database = config.connect()
    app.extensions["reaas"] = Parts(
        config,
        database,
        create_celery(config),
        WaitingRoom(database, config.api_threads),
        RateLimit(config),
        threads=Shares(2 * config.api_threads),
        spooled_bytes=Shares(4 * config.max_upload_bytes),
    )
    app.wsgi_app = releasing_shares(app.wsgi_app)  # type: ignore[method-assign]
    app.before_request(_begin)
    app.before_request(check_access)
    app.after_request(_finish)
    register_problems(app)
    for blueprint in BLUEPRINTS:
        app.register_api(blueprint)
    app.after_request(as_openai_error)  # added last, so it runs before the log and the metrics
    # Schemas that no route names as its only answer.
    get_responses({"200": Usage, "201": WebhookEvent}, app.components_schemas, Operation())
    return app


def _begin() -> None:
    given = request.headers.get("X-Request-Id", "")
    g.request_id = given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else secrets.token_hex(8)
    g.started = time.perf_counter()
    structlog.contextvars.clear_contextvars()
    structlog.contextvars.bind_contextvars(request_id=g.request_id)


def _finish(response: Response) -> Response:
    response.headers["X-Request-Id"] = g.request_id
    response.headers["X-Content-Type-Options"] = "nosniff"
    if response.status_code == 204:
        del response.headers["Content-Type"]
    if request.path.startswith("/v1/"):
        response.headers["Cache-Control"] = "no-store"
    if request.path not in _PROBES or response.status_code != 200:
        log.info(
            "request",
            method=request.method,
            path=re.sub(r"reaas_\w+", "reaas_...", request.path),  # a key pasted in by mistake
            status=response.status_code,
            key_id=g.caller.key_id if "caller" in g else None,
            ms=round(1000 * (time.perf_counter() - g.started), 1),
        )
    return response
