"""Rendering a page, its stylesheets, and an error as a page."""

import re
import secrets
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from flask import Response, g, make_response, redirect, render_template, request, send_file
from flask_openapi import APIBlueprint

from api.pages import guard, wording
from api.problems import MEDIA_TYPE
from db.customers.accounts import has_ended
from db.database import now
from db.queue import jobs
from reaas.report.radius_text import ceiled, floored
from reaas.schemas import Problem

routes = APIBlueprint("layout", __name__, static_folder="assets", doc_ui=False)


def show(template: str, status: int = 200, script: str | None = None, **facts: Any) -> Response:
    """Only a page that names a `script` of the assets may run any."""
    tools = {
        "say": wording,
        "floored": floored,
        "ceiled": ceiled,
        "now": now(),
        "has_ended": has_ended,
        "describe": jobs.describe,
        "csrf_token": guard.csrf_token,
        "unique": lambda: secrets.token_hex(16),
        "here_with": _here_with,
        "script": script,
        "notice": guard.take_notice(),
    }
    g.is_page = True
    response = make_response(render_template(template, **tools, **facts), status)
    if script:
        response.headers["Content-Security-Policy"] = guard.SCRIPTED_POLICY
    return response


def own_page(address: str) -> str:
    """This address if it is in the same area, and else the area's first page."""
    is_ours = re.fullmatch(rf"{g.area.path}([/?][!-~]*)?", address)
    return address if is_ours and "/.." not in address.partition("?")[0] else g.area.path


def came_from() -> str:
    return own_page(re.sub(r"^\w+://[^/]*", "", request.referrer or ""))


@routes.get("/assets/look.css")
def look() -> Response:
    """The reports' own stylesheet, so that the product has one look."""
    return send_file(str(files("reaas.report") / "templates" / "look.css"))


@routes.before_app_request
def _drop_last_slash() -> Any:
    if request.method == "GET" and re.fullmatch(r"/(admin|console|docs)(/[\w.-]+)*/", request.path):
        address = f"{request.path.rstrip('/')}?{urlencode(request.args)}"
        return redirect(address.rstrip("?"), 308)
    return None


@routes.after_app_request
def _finish(response: Response) -> Response:
    is_lost = request.url_rule is None and not request.path.startswith("/v1/")
    wants_page = "area" in g or (is_lost and "text/html" in request.accept_mimetypes.values())
    if response.mimetype == MEDIA_TYPE and wants_page:
        problem = Problem.model_validate_json(response.get_data())
        response.set_data(show("error.html", problem=problem, way_back=_way_back()).get_data())
        response.mimetype = "text/html"
    return guard.protect(response) if "area" in g or "is_page" in g else response


def _way_back() -> str:
    """From an error: to the form that was sent, or else to the list that the page belongs to."""
    if "area" not in g:
        return "/"
    if request.method == "POST":
        return came_from()
    paths = [g.area.path + path for path in g.area.menu.values()]
    return max((path for path in paths if request.path.startswith(path)), key=len)


def _here_with(**changes: Any) -> str:
    """This page, with some of its query changed. Any change starts from the first page again."""
    query = request.args.to_dict() | {"cursor": None, "page": None} | changes
    return f"{request.path}?{urlencode({k: v for k, v in query.items() if v})}".rstrip("?")
