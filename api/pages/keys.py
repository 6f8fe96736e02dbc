"""Keys: everyone's for an admin, and their own for a customer."""

from typing import Any

from flask import Response, g, request
from flask_openapi import APIBlueprint
from sqlalchemy import Connection

from api.access import acting
from api.pages import guard
from api.pages.area import Fields, Numbered, Searched, done, own_account, posted
from api.pages.layout import own_page, show
from api.pages.wording import counted
from api.routing import ById, caller, parts
from db.customers import accounts
from db.customers.keyring import Keyring
from db.operations.actions import Actions, read_keyring
from db.operations.search import Search
from db.rows import KeyRow
from reaas.schemas.base import Name

SHOWN_ONCE = "Copy it now: it is shown only once."


class KeyFilter(Numbered, Searched):
    pass


class KeyForm(Fields):
    account: str = ""
    admin: bool = False
    days: float | None = None
    once: Name | None = None  # differs each time that the form is shown
    is_new: bool = False  # the account is meant to be, though others have names like it


class ExpiryForm(Fields):
    days: float


class RevocationForm(Fields):
    offspring: bool = False
    secret: bool = False


def add_key_pages(routes: APIBlueprint) -> None:
    routes.get("/keys")(list_keys)
    routes.post("/keys")(create_key)
    routes.post("/keys/<id>/expire")(expire_key)
    routes.post("/keys/<id>/revoke")(revoke_key)


def read_keys(connection: Connection, account: str | None) -> tuple[list[KeyRow], dict[str, Any]]:
    """The keys, working ones first, and what else their table needs."""
    ring = read_keyring(connection, g.area.name, caller())
    keys = [key for key in ring.by_id.values() if account in (None, key.account)]
    keys.sort(key=lambda key: (not accounts.has_ended(key), key.id), reverse=True)
    suspended = {row.name for row in accounts.list_accounts(connection) if row.suspended_at}
    return keys, {"ring": ring, "suspended": suspended}


def list_keys(query: KeyFilter) -> Response:
    with parts().database.reading() as connection:
        keys, facts = read_keys(connection, query.scope["account"])
        if query.search:
            keys = list(filter(Search.of(connection, query.search).finds_key, keys))
    return show("keys.html", query=query, **facts, **query.cut(keys))


def create_key() -> Any:
    form = posted(KeyForm)
    if g.area.is_admin and form.account and not form.is_new:
        with parts().database.reading() as connection:
            alike = accounts.names_like(connection, form.account)
        if alike:
            back = own_page(request.form.get("back", ""))
            return show("admin/which_account.html", form=form, alike=alike, back=back)
    # The key follows from the form, so that a double click or a resent form makes only one.
    chosen = accounts.key_from(guard.derived(form.model_dump_json())) if form.once else None
    with acting(g.area.name) as actions:
        account, admin = own_account() or form.account, form.admin and g.area.is_admin
        _, key = actions.create_key(account, admin, form.days, chosen)
    return done(*actions.said, secret=key, warning=SHOWN_ONCE)


def expire_key(path: ById) -> Any:
    form = posted(ExpiryForm)
    with acting(g.area.name) as actions:
        ring, key = actions.keyring(path.id)
        successor = _successor(actions, ring, key)
        actions.expire_key(key.id, form.days)
    return _done_with(actions, successor)


def revoke_key(path: ById) -> Any:
    form = posted(RevocationForm)
    with acting(g.area.name) as actions:
        ring, key = actions.keyring(path.id)
        offspring = ring.offspring(key) if form.offspring else []
        for made in offspring:  # first, to make room for a successor
            actions.revoke_key(made.id)
        if offspring:  # there may be too many to name
            actions.said[:] = [f"Revoked {counted(len(offspring), 'key')} made with {key.prefix}…"]
        successor = _successor(actions, ring, key, *offspring)
        actions.revoke_key(key.id)
        if form.secret:
            actions.rotate_secret(key.account)
    return _done_with(actions, successor)


def _successor(
    actions: Actions, ring: Keyring, key: KeyRow, *ending_too: KeyRow
) -> tuple[str, str] | None:
    """A new key and its session, for a customer who ends their last. It inherits its life."""
    if g.area.is_admin or key != ring.held or not ring.is_last(key, *ending_too):
        return None
    row, secret = actions.create_key(key.account)
    return secret, accounts.begin_session(actions.connection, row.id)


def _done_with(actions: Actions, successor: tuple[str, str] | None) -> Any:
    if successor is None:
        return done(*actions.said)
    secret, g.cookie = successor
    signed_in = "You are now signed in with the new key."
    return done(*actions.said, signed_in, secret=secret, warning=SHOWN_ONCE)
