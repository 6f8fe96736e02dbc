"""The /admin page: HTML forms and SVG, with no script."""

from typing import Any

from flask import Response, g, make_response, redirect, render_template, request
from flask_openapi import APIBlueprint

from api.accounts import usage_reply
from api.admin import guard, wording
from api.admin.dashboard import View, read_dashboard
from api.admin.reports import issue_key, withdraw_key
from api.context import parts
from api.routing import ById
from db import sessions
from db.accounts import authenticate
from db.errors import Refusal
from reaas.schemas import UsageQuery

routes = APIBlueprint(
    "admin_page", __name__, url_prefix="/admin", static_folder="assets", doc_ui=False
)
routes.after_request(guard.protect)
routes.context_processor(lambda: {"csrf_token": guard.csrf_token, "say": wording})


@routes.before_request
def _let_in() -> Response | None:
    if request.endpoint == "admin_page.static":
        return None
    guard.identify()
    if request.method == "POST" and guard.is_forged():
        error = "Nothing was done: that form was out of date, or came from another site."
        return _dashboard(View(), 403, error=error) if "caller" in g else _sign_in_form(403, error)
    if "caller" in g or request.endpoint == "admin_page.sign_in":
        return None
    if request.endpoint == "admin_page.show":
        return _sign_in_form(200)
    return _sign_in_form(403, "Nothing was done: sign in first.")


@routes.get("")
def show(query: View) -> Response:
    return _dashboard(query)


@routes.get("/usage.csv")
def download_usage(query: UsageQuery) -> Response:
    response = usage_reply(query.model_copy(update={"format": "csv"}), None)
    response.headers.set("Content-Disposition", "attachment", filename="usage.csv")
    return response


@routes.post("/sign-in")
def sign_in() -> Any:
    with parts().database.reading() as connection:
        caller = authenticate(connection, request.form.get("key", "").strip())
    if caller is None or not caller.admin or caller.suspended:
        return _sign_in_form(403, "That is not a working admin key.")
    with parts().database.writing() as connection:
        g.caller, g.cookie = caller, sessions.begin_session(connection, caller.key_id)
    return redirect("/admin", 303)


@routes.post("/sign-out")
def sign_out() -> Any:
    with parts().database.writing() as connection:
        sessions.end_session(connection, g.cookie)
    return redirect("/admin", 303)


@routes.post("/keys")
def create_key() -> Response:
    key = issue_key(request.form.get("account", "").strip(), "admin" in request.form)
    return _dashboard(View(), 201, new_key=key)


@routes.post("/keys/<id>/revoke")
def revoke_key(path: ById) -> Any:
    withdraw_key(path.id)
    return redirect("/admin#keys", 303)


@routes.errorhandler(Refusal)
def _refused(error: Refusal) -> Response:
    return _dashboard(View(), 422, error=f"Nothing was done: {error}.")


def _dashboard(view: View, status: int = 200, **notices: Any) -> Response:
    with parts().database.reading() as connection:
        facts = read_dashboard(connection, view)
    return make_response(render_template("admin/dashboard.html", **facts, **notices), status)


def _sign_in_form(status: int, error: str | None = None) -> Response:
    return make_response(render_template("admin/sign_in.html", error=error), status)
