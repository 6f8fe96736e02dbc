"""Every example of /docs, sent as the page would send it."""

import re

import pytest

from api import examples
from db.catalog import encoders
from models.files import save_encoder
from reaas import schemas
from tests.operations.history import HOOK
from tests.service.stepped import inputs, submit
from tests.text.encoders import random_encoder


def example_body(http, described):
    media_type, content = next(iter(described["content"].items()))
    if media_type == "application/octet-stream":
        link = re.search(r"\]\((.*?)\)", described["description"])[1]
        return {"content": http.get(link).content}
    return {"json" if media_type == "application/json" else "content": content["example"]}


def run_examples(service, monkeypatch):
    """Returns the routes that are marked as having no encoder here."""
    wait = service.parts.waiting_room.wait

    def work_then_wait(job, seconds, **options):
        service.work()
        return wait(job, seconds, **options)

    monkeypatch.setattr(service.parts.waiting_room, "wait", work_then_wait)
    http, answers, unserved = service.http("root", admin=True), {}, set()
    operations = [
        (method.upper(), path, operation)
        for path, methods in http.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    ]
    operations.sort(
        key=lambda it: (it[0] != "PUT", "{id}" in it[1], it[0] == "DELETE", it[0] == "GET")
    )
    for method, path, operation in operations:
        label, given = f"{method} {path}", {"path": {}, "query": {}, "header": {}}
        if operation.get("description") == examples.UNSERVED:
            unserved.add(path.removeprefix("/v1/"))
            continue
        for parameter in operation.get("parameters", ()):
            value = parameter.get("example", parameter["schema"].get("default"))
            if value is None and parameter.get("required"):
                source = answers[parameter["description"].split("`")[-2]].json()
                value = source.get("id") or source["data"][0]["id"]
            if value is not None:
                given[parameter["in"]][parameter["name"]] = value
        body = example_body(http, operation["requestBody"]) if "requestBody" in operation else {}
        answer = answers[label] = http.request(
            method,
            path.format(**given["path"]),
            params=given["query"],
            headers=given["header"],
            **body,
        )
        assert answer.is_success, (label, answer.text)
        if method == "POST" and "/{id}" not in path and "counts" in answer.json():
            assert answer.json()["counts"]["done"] == answer.json()["counts"]["total"], label
    return unserved


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
@pytest.mark.parametrize(
    ("served", "has_bounds", "unserved"),
    [
        (["tiny", "words"], True, set()),
        (["words"], True, {"samples", "verifications", "views"}),
        (["tiny"], False, {"f2iperturb", "verifications", "synonyms"}),
        (["words"], False, {"f2iperturb", "verifications", "synonyms", "samples", "views"}),
    ],
)
def test_every_example_runs_as_it_stands(
    service, monkeypatch, tmp_path, served, has_bounds, unserved
):
    submit(service.http("root"), inputs=inputs(1), webhook_url=HOOK)  # for a delivery to replay
    service.work()
    save_encoder(random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    plain = {"methods": [], "default_method": "", "costs": {"features": 1e-4}}
    for name in ("tiny", "words"):
        if name in served:
            service.copy_encoder(name, f"public-{name}", **({} if has_bounds else plain))
        service.copy_encoder(name, f"hidden-{name}", accounts=["root"])
        service.change(encoders.retire_encoder, name)
    assert run_examples(service, monkeypatch) == unserved
    assert "hidden-" not in service.http("root").get("/openapi.json").text


def test_the_example_answers_fit_their_schemas():
    for name, answer in examples.ANSWERS.items():
        model = getattr(schemas, name).model_validate(answer)
        assert model.model_dump(mode="json", exclude_unset=True) == answer


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_a_service_without_encoders_says_how_to_get_one(service, alice):
    service.change(encoders.retire_encoder, "tiny")
    assert "encoders pull" in alice.get("/").text and "curl" not in alice.get("/").text
    operation = alice.get("/openapi.json").json()["paths"]["/v1/features"]["post"]
    assert operation["description"] == examples.UNSERVED


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_each_error_has_an_example_of_its_own_status(alice):
    shown = {}
    for path, methods in alice.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            for status, response in operation["responses"].items():
                if int(status) >= 400:
                    [content] = response["content"].values()
                    shown[method, path, int(status)] = example = content["example"]
                    assert example.get("status") == int(status) or list(example) == ["error"]
    for path, status in (
        ("/v1/jobs/{id}", 404),
        ("/v1/classifiers/{id}", 404),
        ("/v1/admin/keys", 403),
    ):
        assert alice.get(path.format(id="example")).json() == shown["get", path, status]
    stranger = alice.get("/v1/models", headers={"Authorization": "Bearer reaas_none"})
    assert stranger.json() == shown["get", "/v1/models", 401]
