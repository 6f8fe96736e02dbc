"""Every error as a problem document (RFC 9457), or in OpenAI's shape on its client's routes."""

from http import HTTPStatus
from typing import Any

import structlog
from flask import Flask, Response, request
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from db.database import OUTAGES, cause_of, what_is_down
from db.errors import Refusal
from kinds.base import Unanswerable
from reaas.errors import DataError, LimitError
from reaas.schemas.base import FieldProblem, Problem
from reaas.schemas.embeddings import OpenAIError, OpenAIFailure

MEDIA_TYPE = "application/problem+json"
STATUSES = {
    "malformed_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "account_suspended": 403,
    "quota_exceeded": 403,
    "storage_full": 403,
    "not_found": 404,
    "model_not_found": 404,
    "idempotency_conflict": 409,
    "cancelled": 409,
    "too_large": 413,
    "invalid_request": 422,
    "rate_limited": 429,
    "queue_full": 429,
    "internal_error": 500,
    "unavailable": 503,
    "not_ready": 504,
}
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "rate_limited": {"Retry-After": "1"},
    "queue_full": {"Retry-After": "10"},
    "unavailable": {"Retry-After": "1"},
    "not_ready": {"Retry-After": "1"},
}
_FIELDS_NAMED = 20
_ERRORS_WORTH_LISTING = 200_000  # pydantic lists all or none

log = structlog.get_logger()

OPENAI_ROUTES = ("/v1/embeddings", "/v1/models")
# Where OpenAI has another status or code for the same thing.
_OPENAI_CODES = {
    "invalid_request": (400, "invalid_request"),
    "unauthorized": (401, "invalid_api_key"),
    "rate_limited": (429, "rate_limit_exceeded"),
    "quota_exceeded": (429, "insufficient_quota"),
}
# Their client would try these again by itself.
_OPENAI_FINAL = ("quota_exceeded", "idempotency_conflict", "cancelled")


def problem_text(status: int, code: str, detail: str, errors: Any = ()) -> str:
    title, printable = HTTPStatus(status).phrase, detail.encode(errors="replace").decode()
    document = Problem(title=title, status=status, detail=printable, code=code, errors=errors)
    return document.model_dump_json()


def problem(code: str, detail: str, errors: Any = ()) -> Response:
    text = problem_text(STATUSES[code], code, detail, errors)
    return Response(text, STATUSES[code], _HEADERS.get(code), MEDIA_TYPE)


def documented(*statuses: int) -> dict[Any, Any]:
    """OpenAPI responses for these error statuses."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"content": content} for status in statuses}


def invalid_fields(error: ValidationError) -> Response:
    if error.error_count() > _ERRORS_WORTH_LISTING:
        return _invalid([("body", f"{error.error_count():,} of its fields are wrong")])
    found = error.errors(include_url=False, include_input=False)[:_FIELDS_NAMED]
    return _invalid(
        [
            (
                ".".join(map(str, item["loc"]))[:200] or "body",
                item["msg"].removeprefix("Value error, "),
            )
            for item in found
        ]
    )


def _invalid(fields: list[tuple[str, str]]) -> Response:
    errors = [
        FieldProblem(field=field, message=message.encode(errors="replace").decode())
        for field, message in fields
    ]
    return problem("invalid_request", "; ".join(map(": ".join, fields[:3])), errors)


def register_problems(app: Flask) -> None:
    @app.errorhandler(Refusal)
    def refused(error: Refusal) -> Response:
        if error.field:
            return _invalid([(error.field, str(error))])
        return problem(error.code, str(error))

    @app.errorhandler(Unanswerable)
    def unanswerable(error: Unanswerable) -> Response:
        return _invalid([(error.field, str(error))])

    @app.errorhandler(DataError)
    def unreadable(error: DataError) -> Response:
        return problem(
            "too_large" if isinstance(error, LimitError) else "invalid_request", str(error)
        )

    @app.errorhandler(RequestEntityTooLarge)
    def too_large(_: RequestEntityTooLarge) -> Response:
        return problem(
            "too_large", f"the body passes the limit of {request.max_content_length:,} bytes"
        )

    @app.errorhandler(HTTPException)
    def from_flask(error: HTTPException) -> Response:
        status, code = error.code or 500, error.name.lower().replace(" ", "_")
        text = problem_text(status, code, error.description or error.name)
        return Response(text, status, error.get_headers(), content_type=MEDIA_TYPE)

    @app.errorhandler(Exception)
    def unexpected(error: Exception) -> Response:
        if isinstance(error, OUTAGES):
            part = what_is_down(error)
            log.warning(f"{part} unreachable", error=cause_of(error))
            return problem("unavailable", f"the {part} is unavailable; try again shortly")
        log.exception("request failed")
        return problem("internal_error", "the service failed; its log has the X-Request-Id")


def in_openais_shape(ours: Problem) -> tuple[int, OpenAIFailure]:
    status, code = _OPENAI_CODES.get(ours.code, (ours.status, ours.code))
    kind = "server_error" if status >= 500 else "invalid_request_error"
    if status == 429:
        kind = code if code == "insufficient_quota" else "rate_limit_error"
    param = ours.errors[0].field if ours.errors else None
    error = OpenAIError(message=ours.detail, type=kind, param=param, code=code)
    return status, OpenAIFailure(error=error)


def as_openai_error(response: Response) -> Response:
    """It goes by the path, so that it also covers keys, rate limits and outages."""
    if response.mimetype != MEDIA_TYPE or not request.path.startswith(OPENAI_ROUTES):
        return response
    ours = Problem.model_validate_json(response.get_data())
    response.status_code, failure = in_openais_shape(ours)
    response.set_data(failure.model_dump_json())
    response.mimetype = "application/json"
    if ours.code in _OPENAI_FINAL:
        response.headers["X-Should-Retry"] = "false"
    return response
