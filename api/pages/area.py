"""A group of pages behind a sign-in: who is let in, and how its forms are read and answered."""

import re
from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

from flask import Response, abort, g, redirect, request
from flask_openapi import APIBlueprint
from pydantic import Field, ValidationError, model_validator

from api.access import check_rate, holder_of
from api.pages import guard, mistakes
from api.pages.layout import came_from, own_page, show
from api.routing import Parameters, caller, parts
from db.customers import accounts
from db.customers.accounts import Caller
from reaas.schemas.base import Name

ROWS_A_PAGE = 25


@dataclass(frozen=True)
class Area:
    name: Literal["admin", "console"]
    menu: dict[str, str]  # each page's title, and its path under the area's

    @property
    def path(self) -> str:
        return f"/{self.name}"

    @property
    def is_admin(self) -> bool:
        return self.name == "admin"

    def admits(self, holder: Caller) -> bool:
        return not holder.suspended and (holder.admin or not self.is_admin)


class Fields(Parameters):
    """A form's fields, or a page's query. A browser sends a field that was left empty as ""."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, str]) -> dict[str, str]:
        return {name: text.strip() for name, text in given.items() if text.strip()}


class Searched(Fields):
    """What every list can be narrowed by. `db.operations.search` has the rule of a search."""

    search: Name | None = None
    account: Name | None = None  # by its whole name

    @property
    def scope(self) -> dict[str, Any]:
        return {"search": self.search, "account": own_account() or self.account}


class Numbered(Fields):
    page: int = Field(1, ge=1, le=10**6)

    def cut(self, rows: list[Any]) -> dict[str, Any]:
        start = (self.page - 1) * ROWS_A_PAGE
        return {"rows": rows[start : start + ROWS_A_PAGE], "start": start, "total": len(rows)}


Form = TypeVar("Form", bound=Fields)


def closed_routes(area: Area, import_name: str, **options: Any) -> APIBlueprint:
    """Every route added to these needs a session, and every POST a CSRF token."""
    routes = APIBlueprint(
        f"{area.name}_page", import_name, url_prefix=area.path, doc_ui=False, **options
    )
    routes.before_request(lambda: _let_in(area))
    routes.post("/sign-in")(sign_in)
    routes.post("/sign-out")(sign_out)
    routes.post("/find")(find)
    return routes


def own_account() -> str | None:
    """The one account whose things this page may reach; None on the admin's pages."""
    return None if g.area.is_admin else caller().account


def posted(form: type[Form]) -> Form:
    try:
        return form.model_validate(request.form.to_dict())
    except ValidationError as error:
        abort(mistakes.refuse(error))


def done(*said: str, to: str | None = None, **notice: Any) -> Any:
    """Send the browser on to a page that says what was done, where reloading repeats nothing."""
    if said:
        guard.leave_notice(said=" ".join(said), **notice)
    return redirect(to or own_page(request.form.get("back", "")), 303)


def sign_in() -> Any:
    holder = holder_of(request.form.get("key", "").strip())
    if holder and holder.suspended:
        return _door(403, "This key's account is suspended. Ask the service's provider why.")
    if not (holder and g.area.admits(holder)):
        return _door(403, f"That is not a working {'admin key' if g.area.is_admin else 'key'}.")
    g.caller = holder
    if refusal := check_rate():  # each session is a row
        g.pop("caller")
        return refusal
    with parts().database.writing() as connection:
        g.cookie = accounts.begin_session(connection, holder.key_id)
    return done()


def sign_out() -> Any:
    with parts().database.writing() as connection:
        accounts.end_session(connection, g.cookie)
    return done(to=g.area.path)


def find() -> Any:
    """A search is posted, so that a key pasted into it reaches no address, history or proxy log."""
    query = request.form.to_dict()
    page, said = own_page(query.pop("to", "")), []
    if pasted := re.search(r"reaas_[0-9a-f]{7,}", query.get("search", "")):
        with parts().database.reading() as connection:
            key = accounts.find_key(connection, pasted[0])
        if key and own_account() in (None, key.account):
            query["search"] = key.id
        else:
            query["search"] = pasted[0][: accounts.PREFIX_LENGTH]
            said.append("What you pasted is no known key, so its first characters were sought.")
    kept = {name: text for name, text in query.items() if text and name != "csrf"}
    return done(*said, to=f"{page}?{urlencode(kept)}".rstrip("?"))


def _let_in(area: Area) -> Response | None:
    view = (request.endpoint or "").rpartition(".")[2]
    if view == "static":
        return None
    g.area = area
    guard.identify()
    if request.method != "POST":
        return check_rate() if "caller" in g else _door(200 if request.path == area.path else 403)
    # A stranger's form is not even read: it may be a photograph.
    if "caller" not in g and view != "sign_in":
        return _door(403, "Nothing was done: sign in first.")
    if guard.is_forged():
        error = "that form was out of date, or came from another site"
        if "caller" in g:
            abort(403, error)
        return _door(403, f"Nothing was done: {error}.")
    return check_rate() if "caller" in g else None


def _door(status: int, error: str | None = None) -> Response:
    g.pop("caller", None)
    if request.path.endswith("/sign-in"):
        back = request.form.get("back", "")
    elif request.method == "POST" or ".download_" in (request.endpoint or ""):
        back = came_from()
    else:
        back = ""
    return show("sign_in.html", status, error=error, back=back)
