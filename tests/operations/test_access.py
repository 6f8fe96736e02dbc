"""Every route that the application has, so that a new one is walked without being listed here."""

import base64
import re

import pytest
from sqlalchemy import select

from db import tables
from db.customers import accounts
from db.storage.encoder_files import stage_file
from db.storage.job_files import keep_job_files
from tests.hosted.heads import head_file
from tests.operations.history import belongings
from tests.operations.signing_in import csrf, session
from tests.service.stepped import inputs, refusal, submit

PUBLIC = (
    "/healthz",
    "/readyz",
    "/openapi.json",
    "/docs",
    "/.well-known/",
    "/assets/",
    "/admin/assets/",
)


@pytest.fixture
def owned(service):
    """Her job is given the files that a training writes."""
    owned = belongings(service, "alice")
    files = {name: stage_file(service.database, b"hers") for name in ("report.html", "results.csv")}
    service.change(keep_job_files, owned["/v1/jobs"], files)
    return owned


def walk(service, owned):
    """Each closed route's method and path, with the ids of what Alice owns."""
    by_noun = {collection.rpartition("/")[2]: name for collection, name in owned.items()}
    by_noun["files"] = "results.csv"
    for rule in service.app.url_map.iter_rules():
        if rule.rule != "/" and not rule.rule.startswith(PUBLIC):
            path = re.sub(r"(\w+)/<.*?>", lambda it: f"{it[1]}/{by_noun[it[1]]}", rule.rule)
            for method in sorted(rule.methods - {"HEAD", "OPTIONS"}):
                yield method, path, path != rule.rule


def everything(service):
    with service.database.reading() as connection:
        return [connection.execute(select(table)).all() for table in tables.metadata.sorted_tables]


def assert_shut_out(http, method, path, status, code):
    if path.startswith(("/v1/embeddings", "/v1/models")):  # whose errors have OpenAI's shape
        response = http.request(method, path, json={})
        assert (response.status_code, list(response.json())) == (status, ["error"])
        return
    area = path.split("/")[1]
    if area not in ("admin", "console"):
        refusal(http.request(method, path, json={"account": "mallory"}), status, code)
        return
    # A stranger has a good CSRF token, from the sign-in form.
    key = http.headers.get("Authorization", "").removeprefix("Bearer ")
    form = {"csrf": csrf(http, area), "key": key, "account": "mallory"}
    page = http.request(method, path, data=form)
    assert page.status_code == (200 if path == f"/{area}" else 403), path
    shown = page.text.replace(path, "")  # the form leads back to where the stranger came from
    assert "Sign in" in shown and "alice" not in shown and "another site" not in shown


@pytest.mark.parametrize("key", ["none", "unknown", "revoked"])
def test_no_route_answers_or_changes_anything_without_a_working_key(service, owned, key):
    http = service.http("root", admin=True)
    if key == "none":
        del http.headers["Authorization"]
    elif key == "unknown":
        http.headers["Authorization"] = f"Bearer {service.stack.key('root', True)[:-1]}"
    else:
        assert http.get("/v1/admin/keys").status_code == 200
        service.change(accounts.revoke_key, service.stack.key("root", admin=True))
    before, routes = everything(service), list(walk(service, owned))
    assert len(routes) > 25
    for method, path, _ in routes:
        assert_shut_out(http, method, path, 401, "unauthorized")
    assert everything(service) == before


@pytest.mark.parametrize("admin", [False, True])
def test_another_accounts_key_finds_nothing_of_alices_on_any_route(service, alice, owned, admin):
    bob = service.http("bob", admin)
    bob.post("/v1/webhooks/secret/rotate")
    secret = alice.get("/v1/webhooks/secret").json()["secret"]
    before = everything(service)
    for method, path, names_hers in walk(service, owned):
        if path.startswith("/console"):
            continue
        if path.startswith(("/admin", "/v1/admin/", "/metrics")):
            if not admin:
                assert_shut_out(bob, method, path, 403, "forbidden")
        elif names_hers and method != "PUT":  # which would make a classifier of his own
            assert_shut_out(bob, method, path, 404, "not_found")
        elif method == "GET":
            text = bob.get(path, params={"by": "account"}).text
            assert not [hers for hers in (*owned.values(), secret, "alice") if hers in text], path
    hers = {"upload": owned["/v1/uploads"]}
    fields = {"f2iperturb": {"feature_radii": [1.0] * 3}, "samples": {"sigma": 1, "count": 1}}
    fields["views"] = {"views": [[]]}
    fields["predictions"] = {"classifier": owned["/v1/classifiers"]}
    for route, more in {"features": {}, "verifications": {}, **fields}.items():
        refusal(bob.post(f"/v1/{route}", json=hers | more), 404, "not_found")
    assert everything(service) == before

    # The same requests work for the owner, so those answers were not about wrong ids.
    submit(alice, **hers)
    named = [
        route for route in walk(service, owned) if route[2] and re.match("/v1/(?!admin)", route[1])
    ]
    for method, path, _ in sorted(named, key=lambda route: route[0] == "DELETE"):
        content = head_file(service) if method == "PUT" else None
        assert alice.request(method, path, content=content).is_success, path


@pytest.mark.parametrize("admin", [False, True])
def test_another_accounts_console_finds_nothing_of_alices_on_any_page(service, alice, owned, admin):
    (bob, _), (hers, _) = (
        session(service, "console", "bob", admin),
        session(service, "console", "alice"),
    )
    secret = alice.get("/v1/webhooks/secret").json()["secret"]
    routes = [route for route in walk(service, owned) if route[1].startswith("/console")]
    before, form = everything(service), {"days": 1, "text": "a"}
    for method, path, names_hers in routes:
        if names_hers:
            answer = bob.request(method, path, data=form | {"csrf": csrf(bob, "console")})
            assert answer.status_code == 404, path
        elif method == "GET":
            text = bob.get(path, params={"by": "account"}).raise_for_status().text
            assert not [it for it in (*owned.values(), secret, "alice") if it in text], path
    for path, search in (("jobs", owned["/v1/jobs"]), ("jobs", "alice"), ("keys", "alice")):
        assert "matches" in bob.get(f"/console/{path}", params={"search": search}).text
    assert everything(service) == before

    photograph = "photo.png", base64.b64decode(inputs(1)[0]["image"])
    for method, path, names_hers in sorted(routes, key=lambda it: it[1].endswith("/delete")):
        if names_hers:
            fields = form | {"csrf": csrf(hers, "console")}
            answer = hers.request(method, path, data=fields, files={"photograph": photograph})
            assert answer.status_code in (200, 303), path
