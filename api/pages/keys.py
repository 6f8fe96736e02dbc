"""Keys: everyone's for an admin, and their own for a customer."""

from typing import Any

from flask import Response, g
from flask_openapi import APIBlueprint

from api.access import acting
from api.pages import guard
from api.pages.area import Fields, Numbered, done, own_account, posted
from api.pages.layout import show
from api.routing import ById, caller, parts
from db.customers import accounts
from db.operations.actions import may_manage
from db.rows import KeyRow
from reaas.schemas.base import Name


class KeyFilter(Numbered):
    search: str = ""


class KeyForm(Fields):
    account: str = ""
    admin: bool = False
    days: float | None = None
    once: Name | None = None  # differs each time that the form is shown


class ExpiryForm(Fields):
    days: float


def add_key_pages(routes: APIBlueprint) -> None:
    routes.get("/keys")(list_keys)
    routes.post("/keys")(create_key)
    routes.post("/keys/<id>/expire")(expire_key)
    routes.post("/keys/<id>/revoke")(revoke_key)


def working_first(keys: list[KeyRow]) -> list[KeyRow]:
    return sorted(keys, key=lambda key: (not accounts.has_ended(key), key.id), reverse=True)


def list_keys(query: KeyFilter) -> Response:
    with parts().database.reading() as connection:
        keys = accounts.list_keys(connection, own_account())
    wanted = [
        key
        for key in keys
        if may_manage(g.area.name, caller(), key)
        and (
            query.search.casefold() in key.account.casefold()
            or key.id == query.search
            or key.prefix.startswith(query.search.rstrip("…"))
        )
    ]
    return show("keys.html", query=query, **query.cut(working_first(wanted)))


def create_key() -> Any:
    form = posted(KeyForm)
    # The key follows from the form, so that a double click or a resent form makes only one.
    chosen = accounts.key_from(guard.derived(form.model_dump_json())) if form.once else None
    with acting(g.area.name) as actions:
        account, admin = own_account() or form.account, form.admin and g.area.is_admin
        _, key = actions.create_key(account, admin, form.days, chosen)
    return done(*actions.said, secret=key, warning="Copy it now: it is shown only once.")


def expire_key(path: ById) -> Any:
    form = posted(ExpiryForm)
    with acting(g.area.name) as actions:
        actions.expire_key(path.id, form.days)
    return done(*actions.said)


def revoke_key(path: ById) -> Any:
    with acting(g.area.name) as actions:
        actions.revoke_key(path.id)
    return done(*actions.said, to=g.area.path if path.id == caller().key_id else None)
