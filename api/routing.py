"""What the route modules share: the service's parts, who is calling, parameters and replies."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from celery import Celery
from flask import Response, current_app, g
from flask_openapi import APIBlueprint
from pydantic import BaseModel, Field

from api.capacity import Shares, WaitingRoom
from api.problems import documented
from api.rate_limit import RateLimit
from db.customers.accounts import Caller
from db.database import Database
from reaas.data import as_cell
from reaas.schemas.base import Name
from tasks.config import Config

BINARY = {"schema": {"type": "string", "format": "binary"}}
TEXT = {"schema": {"type": "string"}}


@dataclass(frozen=True)
class Parts:
    config: Config
    database: Database
    celery: Celery
    waiting_room: WaitingRoom
    rate_limit: RateLimit
    threads: Shares
    spooled_bytes: Shares


def parts() -> Parts:
    return current_app.extensions["reaas"]


def caller() -> Caller:
    return g.caller


def keyed_routes(name: str, import_name: str, errors: dict[Any, Any] | None = None) -> APIBlueprint:
    """A group of routes under /v1. `api.access` checks the key for all of them."""
    return APIBlueprint(
        name,
        import_name,
        url_prefix="/v1",
        abp_tags=[{"name": name}],
        abp_security=[{"key": []}],
        abp_responses=errors or documented(400, 401, 403, 404, 413, 422, 429, 503),
        operation_id_callback=lambda *, name, path, method: name,
    )


class Parameters(BaseModel):
    """A route's path, query or headers."""

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return cls._cached_schema(*args, **kwargs)

    @classmethod
    @cache  # flask-openapi asks on every request, and the answer takes a millisecond
    def _cached_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return super().model_json_schema(*args, **kwargs)


class ById(Parameters):
    id: Name


class Paging(Parameters):
    cursor: Name | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(100, ge=1, le=1000)


class Idempotent(Parameters):
    idempotency_key: Name | None = Field(
        None, alias="Idempotency-Key", description="The same key and body get the same answer."
    )


def reply(model: BaseModel, status: int = 200, **dump_options: Any) -> Response:
    return Response(model.model_dump_json(**dump_options), status, mimetype="application/json")


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Rows as CSV, with text that a spreadsheet cannot take for a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
