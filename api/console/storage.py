"""What takes up a customer's storage, and freeing it."""

from typing import Any

from flask import Response
from flask_openapi import APIBlueprint

from api.context import caller, parts
from api.pages.area import done
from api.pages.layout import show
from api.routing import ById
from db.customers import quotas
from db.queue import jobs, lifecycle
from db.storage import uploads

LARGEST = 10


def add_storage_pages(routes: APIBlueprint) -> None:
    routes.get("/storage")(show_storage)
    routes.post("/jobs/<id>/delete")(delete_job)
    routes.post("/uploads/<id>/delete")(delete_upload)


def show_storage() -> Response:
    account_id = caller().account_id
    with parts().database.reading() as connection:
        facts: dict[str, Any] = {
            "standing": quotas.read_standing(connection, account_id),
            "jobs": jobs.largest_jobs(connection, account_id, LARGEST),
            "uploads": uploads.largest_uploads(connection, account_id, LARGEST),
        }
    return show("console/storage.html", limits=parts().config, largest=LARGEST, **facts)


def delete_job(path: ById) -> Any:
    with parts().database.writing() as connection:
        lifecycle.delete_job(connection, caller().account_id, path.id)
    return done(f"Deleted {path.id} and its results.")


def delete_upload(path: ById) -> Any:
    with parts().database.writing() as connection:
        uploads.delete_upload(connection, caller().account_id, path.id)
    return done(f"Deleted {path.id}.")
